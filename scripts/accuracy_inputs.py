"""The texts and the random checkpoints that scripts/accuracy.py and scripts/families.py measure on."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
import transformers

PROSE = """The ferry to the north island leaves twice a day in winter, and only if the wind allows. \
Most of its passengers have made the crossing so often that they sleep through it, stretched along \
the benches with their boots on. The cargo is more varied than the people: flour, diesel, roof slates, \
a piano once, and every second Thursday the travelling dentist's chair. When fog closes the sound, \
the skipper slows to four knots and steers by the bell on the reef, although the radar works perfectly \
well. He says that an instrument should be checked against something older than itself."""

CODE = '''def merge_intervals(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join the intervals that overlap."""
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


assert merge_intervals([(1, 4), (9, 12), (3, 7)]) == [(1, 7), (9, 12)]
'''

CHAT = """<|im_start|>system
You answer briefly and plainly.<|im_end|>
<|im_start|>user
Why does bread go stale faster in the fridge?<|im_end|>
<|im_start|>assistant
Staling is mostly starch turning crystalline again, and that happens fastest just above freezing. \
Keep bread at room temperature, or freeze it.<|im_end|>
<|im_start|>user
Can I rescue a stale loaf? My oven goes up to 250 °C.<|im_end|>
<|im_start|>assistant
Yes. Wet the crust and bake it for ten minutes at 180 °C, then eat it the same day.<|im_end|>
"""


def long_text() -> str:
    """Return a text whose end repeats its start, over a thousand tokens later."""
    goods = ["flour", "diesel", "roof slates", "apples", "rope", "lamp oil", "fence posts"]
    log = [f"Day {day}: we carried {day * 37 % 90 + 5} crates of {goods[day * 3 % 7]}." for day in range(1, 43)]
    return "\n".join([PROSE, CODE, CHAT, *log, PROSE])


VOCABULARY = 384
POSITIONS = 200

# Every row is a whole number of K blocks, so llama-quantize never falls back.
COMMON: dict[str, Any] = {
    "vocab_size": VOCABULARY, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2,
    "num_attention_heads": 4, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "tie_word_embeddings": False,
}


def rope(base: float, **scaling: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": base} | scaling}


# Llama 3's original context is short here, so that its factors matter within POSITIONS.
LLAMA3 = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
GROUPED = {"num_key_value_heads": 2}
TIED = {"tie_word_embeddings": True}
ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama2": ("llama", rope(1e4)),
    "llama3": ("llama", rope(5e5, rope_type="llama3", **LLAMA3) | GROUPED | TIED),
    "mistral": ("mistral", rope(1e6) | {"num_key_value_heads": 1, "sliding_window": None}),
    "qwen2": ("qwen2", rope(1e6) | GROUPED | {"rms_norm_eps": 1e-6}),
    "qwen3": ("qwen3", rope(1e6) | GROUPED | TIED | {"rms_norm_eps": 1e-6, "head_dim": 128}),
}


def mixed(name: str, count: int) -> np.ndarray:
    """Return SplitMix64's outputs from a seed that is the name's CRC-32."""
    x = np.uint64(zlib.crc32(name.encode())) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


@dataclass
class Recipe:
    """A tensor of random numbers that BF16 holds exactly. The Go tests have the same formula.

    Those of MXFP4 are bytes: mean, plus a number below divisor.
    """

    name: str
    shape: list[int]
    mean: float
    divisor: float

    def values(self) -> torch.Tensor:
        x = mixed(self.name, int(np.prod(self.shape)))
        if self.name.endswith(("_blocks", "_scales")):
            return torch.from_numpy((int(self.mean) + x % int(self.divisor)).astype(np.uint8)).reshape(self.shape)
        steps = (x & 127).astype(np.float32) - (x >> 57).astype(np.float32)
        return torch.from_numpy(self.mean + steps / self.divisor).reshape(self.shape)


def recipe(name: str, shape: torch.Size) -> Recipe:
    """Choose weights large enough that attention is sharp, and that every gain and bias counts."""
    if "norm" in name:
        return Recipe(name, list(shape), 1, 128)
    if name.endswith("bias"):
        return Recipe(name, list(shape), 0, 64)
    large = any(part in name for part in ("q_proj", "k_proj", "qkv_proj", "embed_tokens", "lm_head"))
    return Recipe(name, list(shape), 0, 512 if large else 1024)


def random_model(name: str) -> tuple[Any, list[Recipe]]:
    kind, settings = ARCHITECTURES[name]
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **COMMON | settings))
    recipes = [recipe(key, weight.shape) for key, weight in model.named_parameters()]
    for each in recipes:
        model.get_parameter(each.name).data.copy_(each.values())
    return model, recipes


def random_text() -> list[int]:
    return (mixed("text", POSITIONS) % VOCABULARY).tolist()


def save_vocabulary(folder: Path) -> None:
    """Add a tokenizer, without which llama.cpp's converter takes no folder."""
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(long_text().splitlines()), model_writer=file, model_type="bpe",
            vocab_size=VOCABULARY, byte_fallback=True, minloglevel=2, num_threads=1)


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write expected values as JSON, a key to a line."""
    lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in record.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
