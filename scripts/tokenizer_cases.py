"""Writes internal/text/tokenizer/testdata: small trained tokenizers, and the ids that `tokenizers` gives with them.

    pip install tokenizers sentencepiece huggingface_hub
    python scripts/tokenizer_cases.py

For a longer comparison, write elsewhere and point the tests there:

    python scripts/tokenizer_cases.py --out /tmp/cases --random 5000 --long 200000
    LOCKSTEP_TOKENIZER_CASES=/tmp/cases go test ./internal/text/tokenizer
"""

import argparse
import io
import json
import random
from collections.abc import Callable
from pathlib import Path

import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

TEXTS = [
    "",
    " ",
    "Why is the sky blue? It's the air, and they'RE sure we'll see it.",
    "  two spaces,   three\tand a tab \n\n  then lines\r\n\r\nend  ",
    "In 2024, 1234567 birds flew 3.14159 km; ٣٤٥ and Ⅻ and ½ count too.",
    "func parseHTTPHeader(x int) {\n\treturn a/b // done!\n}\n/path/to",
    "café cafe\u0301 Ångstro\u0308m ﬁne\u00a0print\u2003wide\u0085next",
    "天空为什么是蓝色的？ こんにちは 안녕 Привет, мир! नमस्ते",
    "🙂 family 👩\u200d👩\u200d👧 and ▁ marks▁too",
    "<s>hello</s> and <s> again<think>so</think> <pad> x <pad>y a<w>b <w> c",
    "<|im_start|>user\nHi<|im_end|>\n<|im_start",
]
FRAGMENTS = [*" \n\r\t'/.!_07aeZS", *"\u0301\u00a0\u0085\u001cǅʰ天½٣🙂▁ſ", "  ", "the", " The", "'s", "'LL", "123", "<s>", "<pad>", "<w>"]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SYMBOLS, SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = "|".join([CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", SYMBOLS + r"[\r\n]*", SPACES])
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
TEKKEN = "|".join([f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*", r"\p{N}", SYMBOLS + r"[\r\n/]*", SPACES])


def random_texts(count: int, seed: int) -> list[str]:
    source = random.Random(seed)
    return ["".join(source.choices(FRAGMENTS, k=source.randint(1, 16))) for _ in range(count)]


def train(byte_level: bool) -> dict:
    """Trains on whole lines. Merges then cross words, so that a wrong split gives wrong ids."""
    tokenizer = Tokenizer(models.BPE())
    if byte_level:
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet, reserved = pre.ByteLevel.alphabet(), []
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        alphabet, reserved = [], ["<unk>", *(f"<0x{b:02X}>" for b in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=520, initial_alphabet=alphabet, special_tokens=reserved, max_token_length=6, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS[:6] * 20 + [text.replace("<", "") for text in random_texts(400, 1)], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    model["vocab"]["sure"] = len(model["vocab"])  # no merge makes these, so only ignore_merges finds them
    model["vocab"]["Ġblue"] = len(model["vocab"])
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def assemble(
    model: models.BPE, normalizer: normalizers.Normalizer | None, pre_tokenizer: pre.PreTokenizer | None, bos: bool
) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.add_special_tokens(["<s>", "</s>", AddedToken("<pad>", lstrip=True, rstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<w>", single_word=True, normalized=False)])
    if bos:
        special = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=special)
    return tokenizer


def split_by(*patterns: str) -> pre.PreTokenizer:
    splits = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def gemma(marked: dict) -> Tokenizer:
    """No space goes before a text. Runs of spaces are added tokens, and the first that merges make."""
    runs = ["▁▁", "▁▁▁"]
    vocab = dict(marked["vocab"])
    for run in runs:
        vocab.setdefault(run, len(vocab))
    merges = [("▁▁", "▁"), ("▁", "▁"), *(merge for merge in marked["merges"] if "▁▁" not in "".join(merge))]
    model = models.BPE(vocab, merges, byte_fallback=True, unk_token="<unk>", fuse_unk=True)
    tokenizer = assemble(model, normalizers.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous"), True)
    tokenizer.add_special_tokens([AddedToken("<pad>", normalized=False)])  # none of Gemma's strips spaces
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in [*runs, "\n", "\n\n"]])
    return tokenizer


def pipelines() -> dict[str, Tokenizer]:
    byte_level, marked = train(True), train(False)
    plain, whole = models.BPE(**byte_level), models.BPE(**byte_level, ignore_merges=True)
    fallback = models.BPE(**marked, byte_fallback=True, unk_token="<unk>", fuse_unk=True)
    legacy = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    code = pre.Sequence([pre.Punctuation("contiguous"), pre.Digits(), split_by(r"[\r\n]", r"\s?\p{L}+", r"\s+$")])
    return {
        "llama3": assemble(whole, None, split_by(LLAMA3), True),
        "qwen2": assemble(plain, normalizers.NFC(), split_by(QWEN2), False),
        "qwen35": assemble(plain, normalizers.NFC(), split_by(QWEN35), False),
        "tekken": assemble(whole, None, split_by(TEKKEN), True),
        "prefixed": assemble(plain, normalizers.NFKC(), pre.ByteLevel(add_prefix_space=True), False),
        "sequence": assemble(plain, None, code, False),
        "llama2": assemble(fallback, legacy, None, True),
        "mistral": assemble(fallback, None, pre.Metaspace(prepend_scheme="first", split=False), True),
        "metaspace": assemble(fallback, None, pre.Metaspace(prepend_scheme="always", split=True), False),
        "gemma": gemma(marked),
    }


def train_sentencepiece() -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:7] * 20), model_writer=model, model_type="bpe", vocab_size=420,
        byte_fallback=True, normalization_rule_name="identity", remove_extra_whitespaces=False, minloglevel=2,
    )
    return model.getvalue()


def write_cases(folder: Path, texts: list[str], encode: Callable[[str], list[int]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps({"text": text, "ids": encode(text)}, ensure_ascii=False, separators=(",", ":")) for text in texts]
    (folder / "cases.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "internal/text/tokenizer/testdata")
    parser.add_argument("--random", type=int, default=25, help="how many random texts to add")
    parser.add_argument("--long", type=int, default=0, help="the length of an unbroken word to add")
    args = parser.parse_args()
    texts = TEXTS + random_texts(args.random, 2)
    texts += ["".join(random.Random(3).choices("aethsZ", k=args.long))] if args.long else []

    for name, tokenizer in pipelines().items():
        write_cases(args.out / name, texts, lambda text: tokenizer.encode(text).ids)
        tokenizer.save(str(args.out / name / "tokenizer.json"), pretty=False)
    (args.out / "gemma" / "config.json").write_text('{"model_type": "gemma2"}\n', encoding="utf-8")

    model = train_sentencepiece()
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    plain_texts = [text for text in texts if "<s>" not in text]  # SentencePiece reads no control tokens
    write_cases(args.out / "sentencepiece", plain_texts, lambda text: processor.encode(text, add_bos=True))
    (args.out / "sentencepiece" / "tokenizer.model").write_bytes(model)

    smollm2 = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    write_cases(args.out / "smollm2", texts, lambda text: smollm2.encode(text).ids)


if __name__ == "__main__":
    main()
