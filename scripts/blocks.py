"""Writes conformance/testdata/blocks: random DFlash, DFlash2 and DSpark drafters
for the target of heads.py, and the logits that outside implementations give.

Needs what heads.py does, llama.cpp's source for its converter, and

    pip install --no-deps dflash==0.1.0
    pip install openai
    python scripts/blocks.py PATH/TO/llama.cpp

expected.safetensors has a table [step, position, target id] for each drafter, as
heads.py's has: from the target's states up to that position and the token after
it, the logits for the token step + 1 places later still. A selector or a Markov
head is given the text's own token before that one. NAME.confidence is DSpark's
estimate of acceptance, as [step, position].

It also writes a second target, with a drafter that is built to be right.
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
from heads import ABSENT, LAYERS, LENGTH, REDUCED, STEPS, VOCABULARY, WIDTH, Weights
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import LlamaForCausalLM, Qwen3Config

HEADS, OUT = heads.OUT, heads.OUT.parent / "blocks"
MASK = VOCABULARY - 1
CONVOLUTION = {"conv_kernel_size": 3, "conv_group_size": 8, "selector_rank": 8, "selector_top_k": 12}


def layers(window: int | None = None, **changes: Any) -> Qwen3Config:
    """Two layers, of which the first has any window."""
    if window:
        changes |= {"use_sliding_window": True, "sliding_window": window, "layer_types": ["sliding_attention", "full_attention"]}
    return Qwen3Config(**heads.shape(2, head_dim=16, rope_theta=500.0, **changes))


def randomize(model: torch.nn.Module) -> None:
    heads.randomize(model)
    for name, weight in model.named_parameters():
        if "codebook" in name or "markov_w1" in name:
            weight.copy_(torch.randn_like(weight).mul(0.7).half())
        elif "base_kernel" in name:  # near a filter that changes nothing
            weight.copy_((0.3 * torch.randn_like(weight) + (torch.arange(weight.shape[1]) == 0)[:, None]).half())
        elif "kernel_projection" in name:
            weight.copy_((0.3 * weight).half())


def zlab(name: str, target: LlamaForCausalLM, tokens: Tensor, config: Qwen3Config) -> Tensor:
    """Writes a drafter of the dflash package, and drives it as that package's own loop does."""
    from dflash import model as dflash

    selects = "selector_rank" in config.dflash_config
    kind = dflash.DFlash2DraftModel if selects else dflash.DFlashDraftModel
    model = kind(config)
    randomize(model)
    weights = {k.replace("codebook.weight", "codebook"): v for k, v in model.state_dict().items()}
    heads.write(name, "model.safetensors", weights, config.to_diff_dict() | {"architectures": [kind.__name__]})

    states = dflash.extract_context_feature(target(tokens, output_hidden_states=True).hidden_states, model.target_layer_ids)
    table, padded = torch.zeros(STEPS, LENGTH, VOCABULARY), torch.cat([tokens[0], torch.zeros(STEPS, dtype=torch.long)])
    for anchor in range(1, LENGTH):
        block = torch.tensor([[padded[anchor]] + [MASK] * (model.block_size - 1)])
        hidden = model(
            target_hidden=states[:, :anchor], position_ids=torch.arange(anchor + model.block_size)[None],
            noise_embedding=target.model.embed_tokens(block) * config.dflash_config.get("input_embedding_scale", 1),
        )[0, 1 : STEPS + 1]
        logits = model.compute_logits(hidden, target.lm_head)
        for step in range(STEPS * selects):  # select() gives the scores only as probabilities, so listen to what it hands them to
            with mock.patch.object(dflash, "_sampling_probs", wraps=dflash._sampling_probs) as listener:
                _, candidates, _ = model.candidate_selector.select(hidden[None, None, step], logits[None, None, step], padded[None, anchor + step], 1.0)
            logits[step] = torch.full((VOCABULARY,), ABSENT).scatter(0, candidates[0, 0], listener.call_args.args[0][0, 0])
        table[:, anchor - 1] = logits
    return table


