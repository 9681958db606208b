#version 450
// to[i] = from[i] put through rounds of x*SCALE + add, over a grid of any shape. The twin of mix.cl.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SCALE = 1;
layout(binding = 0) readonly buffer From { uint from[]; };
layout(binding = 1) writeonly buffer To { uint to[]; };
layout(push_constant) uniform Params { uint count, add, rounds; };

void main() {
    uint group = (gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y) * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    uint i = group * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    if (i >= count) return;
    uint x = from[i];
    for (uint r = 0; r < rounds; r++) x = x * SCALE + add;
    to[i] = x;
}
