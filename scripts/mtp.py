"""Writes conformance/testdata/mtp: random Qwen3.5 models with MTP layers, a random
Gemma 4 with an assistant, and the logits that speculators and transformers give.

Needs what heads.py does, and llama.cpp's source for its converter:

    python scripts/mtp.py PATH/TO/llama.cpp

expected.safetensors has each target's greedy text as TARGET.tokens, and a table
[step, position, target id] for its drafter, as heads.py's has.

It also writes two targets that count, with drafters that are built to be right.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["TORCHDYNAMO_DISABLE"] = "1"
sys.path[:0] = [sys.argv[1], os.path.join(sys.argv[1], "gguf-py")]

import gguf
import heads
import torch
import transformers
from heads import LENGTH, ORDINARY, PROMPT, STEPS, VOCABULARY, WIDTH, Weights
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import Gemma4AssistantConfig, Gemma4AssistantForCausalLM, Gemma4TextConfig, PreTrainedModel

OUT = heads.OUT.parent / "mtp"
WINDOW, WINDOWED, FULL = 7, "sliding_attention", "full_attention"
PUBLISHED = {"input_proj": "fc", "token_layernorm": "pre_fc_norm_embedding", "hidden_layernorm": "pre_fc_norm_hidden", "final_layernorm": "norm"}


def randomize(module: nn.Module) -> None:
    heads.randomize(module)
    for owner in module.modules():
        kind = type(owner).__name__
        for name, weight in owner.named_parameters(recurse=False):
            if weight.dim() == 3:  # experts, or a convolution
                weight.copy_((torch.randn_like(weight) / weight.shape[-1] ** 0.5).half())
            elif name == "A_log" or kind.startswith("Qwen") and kind.endswith("RMSNorm"):
                weight.copy_((weight - 1).half())
        if kind == "Gemma4TextAttention":  # nothing else scales its scores down
            owner.q_norm.weight.div_(4)
        elif kind == "Gemma4TextScaledWordEmbedding":
            owner.weight.div_(4)
        elif kind == "Gemma4TextDecoderLayer":
            owner.layer_scalar.copy_((0.6 + 0.3 * torch.rand(1)).half())


def greedy(target: PreTrainedModel) -> Tensor:
    """A text as heads.py's, in which no choice is so close that rounding could change it."""
    tokens = torch.randint(ORDINARY, (1, PROMPT))
    while tokens.shape[1] < LENGTH:
        best = (target(tokens).logits[0, -1] - 2 * torch.bincount(tokens[0], minlength=VOCABULARY))[:ORDINARY].topk(2)
        if best.values[0] - best.values[1] < 0.03:
            return greedy(target)
        tokens = torch.cat([tokens, best.indices[None, :1]], 1)
    return tokens


