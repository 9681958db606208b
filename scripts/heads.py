"""Writes conformance/testdata/heads: a random target, random heads in every
layout that Lockstep reads, and the logits that outside implementations give.

Needs torch, transformers, safetensors and gguf. Install the three oracles
without their dependencies, which pin other versions of those:

    pip install --no-deps speculators==0.9.0 hs-connectors==0.9.0 \\
        eagle-llm==1.2.1 medusa-llm==0.1 loguru pydantic-settings python-dotenv

expected.safetensors holds the target's greedy text as "tokens", and for each
head a table [step, position, target id]: its logits that many steps after the
target's state at that position, fed the text's own tokens. A token outside a
reduced vocabulary has the logit ABSENT.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["TORCHDYNAMO_DISABLE"] = "1"

import gguf
import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM, Qwen3Config

OUT = Path(__file__).parent.parent / "conformance/testdata/heads"
WIDTH, VOCABULARY, REDUCED, LAYERS = 32, 48, 36, 8
ORDINARY = VOCABULARY - 3  # the tests' tokenizer ends with three control tokens
PROMPT, LENGTH, STEPS, ABSENT = 6, 26, 3, -1000.0

Weights = dict[str, Tensor]


def shape(layers: int, **changes: Any) -> dict[str, Any]:
    return {
        "vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": layers,
        "num_attention_heads": 2, "num_key_value_heads": 1, "rms_norm_eps": 1e-5, "max_position_embeddings": 512,
    } | changes


def randomize(module: nn.Module) -> None:
    """Gives every weight a say in the result, and a value that F16 holds exactly."""
    for name, weight in module.named_parameters():
        if weight.dim() == 2:
            gain = 2 if "q_proj" in name or "lm_head" in name else 1
            values = torch.randn_like(weight) * (1 if "embed" in name else gain / weight.shape[1] ** 0.5)
        else:
            values = 0.3 * torch.randn_like(weight) + (0 if name.endswith("bias") else 1)
        weight.copy_(values.half())
    module.eval()


def write(name: str, file: str, weights: Weights, config: dict[str, Any]) -> None:
    folder = OUT / name
    folder.mkdir(parents=True)
    stored = {k: (v.half() if v.is_floating_point() else v).clone() for k, v in weights.items()}
    (save_file if file.endswith(".safetensors") else torch.save)(stored, folder / file)
    (folder / "config.json").write_text(json.dumps(config, indent=1, sort_keys=True) + "\n")


def under_target_ids(logits: Tensor, ids: Tensor) -> Tensor:
    table = torch.full((*logits.shape[:-1], VOCABULARY), ABSENT)
    table[..., ids] = logits
    return table


def some_tokens() -> Tensor:
    return torch.randperm(VOCABULARY)[:REDUCED].sort().values


def make_target() -> tuple[LlamaForCausalLM, Tensor]:
    target = LlamaForCausalLM(LlamaConfig(**shape(LAYERS, tie_word_embeddings=False)))
    randomize(target)
    write("target", "model.safetensors", target.state_dict(), target.config.to_diff_dict())
    tokens = torch.randint(ORDINARY, (1, PROMPT))
    while tokens.shape[1] < LENGTH:  # greedy, with a frequency penalty against loops
        scores = target(tokens).logits[0, -1] - 2 * torch.bincount(tokens[0], minlength=VOCABULARY)
        tokens = torch.cat([tokens, scores[:ORDINARY].argmax().view(1, 1)], 1)
    return target, tokens


def medusa(target: LlamaForCausalLM, tokens: Tensor) -> Weights:
    with mock.patch.dict("sys.modules", {"medusa.model.modeling_llama_kv": mock.Mock()}):  # its copy of an old Llama
        from medusa.model import medusa_model

    def build(blocks: int) -> nn.Module:
        with mock.patch.object(medusa_model, "AutoTokenizer"):
            return medusa_model.MedusaModel(target, STEPS, blocks)

    # The legacy trainer's heads keep the output matrix that they start with: the target's.
    legacy = build(1)
    for head in legacy.medusa_head:
        randomize(head[0])
    config = {"medusa_num_heads": 2, "medusa_num_layers": 1}  # too few heads, as in a published file
    write("medusa-legacy", "medusa_lm_head.safetensors", {k: v for k, v in legacy.medusa_head.state_dict().items() if "linear" in k}, config)

    model = build(2)
    randomize(model.medusa_head)
    weights, logits, ids = model.medusa_head.state_dict(), model(tokens)[:, 0], some_tokens()
    config["medusa_num_layers"] = 2
    write("medusa", "medusa_lm_head.pt", weights, config)
    whole = {"medusa_head." + k: v for k, v in weights.items()} | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}  # stands for the target
    write("medusa-whole", "model.safetensors", whole, config)

    vllm = {"token_map": ids}
    for name, weight in weights.items():
        k, j, *rest = name.split(".")
        vllm[f"blocks.{k}.layers.{j}.{rest[1]}" if rest[0] == "linear" else f"lm_heads.{k}.weight"] = weight
    write("medusa-vllm", "model.safetensors", vllm, {"num_heads": STEPS, "num_hidden_layers": 2, "truncated_vocab_size": REDUCED, "medusa_fc_bias": True})
    return {"medusa": logits, "medusa-legacy": legacy(tokens)[:, 0], "medusa-vllm": under_target_ids(logits[..., ids], ids)}


def eagle(target: LlamaForCausalLM, tokens: Tensor) -> Weights:
    with mock.patch.object(transformers.pytorch_utils, "ALL_LAYERNORM_LAYERS", [], create=True):
        from eagle.model.cnets import Model

    config = shape(1, hidden_act="silu", pad_token_id=0, rope_scaling=None, pretraining_tp=1)
    model = Model(mock.NonCallableMock(spec=list(config), **config))
    randomize(model)
    model.embed_tokens.weight.copy_(target.model.embed_tokens.weight)
    write("eagle", "pytorch_model.bin", model.state_dict(), config | {"architectures": ["LlamaForCausalLM"]})

    states, table = target.model(tokens).last_hidden_state, torch.zeros(STEPS, LENGTH, VOCABULARY)
    for position in range(LENGTH - 1):
        state, cache = model(states[:, : position + 1], tokens[:, 1 : position + 2], use_cache=True)
        for step in range(min(STEPS, LENGTH - 1 - position)):
            if step > 0:
                state, cache = model(state[:, -1:], tokens[:, position + 1 + step, None], past_key_values=cache, use_cache=True)
            table[step, position] = target.lm_head(state[0, -1])
    return {"eagle": table}


def speculator(
    target: LlamaForCausalLM, tokens: Tensor, layer: Any, borrow: bool = False, **switches: Any
) -> tuple[Weights, dict[str, Any], Tensor]:
    """Returns a head's weights, config and table. With borrow, it has the target's embedding."""
    from speculators import Eagle3DraftModel, Eagle3SpeculatorConfig, SpeculatorsConfig, VerifierConfig
    from speculators.models.utils import resolve_target_layer_ids
    from speculators.proposals.greedy import GreedyTokenProposalConfig

    layer._attn_implementation = "eager"
    usage = SpeculatorsConfig(
        algorithm="eagle3", proposal_methods=[GreedyTokenProposalConfig()], default_proposal_method="greedy",
        verifier=VerifierConfig(name_or_path=None, architectures=["LlamaForCausalLM"]),
    )
    config = Eagle3SpeculatorConfig(transformer_layer_config=layer, draft_vocab_size=REDUCED, speculators_config=usage, **switches)
    model, ids = Eagle3DraftModel(config), some_tokens()
    randomize(model)
    if borrow:
        model.embed_tokens.weight.copy_(target.model.embed_tokens.weight)
    model.load_vocab_mappings(torch.isin(torch.arange(VOCABULARY), ids), ids - torch.arange(REDUCED))

    taps = resolve_target_layer_ids(config.eagle_aux_hidden_state_layer_ids, str(OUT / "target"))
    states = target(tokens, output_hidden_states=True).hidden_states
    steps: list[Tensor] = []
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: steps.append(logits[0]))
    model(torch.cat([states[i] for i in taps], -1)[:, :-1], tokens[:, 1:], torch.zeros(1, LENGTH - 1, dtype=torch.long), ttt_steps=STEPS)
    logits = nn.functional.pad(torch.stack(steps), (0, 0, 0, 1))
    weights = {k: v for k, v in model.state_dict().items() if not k.startswith("verifier_")}
    return weights, json.loads(config.to_json_string()), under_target_ids(logits, ids)


def write_gguf(name: str, weights: Weights, layer: LlamaConfig) -> None:
    """Follows llama.cpp's converter: absolute ids, and interleaved queries and keys."""
    (OUT / name).mkdir()
    writer = gguf.GGUFWriter(OUT / name / "head.gguf", "eagle3")
    for key, value in {
        "block_count": 1, "context_length": 512, "embedding_length": WIDTH, "feed_forward_length": layer.intermediate_size,
        "attention.head_count": 2, "attention.head_count_kv": 1, "vocab_size": VOCABULARY, "target_hidden_size": WIDTH,
    }.items():
        writer.add_uint32("eagle3." + key, value)
    writer.add_layer_norm_rms_eps(layer.rms_norm_eps)
    writer.add_rope_freq_base(layer.rope_parameters["rope_theta"])
    writer.add_array("eagle3.target_layers", [1, 3, 6])
    writer.add_bool("eagle3.norm_before_residual", True)
    writer.add_bool("eagle3.norm_before_fc", True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    own = {"fc": "fc", "input_norm": "enc.output_norm", "layers.0.hidden_norm": "blk.0.attn_norm_2", "lm_head": "output"}
    writer.add_tensor("d2t", (weights["d2t"] + torch.arange(REDUCED)).numpy())
    for key, weight in weights.items():
        if (stem := key.removesuffix(".weight")) == key:
            continue
        if stem.endswith(("q_proj", "k_proj")):
            weight = weight.reshape(-1, 2, layer.head_dim // 2, 2 * WIDTH).transpose(1, 2).reshape(weight.shape)
        writer.add_tensor((own.get(stem) or names["model." + stem]) + ".weight", (weight.half() if weight.dim() == 2 else weight).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def eagle3(target: LlamaForCausalLM, tokens: Tensor) -> Weights:
    tables = {}
    flat = shape(1, rope_theta=500.0)
    weights, _, tables["eagle3"] = speculator(target, tokens, LlamaConfig(**flat))
    weights = {k.replace("layers.0.", "midlayer."): v for k, v in weights.items()}
    flat |= {"model_type": "llama", "draft_vocab_size": REDUCED}
    write("eagle3-safeailab", "pytorch_model.bin", weights, flat | {"architectures": ["LlamaForCausalLM"]})
    write("eagle3-specforge", "model.safetensors", weights, flat | {
        "architectures": ["LlamaForCausalLMEagle3"], "norm_output": True,
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, LAYERS // 2 - 1, LAYERS - 4]},
    })

    flat = shape(1, head_dim=24, rope_theta=1e6, tie_word_embeddings=True)
    weights, _, tables["eagle3-angelslim"] = speculator(target, tokens, LlamaConfig(**flat), borrow=True)
    weights = {k.replace("layers.0.", "midlayer."): v for k, v in weights.items() if k != "embed_tokens.weight"}
    write("eagle3-angelslim", "model.safetensors", weights, flat | {"architectures": ["Eagle3LlamaForCausalLM"], "model_type": "llama", "draft_vocab_size": REDUCED})

    layer = LlamaConfig(**shape(1, rope_theta=500.0))
    weights, config, tables["eagle3-speculators"] = speculator(
        target, tokens, layer, norm_before_residual=True, norm_before_fc=True, eagle_aux_hidden_state_layer_ids=[1, 3, 6])
    write("eagle3-speculators", "model.safetensors", weights, config)
    write_gguf("eagle3-gguf", weights, layer)

    weights, config, tables["eagle3-deep"] = speculator(
        target, tokens, Qwen3Config(**shape(2, head_dim=16)), fc_norm=True, norm_output=True, eagle_aux_hidden_state_layer_ids=[0, 7])
    write("eagle3-deep", "model.safetensors", weights, config)
    return tables


@torch.no_grad()
def main() -> None:
    torch.manual_seed(6)
    torch.set_num_threads(1)
    sys.modules["datasets"] = mock.Mock(__spec__=mock.Mock())  # speculators imports it for training
    shutil.rmtree(OUT, ignore_errors=True)
    target, tokens = make_target()
    tables = medusa(target, tokens) | eagle(target, tokens) | eagle3(target, tokens)
    save_file({"tokens": tokens[0]} | {k: v.half().contiguous() for k, v in tables.items()}, OUT / "expected.safetensors")


if __name__ == "__main__":
    main()