def speculator(name: str, target: LlamaForCausalLM, tokens: Tensor, layer: Qwen3Config, outputs: int, **switches: Any) -> Weights:
    """Writes a drafter of speculators, and runs its training pass with an anchor at every position."""
    import speculators.models as models
    from speculators import SpeculatorsConfig, VerifierConfig
    from speculators.proposals.greedy import GreedyTokenProposalConfig

    algorithm = name.split("-")[0]
    kind = {"dflash": models.DFlashDraftModel, "dflash2": models.DFlash2DraftModel, "dspark": models.DSparkDraftModel}[algorithm]
    layer._attn_implementation = "eager"
    usage = SpeculatorsConfig(
        algorithm=algorithm, proposal_methods=[GreedyTokenProposalConfig()], default_proposal_method="greedy",
        verifier=VerifierConfig(name_or_path=None, architectures=["LlamaForCausalLM"]),
    )
    config = kind.config_class(transformer_layer_config=layer, draft_vocab_size=outputs, mask_token_id=MASK, speculators_config=usage, **switches)
    model, ids = kind(config), torch.arange(VOCABULARY)
    randomize(model)
    model.embed_tokens.weight.copy_(target.model.embed_tokens.weight)
    if outputs < VOCABULARY:
        ids = heads.some_tokens()
        model.load_vocab_mappings(torch.isin(torch.arange(VOCABULARY), ids), ids - torch.arange(outputs))
    else:
        model.lm_head.weight.copy_(target.lm_head.weight)
    weights = {k: v for k, v in model.state_dict().items() if k not in model._keys_to_ignore_on_save}
    heads.write(name, "model.safetensors", weights, json.loads(config.to_json_string()))

    size, first = config.block_size, int(not config.sample_from_anchor)
    text = torch.cat([tokens, torch.zeros(1, size + 1, dtype=torch.long)], 1)  # no anchor lies in a text's last block
    states = target(text, output_hidden_states=True).hidden_states
    inputs = (
        torch.cat([states[i] for i in config.aux_hidden_state_layer_ids], -1), text,
        torch.arange(text.shape[1])[None] > 0, states[-1], torch.zeros_like(text),
    )

    def by_step(rows: Tensor) -> Tensor:
        return rows.view(LENGTH, size, -1)[:, first : first + STEPS].transpose(0, 1)

    if algorithm == "dspark":
        with mock.patch("speculators.models.dspark.core.compute_metrics", return_value=(None, None)) as listener:
            model(*inputs, max_anchors=LENGTH)
        logits, _, confidence = listener.call_args.args[:3]
        return {name: heads.under_target_ids(by_step(logits), ids), name + ".confidence": by_step(confidence.sigmoid())[..., 0]}
    hidden, logits, _, _, places = model._backbone_forward(*inputs, max_anchors=LENGTH)
    if algorithm == "dflash2":
        previous = model._predecessor_ids(text, places).view(1, -1)
        logits = model.candidate_selector.score_candidates(logits, hidden, previous, ids.expand_as(logits))
    return {name: heads.under_target_ids(by_step(logits), ids)}


def deepspec(name: str, source: str) -> None:
    """Rewrites a DSpark of speculators in the flat form that llama.cpp's converter reads as DeepSpec's."""
    config, target = json.loads((OUT / source / "config.json").read_text()), load_file(HEADS / "target/model.safetensors")
    ends = {"embed_tokens.weight": target["model.embed_tokens.weight"], "lm_head.weight": target["lm_head.weight"]}
    heads.write(name, "model.safetensors", load_file(OUT / source / "model.safetensors") | ends, config["transformer_layer_config"] | {
        "architectures": ["Qwen3DSparkModel"], "target_layer_ids": [i - 1 for i in config["aux_hidden_state_layer_ids"]],
    } | {key: config[key] for key in ("block_size", "mask_token_id", "markov_rank", "markov_head_type")})
    shutil.rmtree(OUT / source)


def convert(name: str, source: str) -> None:
    """Runs llama.cpp's converter. The target has no tokenizer for it to copy, so it gets a list of numbers."""
    from conversion import get_model_class

    def set_vocab(converter: Any) -> None:
        converter.gguf_writer.add_token_list([str(token) for token in range(VOCABULARY)])

    kind = get_model_class(json.loads((OUT / source / "config.json").read_text())["architectures"][0])
    (OUT / name).mkdir()
    with tempfile.TemporaryDirectory() as target, mock.patch.object(get_model_class("LlamaForCausalLM"), "set_vocab", set_vocab):
        Path(target, "config.json").write_text(json.dumps(heads.shape(LAYERS, model_type="llama", architectures=["LlamaForCausalLM"])))
        kind(OUT / source, gguf.LlamaFileType.MOSTLY_F16, OUT / name / "drafter.gguf", target_model_dir=Path(target)).write()