def qwen(kind: str, **changes: Any) -> tuple[PreTrainedModel, nn.Module]:
    """A hybrid target and its MTP layer."""
    from speculators.models.mtp.model_definitions import mtp_model_classes

    config = transformers.AutoConfig.for_model(kind, **heads.shape(
        2, layer_types=["linear_attention", FULL], head_dim=32, tie_word_embeddings=False, mtp_num_hidden_layers=1,
        linear_num_key_heads=1, linear_num_value_heads=2, linear_key_head_dim=16, linear_value_head_dim=16,
        rope_parameters={"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}, **changes,
    ))
    target = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager", experts_implementation="eager")
    return target, mtp_model_classes[kind].first_layer_class(target.config)


def write(name: str, model: PreTrainedModel, more: Weights | None = None) -> None:
    weights = {k: v for k, v in model.state_dict().items() if k != "lm_head.weight" or not model.config.tie_word_embeddings}
    heads.write(name, "model.safetensors", weights | (more or {}), model.config.to_diff_dict() | {"architectures": [type(model).__name__]})


def as_published(layer: nn.Module) -> Weights:
    names = {old + ".weight": new + ".weight" for old, new in PUBLISHED.items()}
    return {"mtp." + names.get(name, "layers.0." + name): weight for name, weight in layer.state_dict().items()}


def with_layer(name: str, target: PreTrainedModel, layer: nn.Module) -> Weights:
    randomize(target)
    randomize(layer)
    write(name, target, as_published(layer))
    tokens, table = greedy(target), torch.zeros(STEPS, LENGTH, VOCABULARY)
    true = target.model(tokens).last_hidden_state
    for position in range(LENGTH - 1):
        states = true[:, : position + 1]
        for step in range(min(STEPS, LENGTH - 1 - position)):
            places = torch.arange(1, states.shape[1] + 1)
            guessed = layer(
                states, target.model.embed_tokens(tokens[:, places]), torch.full((len(places),) * 2, -1e9).triu(1)[None, None],
                position_embeddings=target.model.rotary_emb(states, places.expand(3, 1, -1)),
            )[:, -1:]
            table[step, position], states = target.lm_head(guessed)[0, 0], torch.cat([states, guessed], 1)
    return {name: table.half(), name + ".tokens": tokens[0]}


def gemma(layer_types: list[str], **changes: Any) -> Gemma4TextConfig:
    rope = {WINDOWED: {"rope_type": "default", "rope_theta": 100.0}, FULL: {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.25}}
    return Gemma4TextConfig(**heads.shape(
        len(layer_types), layer_types=layer_types, sliding_window=WINDOW, rope_parameters=rope, head_dim=16, global_head_dim=32,
        num_key_value_heads=2, attention_k_eq_v=True, num_global_key_value_heads=1, hidden_size_per_layer_input=0, vocab_size_per_layer_input=0,
    ) | changes)


def with_assistant() -> Weights:
    """Drives the assistant as SinglePositionMultiTokenCandidateGenerator does after a pass of one token, but on the text's own tokens."""
    target = transformers.Gemma4ForCausalLM(gemma([WINDOWED, FULL] * 3, num_kv_shared_layers=2, tie_word_embeddings=False))
    layers = gemma([WINDOWED, WINDOWED, FULL], hidden_size=64, num_attention_heads=4)
    assistant = Gemma4AssistantForCausalLM(Gemma4AssistantConfig(text_config=layers, backbone_hidden_size=WIDTH))
    for name, model in {"gemma4": target, "assistant": assistant}.items():
        randomize(model)
        write(name, model)
    tokens, table = greedy(target), torch.zeros(STEPS, LENGTH, VOCABULARY)
    for latest in range(1, LENGTH):
        read = target.model(tokens[:, :latest], return_shared_kv_states=True)
        state, cache = read.last_hidden_state[:, -1:], dict(read.shared_kv_states.items())
        cache[WINDOWED] = tuple(half[:, :, -WINDOW:] for half in cache[WINDOWED])
        for step in range(min(STEPS, LENGTH - latest)):
            joined = torch.cat([target.get_input_embeddings()(tokens[:, None, latest + step]), state], -1)
            guessed = assistant(inputs_embeds=joined, position_ids=torch.tensor([[latest]]), shared_kv_states=cache)
            table[step, latest - 1], state = guessed.logits[0, 0], guessed.last_hidden_state
    return {"gemma4": table.half(), "gemma4.tokens": tokens[0]}


def convert(source: str, file: str, **switches: bool) -> None:
    """Runs llama.cpp's converter, without a tokenizer. For Gemma it only counts the tokens of one."""
    from conversion import get_model_class

    kind = get_model_class(json.loads((OUT / source / "config.json").read_text())["architectures"][0])
    with tempfile.TemporaryDirectory() as scratch, mock.patch.multiple(kind, set_vocab=mock.DEFAULT, **switches):
        folder = shutil.copytree(OUT / source, Path(scratch) / source)
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {str(i): i for i in range(VOCABULARY)}}, "added_tokens": []}))
        kind(folder, gguf.LlamaFileType.MOSTLY_F16, OUT / file).write()


