"""Hold a small random checkpoint of each family to transformers, as a folder and as llama.cpp's converter writes it.

Run from the repository's root, with accelerate, sentencepiece, torch and transformers installed:

    python scripts/families.py --converter LLAMA_CPP/convert_hf_to_gguf.py [CASE...]

It prints the rows of docs/accuracy.md, and rewrites conformance/testdata/families.
It fails if a median error is ever 0.01 or more.

With --real ORG/REPO it compares that model's own weights instead, and fails if the mean error is 0.03 or more.
That needs the memory for the model in float32.
"""

import argparse
import hashlib
import json
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import accuracy_inputs as inputs
import numpy as np
import safetensors.torch
import torch
import transformers
from accuracy_inputs import rope
from huggingface_hub import snapshot_download

LIMIT, REAL_LIMIT = 0.01, 0.03
POSITIONS = 96
TESTDATA = Path("conformance/testdata/families")

COMMON: dict[str, Any] = {
    "vocab_size": inputs.VOCABULARY, "hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512, "rms_norm_eps": 3e-4,
    "tie_word_embeddings": False, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2,
}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8, "patch_size": 4}
QWEN_TOWER = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2, "out_hidden_size": 8, "num_position_embeddings": 4}
TOWERS: dict[str, dict[str, Any]] = {
    "mistral3": {"vision_config": TOWER | {"model_type": "pixtral"}},
    "gemma3": {"vision_config": TOWER, "mm_tokens_per_image": 4},
    "gemma4": {
        "vision_config": TOWER | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4},
        "audio_config": TOWER | {"subsampling_conv_channels": [4, 4], "output_proj_dims": 8, "use_clipped_linears": False},
    },
    "qwen3_5": {"vision_config": QWEN_TOWER},
    "qwen3_5_moe": {"vision_config": QWEN_TOWER},
    "gemma4_unified": {
        "vision_config": {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
        "audio_config": {"audio_embed_dim": 8},
    },
}


@dataclass
class Case:
    kind: str
    settings: dict[str, Any]
    wrapper: str = ""  # the multimodal model that it is the text model of
    converts: bool = True  # the converter can write it
    loud: bool = False  # its branches pass the range of F16, as those of the real Gemma 3 do
    as_in_memory: bool = False  # saved with the names and shapes that transformers 5 computes with, not the published ones
    packed: bool = False  # its experts are MXFP4
    mtp: bool = False  # it has an MTP layer, which transformers passes over


def yarn(original: int = 64, **more: Any) -> dict[str, Any]:
    return rope(3e3, rope_type="yarn", factor=512 / original, original_max_position_embeddings=original, **more)


def longrope(pairs: int, **more: Any) -> dict[str, Any]:
    """The text is longer than the original context, since only then does transformers take the long list."""
    short, long = [1 + i / 16 for i in range(pairs)], [1.25 + i for i in range(pairs)]
    return rope(3e3, rope_type="longrope", short_factor=short, long_factor=long, original_max_position_embeddings=64, **more)


WINDOWED, FULL = "sliding_attention", "full_attention"


def by_layer_type(**full: Any) -> dict[str, Any]:
    return {"rope_parameters": {WINDOWED: {"rope_type": "default", "rope_theta": 200.0}, FULL: {"rope_theta": 3e3} | full}}


GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.25, "residual_multiplier": 0.6, "logits_scaling": 1.7}
PHI = {"original_max_position_embeddings": 64}
GEMMA = {"head_dim": 64, "sliding_window": 24, "tie_word_embeddings": True}
GEMMA2 = GEMMA | {"query_pre_attn_scalar": 64, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 6.0}
GEMMA3 = GEMMA | by_layer_type(rope_type="linear", factor=8.0) | {"query_pre_attn_scalar": 64, "num_hidden_layers": 6}
GEMMA4 = GEMMA | by_layer_type(rope_type="proportional", partial_rotary_factor=0.25) | {
    "pad_token_id": 0, "head_dim": 32, "global_head_dim": 64, "final_logit_softcapping": 6.0, "num_hidden_layers": 3,
    "layer_types": [WINDOWED, WINDOWED, FULL],
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EDGE = GEMMA4 | {
    "num_hidden_layers": 6, "layer_types": [WINDOWED, FULL, WINDOWED, FULL, WINDOWED, FULL], "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": inputs.VOCABULARY,
}
MINISTRAL = yarn(32, mscale=1.0, mscale_all_dim=0.25, llama_4_scaling_beta=0.3) | {"head_dim": 64}
EXPERTS = rope(3e3) | {"num_local_experts": 6, "num_experts_per_tok": 3}
QWEN3_MOE = rope(3e3) | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "head_dim": 64}
SPARSE = {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [1], "use_sliding_window": True, "sliding_window": 24}
GEMMA4_MOE = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 3, "moe_intermediate_size": 64, "hidden_size_per_layer_input": 0}
GPT_OSS = EXPERTS | yarn(beta_fast=4.0, truncate=False) | {"head_dim": 16, "sliding_window": 24}
DELTA = "linear_attention"
MROPE = {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2], "mrope_interleaved": True}
QWEN35 = rope(3e3, **MROPE) | {
    "head_dim": 32, "num_hidden_layers": 3, "layer_types": [DELTA, FULL, DELTA], "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
}
QWEN35_MOE = QWEN35 | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 32}
UNEVEN_HEADS = {"linear_num_key_heads": 3, "linear_num_value_heads": 3, "linear_value_head_dim": 16, "linear_conv_kernel_dim": 3}
LFM2 = rope(3e3) | {
    "num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"], "norm_eps": 3e-3, "conv_L_cache": 4,
    "block_multiple_of": 32, "block_ffn_dim_multiplier": 1.25, "intermediate_size": 144, "tie_word_embeddings": True,
}
CASES = {
    "smollm3": Case("smollm3", rope(3e3) | {"num_hidden_layers": 4, "tie_word_embeddings": True}),
    "smollm3-listed": Case("smollm3", yarn() | {"no_rope_layers": [0, 1]}),
    "granite": Case("granite", rope(3e3) | GRANITE | {"tie_word_embeddings": True}),
    "granite-biased": Case("granite", rope(3e3) | GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "phi4": Case("phi3", rope(3e3) | PHI),
    "phi3-longrope": Case("phi3", longrope(16) | PHI | {"num_key_value_heads": 4, "sliding_window": 1024}),
    "phi3-window": Case("phi3", rope(3e3) | PHI | {"sliding_window": 24}),
    "phi4-mini": Case("phi3", longrope(12, partial_rotary_factor=0.75) | PHI | {"tie_word_embeddings": True}),
    "ministral3": Case("ministral3", MINISTRAL, "mistral3"),
    "mistral": Case("mistral", rope(3e3) | {"sliding_window": 24}, converts=False),  # the converter drops the window
    "mistral-small": Case("mistral", rope(3e3) | {"head_dim": 32, "sliding_window": None}, "mistral3"),
    "qwen3-yarn": Case("qwen3", yarn() | {"head_dim": 64}),
    "qwen2-window": Case("qwen2", rope(3e3) | {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1}, converts=False),
    "qwen2-yarn-tuned": Case("qwen2", yarn(beta_fast=4.0, beta_slow=2.0, truncate=False, attention_factor=1.5)),
    "llama-longrope": Case("llama", longrope(16, factor=32.0), converts=False),
    "llava": Case("llama", rope(3e3), "llava"),
    "idefics3": Case("llama", rope(3e3), "idefics3", converts=False),
    "smolvlm": Case("llama", rope(3e3), "smolvlm", converts=False),
    "gemma2": Case("gemma2", GEMMA2),
    "gemma2-scaled": Case("gemma2", GEMMA2 | rope(3e3) | {"query_pre_attn_scalar": 24, "layer_types": [FULL, WINDOWED]}, converts=False),
    "gemma3": Case("gemma3_text", GEMMA3 | {"final_logit_softcapping": 6.0}),
    "gemma3-vision": Case("gemma3_text", GEMMA3, "gemma3", loud=True),
    "gemma4": Case("gemma4_text", GEMMA4 | KEYS_AS_VALUES | {"hidden_size_per_layer_input": 0}),
    "gemma4-edge": Case("gemma4_text", GEMMA4_EDGE, "gemma4"),
    "gemma4-unified": Case("gemma4_unified_text", GEMMA4 | KEYS_AS_VALUES, "gemma4_unified"),
    "gemma4-moe": Case("gemma4_text", GEMMA4 | KEYS_AS_VALUES | GEMMA4_MOE, "gemma4"),
    "granitemoe": Case("granitemoe", EXPERTS | GRANITE | {"tie_word_embeddings": True}),
    "granitemoe-shared": Case("granitemoeshared", EXPERTS | GRANITE | {"shared_intermediate_size": 64}),
    "granitemoe-renamed": Case("granitemoe", EXPERTS | GRANITE, converts=False, as_in_memory=True),
    "qwen3moe": Case("qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True}),
    "qwen3moe-sparse": Case("qwen3_moe", QWEN3_MOE | SPARSE, converts=False, as_in_memory=True),
    "gpt-oss": Case("gpt_oss", GPT_OSS),
    "gpt-oss-mxfp4": Case("gpt_oss", GPT_OSS, packed=True),
    "mixtral": Case("mixtral", EXPERTS | {"num_local_experts": 4}),
    "mixtral-stacked": Case("mixtral", EXPERTS | {"sliding_window": 24}, converts=False, as_in_memory=True),
    "qwen35": Case("qwen3_5_text", QWEN35 | {"tie_word_embeddings": True}, "qwen3_5", mtp=True),
    "qwen35-yarn": Case("qwen3_5_text", QWEN35 | UNEVEN_HEADS | yarn(**MROPE)),
    "qwen35moe": Case("qwen3_5_moe_text", QWEN35_MOE, "qwen3_5_moe"),
    "qwen35moe-stacked": Case("qwen3_5_moe_text", QWEN35_MOE, converts=False, as_in_memory=True),
    "lfm2": Case("lfm2", LFM2),
}


def recipe(case: Case, name: str, shape: torch.Size) -> inputs.Recipe:
    if case.kind in ("gemma2", "gemma3_text") and "norm" in name:  # the gain is one more
        return inputs.Recipe(name, list(shape), 0, 1 / 4096 if case.loud and ".post_" in name else 128)
    if case.kind.startswith("gemma4") and "q_norm" in name:  # nothing else scales the scores down
        return inputs.Recipe(name, list(shape), 0.25, 512)
    if name.endswith(("layer_scalar", "router.scale", "per_expert_scale")):
        return inputs.Recipe(name, list(shape), 1, 128)
    if case.kind.startswith("qwen3_5") and "norm" in name and "linear_attn" not in name:  # the gain is one more
        return inputs.Recipe(name, list(shape), 0, 128)
    if name.endswith("A_log"):  # so that some heads remember for long
        return inputs.Recipe(name, list(shape), -2, 64)
    if name.endswith((".conv1d.weight", ".conv.conv.weight")) and case.kind.startswith(("qwen3_5", "lfm2")):
        return inputs.Recipe(name, list(shape), 0, 128)
    if "linear_attn.in_proj" in name or "conv.in_proj" in name:
        return inputs.Recipe(name, list(shape), 0, 512)
    if name.endswith("sinks"):  # near the highest scores
        return inputs.Recipe(name, list(shape), 4, 32)
    if name.endswith("router.proj.weight"):  # its input is divided by the root of the width
        return inputs.Recipe(name, list(shape), 0, 64)
    if case.kind == "gpt_oss" and name.endswith(("gate_up_proj", "down_proj")):  # so that the clamps count
        return inputs.Recipe(name, list(shape), 0, 128 if "gate_up" in name else 8192)
    return inputs.recipe(name, shape)


def pack(recipes: list[inputs.Recipe]) -> Iterator[inputs.Recipe]:
    """Put random MXFP4 blocks in place of gpt-oss's float experts."""
    for each in recipes:
        if each.name.endswith(("gate_up_proj", "down_proj")):
            experts, cols, rows = each.shape
            yield inputs.Recipe(f"{each.name}_blocks", [experts, rows, cols // 32, 16], 0, 256)
            yield inputs.Recipe(f"{each.name}_scales", [experts, rows, cols // 32], 122 if "gate_up" in each.name else 116, 3)
        else:
            yield each


def mtp_layer(case: Case, recipes: list[inputs.Recipe]) -> list[inputs.Recipe]:
    """Return an MTP layer with the shapes of the first layer that attends."""
    prefix, width = f"layers.{case.settings['layer_types'].index(FULL)}.", COMMON["hidden_size"]
    shapes = {f"layers.0.{each.name.partition(prefix)[2]}": each.shape for each in recipes if prefix in each.name}
    shapes |= {f"{name}.weight": [width] for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    return [recipe(case, f"mtp.{name}", torch.Size(shape)) for name, shape in (shapes | {"fc.weight": [width, 2 * width]}).items()]


def save_merges(folder: Path) -> None:
    """Add the kind of tokenizer that the converter wants of Gemma 4."""
    tokens = ["<pad>", "<bos>", "<eos>", "<unk>", "<mask>", *(f"<0x{b:02X}>" for b in range(256)), "▁", "a", "▁a"]
    tokens += [f"<unused{i}>" for i in range(inputs.VOCABULARY - len(tokens))]
    transformers.GemmaTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=[("▁", "a")]).save_pretrained(folder)


def save(case: Case, folder: Path) -> tuple[Any, list[inputs.Recipe]]:
    """Write a folder with transformers, put the recipes' weights in it, and load it again."""
    settings = COMMON | case.settings
    auto, config = transformers.AutoModelForCausalLM, transformers.AutoConfig.for_model(case.kind, **settings)
    if case.wrapper:
        towers = TOWERS.get(case.wrapper, {"vision_config": TOWER})
        auto = transformers.AutoModelForImageTextToText
        config = transformers.AutoConfig.for_model(
            case.wrapper, text_config=config, tie_word_embeddings=settings["tie_word_embeddings"], **towers)
    auto.from_config(config).save_pretrained(folder, save_original_format=not case.as_in_memory)
    path = folder / "model.safetensors"
    recipes = [recipe(case, name, weight.shape) for name, weight in sorted(safetensors.torch.load_file(path).items())]
    if case.mtp:
        recipes += mtp_layer(case, recipes)
    options: dict[str, Any] = {}
    if case.packed:
        recipes, options["quantization_config"] = list(pack(recipes)), transformers.Mxfp4Config(dequantize=True)
        config.quantization_config = {"quant_method": "mxfp4"}
        config.save_pretrained(folder)
    safetensors.torch.save_file({each.name: each.values() for each in recipes}, path, {"format": "pt"})
    (save_merges if case.kind.startswith("gemma4") else inputs.save_vocabulary)(folder)
    model, report = auto.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model.float(), recipes


def convert(converter: Path, case: Case, folder: Path, path: Path) -> dict[str, Any]:
    """Make the GGUF file, and return what the Go tests need to make it again."""
    arguments = ["convert", str(folder), "--outtype", "f32", "--outfile", str(path)]
    if case.kind.startswith("qwen3_5") and not case.mtp:
        arguments.append("--no-mtp")
    with mock.patch("sys.argv", arguments), mock.patch("conversion.base.TextModel._set_vocab_gpt2"):  # it takes only known tokenizers
        runpy.run_path(str(converter), run_name="__main__")
    import gguf  # late, so that the converter can bring its own version

    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    record: dict[str, Any] = {"str": {"general.architecture": architecture}}
    for key, field in reader.fields.items():
        if key.startswith(architecture + "."):
            value = field.contents()
            kind = "ints" if isinstance(value, list) and type(value[0]) is int else type(value).__name__
            record.setdefault(kind, {})[key] = value
    mtp = f"blk.{(COMMON | case.settings)['num_hidden_layers']}."  # it is no part of the model
    tensors = sorted((t for t in reader.tensors if not t.name.startswith(mtp)), key=lambda tensor: tensor.name)
    record["ropeTensors"] = {t.name: t.data.tolist() for t in tensors if t.name.startswith("rope_")}
    if rates := {t.name: t.data.tolist() for t in tensors if t.name.endswith(".ssm_a")}:
        record["rates"] = rates
    record["digest"] = hashlib.sha256(b"".join(t.name.encode() + t.data.tobytes() for t in tensors)).hexdigest()
    return record


def measure(name: str, converter: Path, work: Path) -> list[float]:
    """Save a case's expected values, and return the median error of the folder and of the GGUF file."""
    case, folder, text = CASES[name], work / name, inputs.random_text()[:POSITIONS]
    model, recipes = save(case, folder)
    with torch.inference_mode():
        logprobs = model(torch.tensor([text])).logits[0].log_softmax(-1)
    watched = torch.stack([logprobs.argmax(-1), torch.tensor(text[1:] + text[:1])], 1)
    record = {
        "texts": [text], "watched": watched.tolist(), "logprobs": logprobs.gather(1, watched).double().round(decimals=5).tolist(),
        "config": json.loads((folder / "config.json").read_text()), "tensors": [asdict(each) for each in recipes],
    }
    paths = [folder]
    if case.converts:
        paths.append(work / f"{name}.gguf")
        record["gguf"] = convert(converter, case, folder, paths[1])
    inputs.write_record(TESTDATA / f"{name}.json", record)

    return [(ours(work, path, [text]) - logprobs).abs().gather(1, watched).median().item() for path in paths]


def measure_real(repository: str, work: Path) -> float:
    """Return the mean error over the four likeliest tokens and the next one, on prose, code and chat."""
    folder = Path(snapshot_download(repository, allow_patterns=["*.json", "*.safetensors"]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [tokenizer(text).input_ids for text in (inputs.PROSE, inputs.CODE, inputs.CHAT)]
    multimodal = "text_config" in json.loads((folder / "config.json").read_text())
    auto = transformers.AutoModelForImageTextToText if multimodal else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        logprobs = torch.cat([model(torch.tensor([text])).logits[0] for text in texts]).log_softmax(-1)
    del model
    following = torch.tensor([[token] for text in texts for token in text[1:] + text[:1]])
    watched = torch.cat([logprobs.topk(4).indices, following], 1)
    error = (ours(work, folder, texts) - logprobs).abs().gather(1, watched).mean().item()
    print(f"| {repository} | {len(logprobs)} | {error:.5f} |")
    return error


def ours(work: Path, model: Path, texts: list[list[int]]) -> torch.Tensor:
    """Return Lockstep's log-probabilities, a row for each position."""
    done = subprocess.run([work / "logits", model], input=json.dumps(texts).encode(), stdout=subprocess.PIPE, check=True)
    return torch.tensor(np.frombuffer(done.stdout, "<f4")).reshape(sum(map(len, texts)), -1).log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--converter", type=Path, help="convert_hf_to_gguf.py")
    mode.add_argument("--real", metavar="ORG/REPO")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"by default all: {', '.join(CASES)}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        subprocess.run(["go", "build", "-o", Path(work, "logits"), "./scripts/accuracy"], check=True)
        if options.real:
            sys.exit(0 if measure_real(options.real, Path(work)) < REAL_LIMIT else f"the mean error is {REAL_LIMIT} or more")
        sys.path.insert(0, str(options.converter.parent))
        failed = False
        for name in options.cases:
            errors = measure(name, options.converter, Path(work))
            failed |= not all(error < LIMIT for error in errors)
            print(f"| `{name}` | {' | '.join(f'{error:.5f}' for error in errors)} |", flush=True)
    if failed:
        sys.exit(f"a median error is {LIMIT} or more")


if __name__ == "__main__":
    main()