def counting() -> None:
    """Writes a target that counts, and a drafter that is right about it.

    Token 7a + b has the digits a < 5 and b < 7. Each a is one more than that of
    three tokens before, and each b one more than that of two before. So the
    drafter's second guess needs the last state for its a, and the latest token for its b.
    Its later guesses lack a digit.
    """
    digits, guesses = (slice(0, 5), slice(5, 12)), (slice(16, 21), slice(21, 28))  # channels
    embedding, output = torch.zeros(VOCABULARY, WIDTH), torch.zeros(VOCABULARY, WIDTH)
    embedding[35:, -1] = 1
    for token in range(35):
        for digit, read, written in zip(divmod(token, 7), digits, guesses):
            embedding[token, read.start + digit] = output[token, written.start + digit] = 1

    def layer(back: tuple[int, int]) -> Weights:
        """Head i looks back[i] positions back, by RoPE alone, and adds one to digit i there."""
        angles = torch.tensor(back)[:, None] * 100.0 ** (-torch.arange(8) / 8)
        value, out = torch.zeros(WIDTH, WIDTH), torch.zeros(WIDTH, WIDTH)
        for head, (read, written) in enumerate(zip(digits, guesses)):
            same = torch.eye(read.stop - read.start)
            own = slice(16 * head, 16 * head + len(same))
            value[own, read], out[written, own] = same, same.roll(1, 0)
        weights = {f"{name}_proj.weight": torch.zeros(WIDTH, WIDTH) for name in ("self_attn.q", "self_attn.k", "mlp.gate", "mlp.up", "mlp.down")}
        weights |= {name + "_layernorm.weight": torch.ones(WIDTH) for name in ("input", "post_attention")}
        weights |= {"self_attn." + name: weight for name, weight in {
            "q_proj.bias": torch.cat([angles.cos(), -angles.sin()], 1).flatten(), "k_proj.bias": (torch.arange(WIDTH) % 16 < 8).float(),
            "q_norm.weight": torch.full((16,), 6.0), "k_norm.weight": torch.full((16,), 6.0), "v_proj.weight": value, "o_proj.weight": out,
        }.items()}
        return {"layers.0." + name: weight for name, weight in weights.items()} | {"norm.weight": torch.ones(WIDTH)}

    config = heads.shape(1, model_type="qwen3", num_key_value_heads=2, head_dim=16, rope_theta=100.0, tie_word_embeddings=False)
    target = {"model." + name: weight for name, weight in (layer((2, 1)) | {"embed_tokens.weight": embedding}).items()}
    heads.write("counter", "model.safetensors", target | {"lm_head.weight": 4 * output}, config)
    context = {"fc.weight": torch.diag((torch.arange(WIDTH) < 12).float()), "hidden_norm.weight": torch.ones(WIDTH)}
    heads.write("dflash-counter", "model.safetensors", layer((3, 2)) | context, config | {"block_size": 16, "mask_token_id": MASK, "target_layer_ids": [0]})


@torch.no_grad()
def main() -> None:
    torch.manual_seed(13)
    torch.set_num_threads(1)
    sys.modules["datasets"] = mock.Mock(__spec__=mock.Mock())  # speculators imports it for training
    shutil.rmtree(OUT, ignore_errors=True)
    heads.OUT = OUT
    target = LlamaForCausalLM.from_pretrained(HEADS / "target", dtype=torch.float32)
    tokens = load_file(HEADS / "expected.safetensors")["tokens"][None]

    own = {"mask_token_id": MASK, "target_layer_ids": [0, 3, 5]}
    scales = {"input_embedding_scale": 1.5, "output_multiplier": 0.75, "final_logit_softcapping": 4.0}
    tables = {name: zlab(name, target, tokens, config) for name, config in {
        "dflash": layers(num_target_layers=LAYERS, block_size=6, dflash_config={"mask_token_id": MASK}),  # with the usual taps
        "dflash-window": layers(7, num_target_layers=LAYERS, dflash_config=own | scales | {"block_size": 5}),
        "dflash2": layers(7, num_target_layers=LAYERS, is_causal=False, dflash_config=own | CONVOLUTION | {"block_size": 5}),
    }.items()}

    # Speculators measures a window from the anchor, as no engine does, so these windows hold the whole text.
    taps = {"aux_hidden_state_layer_ids": [1, 4, LAYERS - 1]}
    tables |= speculator("dflash-speculators", target, tokens, layers(100), REDUCED, block_size=4, **taps)
    selects_all = CONVOLUTION | {"conv_kernel_size": 2, "selector_top_k": VOCABULARY}
    tables |= speculator("dflash2-speculators", target, tokens, layers(100), VOCABULARY, block_size=5, **taps, **selects_all)
    tables |= speculator("dspark-speculators", target, tokens, layers(), REDUCED, block_size=5, markov_rank=8, sample_from_anchor=False, **taps)
    tables |= speculator("dspark", target, tokens, layers(), VOCABULARY, block_size=3, markov_rank=8, **taps)
    deepspec("dspark-deepspec", "dspark")
    for name, source in {"dflash-gguf": "dflash-window", "dflash2-gguf": "dflash2", "dspark-gguf": "dspark-speculators"}.items():
        convert(name, source)
    counting()
    save_file({k: v.half().contiguous() for k, v in tables.items()}, OUT / "expected.safetensors")


if __name__ == "__main__":
    main()
