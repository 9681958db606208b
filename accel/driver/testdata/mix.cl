// The twin of mix.comp.
kernel void mix_words(global const uint *from, global uint *to, uint count, uint add, uint rounds) {
    uint group = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
    uint i = group * SPEC0 + get_local_id(0);
    if (i >= count) return;
    uint x = from[i];
    for (uint r = 0; r < rounds; r++) x = x * SPEC1 + add;
    to[i] = x;
}
