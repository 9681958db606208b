"""Write the small files that hold Lockstep's readers to the formats' own libraries.

Run from the repository's root, with gguf, safetensors, torch and transformers installed:

    python scripts/file_fixtures.py
"""

import argparse
import json
import warnings
from collections import OrderedDict
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

FORMATS = "F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K".split()


def testdata(package: str, name: str) -> Path:
    return Path("internal", package, "testdata", name)


def random_blocks(kind: gguf.GGMLQuantizationType, random: np.random.Generator) -> np.ndarray:
    """Return the random bytes of 512 finite weights."""
    size, length = gguf.GGML_QUANT_SIZES[kind]
    blocks: list[np.ndarray] = []
    while len(blocks) < 512 // size:
        block = random.integers(0, 256, length, dtype=np.uint8)
        with np.errstate(all="ignore"):
            if np.isfinite(gguf.dequantize(block, kind)).all():
                blocks.append(block)
    return np.concatenate(blocks)


def write_formats() -> None:
    """Pair random blocks of each format with their values, and floats with their rounding."""
    random = np.random.default_rng(1)
    writer = gguf.GGUFWriter(testdata("numeric/quant", "formats.gguf"), "none")
    floats = random.standard_normal(512).astype(np.float32)
    floats[:32] = 0
    writer.add_tensor("floats", floats)
    for name in FORMATS:
        kind = gguf.GGMLQuantizationType[name]
        blocks = random_blocks(kind, random)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        writer.add_tensor(f"{name}.values", gguf.dequantize(blocks, kind).astype(np.float32))
        if name in ("F32", "F16", "BF16", "Q8_0", "Q4_0"):
            writer.add_tensor(f"{name}.rounded", gguf.quantize(floats, kind).view(np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_checkpoints() -> None:
    """Save the same tensors as safetensors and in each of PyTorch's formats."""
    table = torch.arange(24, dtype=torch.float32).reshape(4, 6)
    flat = {
        "plain": table,
        "offset": table[2:],
        "transposed": table.t(),
        "stepped": table[1::2, 1::2],
        "cube": table.reshape(2, 3, 4).permute(2, 0, 1).half(),
        "brain": torch.nn.Parameter(table[0].bfloat16()),
        "ids": torch.tensor([-1, 0, 1 << 40]),
        "mask": torch.tensor([True, False]),
        "scalar": torch.tensor(7.0),
        "empty": torch.zeros(0, 3),
    }
    nested = OrderedDict(flat, heads=[{"weight": table[1]}, {"weight": table[3]}])
    named = flat | {"heads.0.weight": table[1], "heads.1.weight": table[3]}
    whole = {name: value.detach().contiguous().clone() for name, value in named.items()}
    safetensors.torch.save_file(whole, testdata("file/safetensors", "tensors.safetensors"), {"format": "pt"})

    torch.save(nested, testdata("file/torch", "zip.pt"))
    torch.save(nested, testdata("file/torch", "legacy.pt"), _use_new_zipfile_serialization=False)
    training = {"epoch": 3, "loss": 0.5, "args": argparse.Namespace(tags={"a"}), "state_dict": nested, "moment": table}
    torch.save(training, testdata("file/torch", "training.pt"), pickle_protocol=4)
    torch.save({"weight": table.to(torch.float8_e4m3fn)}, testdata("file/torch", "float8.pt"))
    torch.save(torch.nn.Linear(2, 2, bias=False).requires_grad_(False).apply(lambda m: m.weight.zero_()), testdata("file/torch", "module.pt"))


def write_rope() -> None:
    """Record a config.json like Llama 3.2's, and the frequencies that transformers derives from it."""
    rope = {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }
    config = transformers.LlamaConfig(head_dim=64, max_position_embeddings=131072, rope_parameters=rope)
    frequencies, _ = ROPE_INIT_FUNCTIONS["llama3"](config, "cpu")
    record = json.loads(config.to_json_string()) | {"expected_frequencies": frequencies.tolist()}
    testdata("model", "llama3.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_formats()
    write_checkpoints()
    write_rope()