def blank(*modules: nn.Module, gain: float) -> None:
    """Leaves layers that add nothing, and norms with a gain of one."""
    for module in modules:
        for name, weight in module.named_parameters():
            weight.fill_(gain if "norm" in name else 0)


def counting() -> None:
    """Writes two targets that count, and drafters that are right about them.

    Token 7a + b has the digits a < 5 and b < 7. Each a is one more than that of two
    tokens before, and each b one more than the last. So a guess needs the state before
    the latest token for its a, and that token for its b. The drafters' layers do nothing.
    """
    a, b, guess = slice(0, 5), slice(5, 12), slice(16, 21)  # channels; the last of all is constant
    embedding, output = torch.zeros(VOCABULARY, WIDTH), torch.zeros(VOCABULARY, WIDTH)
    embedding[:, -1] = 1
    for token in range(35):
        embedding[token, [token // 7, b.start + token % 7]] = 1
        output[token, [guess.start + token // 7, b.start + (token - 1) % 7]] = 8
    successor, fusion = torch.eye(5).roll(1, 0), torch.eye(WIDTH, 2 * WIDTH)
    fusion[guess, WIDTH : WIDTH + 5] = successor

    def look_back(attention: nn.Module, gain: float) -> None:
        """The first head finds the token before, by RoPE alone, and adds one to its a."""
        angles = 100.0 ** (-torch.arange(8) / 8)
        attention.q_proj.weight[:16, -1], attention.k_proj.weight[:8, -1] = torch.cat([angles.cos(), -angles.sin()]), 1
        attention.v_proj.weight[a, a], attention.o_proj.weight[guess, a] = torch.eye(5), successor
        attention.q_norm.weight.fill_(gain)
        attention.k_norm.weight.fill_(gain)

    target, layer = qwen("qwen3_5_text")
    blank(target, layer, gain=0)
    target.model.embed_tokens.weight.copy_(embedding)
    target.lm_head.weight.copy_(output)
    look_back(target.model.layers[1].self_attn, 5)
    layer.input_proj.weight.copy_(fusion)
    write("qwen35-counter", target, as_published(layer))

    target = transformers.Gemma4ForCausalLM(gemma([WINDOWED, FULL], tie_word_embeddings=False))
    assistant = Gemma4AssistantForCausalLM(Gemma4AssistantConfig(text_config=gemma([WINDOWED, FULL]), backbone_hidden_size=WIDTH))
    blank(target, assistant, gain=1)
    target.model.embed_tokens.weight.copy_(embedding / WIDTH**0.5)
    target.lm_head.weight.copy_(output)
    look_back(target.model.layers[0].self_attn, 3)
    target.model.layers[0].post_attention_layernorm.weight.fill_(0.25)
    assistant.pre_projection.weight.copy_(fusion)
    assistant.post_projection.weight.copy_(torch.eye(WIDTH))
    assistant.model.embed_tokens.weight.copy_(output)
    write("gemma4-counter", target)
    write("assistant-counter", assistant)


@torch.no_grad()
def main() -> None:
    torch.manual_seed(35)
    torch.set_num_threads(1)
    sys.modules["datasets"] = mock.Mock(__spec__=mock.Mock())  # speculators imports it for training
    shutil.rmtree(OUT, ignore_errors=True)
    heads.OUT = OUT
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
    tables = with_layer("qwen35", *qwen("qwen3_5_text")) | with_layer("qwen35moe", *qwen("qwen3_5_moe_text", **experts)) | with_assistant()
    save_file({k: v.contiguous() for k, v in tables.items()}, OUT / "expected.safetensors")
    counting()
    convert("qwen35", "qwen35.gguf")
    convert("qwen35moe", "mtp-qwen35moe.gguf", mtp_only=True)
    convert("assistant", "assistant.gguf")


if __name__ == "__main__":
    main()
