"""Measure Lockstep's and llama.cpp's log-probabilities against those of transformers.

Run from the repository's root, with gguf, sentencepiece, torch and transformers installed:

    python scripts/accuracy.py --llamacpp PREFIX --converter convert_hf_to_gguf.py --work DIR SUITE...

It prints the rows of docs/accuracy.md, and rewrites conformance/testdata/accuracy.
It fails if Lockstep's error is ever above 1.5 times llama.cpp's.
"""

import argparse
import hashlib
import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest import mock

import accuracy_inputs as inputs
import numpy as np
import torch
import transformers
from accuracy_llamacpp import LlamaCpp
from huggingface_hub import snapshot_download

FORMATS = "BF16 F16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q6_K Q5_K_M Q4_K_M Q3_K_M Q2_K".split()
AT_LOAD = {"BF16": "", "F16": "F16", "Q8_0": "Q8_0", "Q4_0": "Q4_0"}  # the suffix that gives each from a folder
LIKELIEST = 4
LIMIT = 1.5
TESTDATA = Path("conformance/testdata/accuracy")


class Truth:
    """What transformers says in float32. It watches the likeliest tokens, and the one that comes next."""

    def __init__(self, folder: Path, texts: list[list[int]]) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.folder, self.texts = folder, texts
        with torch.inference_mode():
            self.logprobs = torch.cat([model(torch.tensor([text])).logits[0] for text in texts]).log_softmax(-1)
        following = torch.tensor([[token] for text in texts for token in text[1:] + text[:1]])
        self.watched = torch.cat([self.logprobs.topk(LIKELIEST).indices, following], 1)

    def errors(self, logits: np.ndarray) -> tuple[float, float]:
        """Return the mean absolute error over the watched tokens, and over the whole vocabulary."""
        gaps = torch.tensor(logits).reshape(self.logprobs.shape).log_softmax(-1).sub_(self.logprobs).abs_()
        return gaps.gather(1, self.watched).mean().item(), gaps.mean().item()

    def save(self, name: str, peer_errors: dict[str, float], **more: Any) -> None:
        logprobs = self.logprobs.gather(1, self.watched).double().round(decimals=5)
        record = {"texts": self.texts, "watched": self.watched.tolist(), "logprobs": logprobs.tolist()}
        path = TESTDATA / f"{name}.json"
        errors = json.loads(path.read_text())["peerErrors"] if path.exists() else {}  # for formats left out of this run
        errors |= {key: float(f"{error:.4g}") for key, error in peer_errors.items() if key in AT_LOAD}
        inputs.write_record(path, record | {"peerErrors": errors} | more)


class Bench:
    """Makes the GGUF files, keeping them in the work folder, and runs both engines."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.work, self.failed = options, options.work, False
        self.peer = LlamaCpp(options.llamacpp, options.threads, options.blas)
        self.work.mkdir(parents=True, exist_ok=True)
        subprocess.run(["go", "build", "-o", self.work / "logits", "./scripts/accuracy"], check=True)

    def gguf(self, name: str, folder: Path, kind: str) -> Path:
        path = self.work / f"{name}-{kind}.gguf"
        if path.exists():
            return path
        partial = path.with_suffix(".partial")
        if kind == "BF16":
            with mock.patch("sys.argv", ["convert", str(folder), "--outtype", "bf16", "--outfile", str(partial)]):
                runpy.run_path(str(self.options.converter), run_name="__main__")
        else:
            quantize = self.options.llamacpp / "bin/llama-quantize"
            command = [quantize, self.gguf(name, folder, "BF16"), partial, kind, str(self.options.threads)]
            subprocess.run(command, check=True, capture_output=True)
        return partial.rename(path)

    def ours(self, path: Path, texts: list[list[int]], suffix: str = "") -> np.ndarray:
        command = [self.work / "logits", "-t", str(self.options.threads), "-suffix", suffix, path]
        done = subprocess.run(command, input=json.dumps(texts).encode(), stdout=subprocess.PIPE, check=True)
        return np.frombuffer(done.stdout, "<f4")

    def report(self, label: str, ours: tuple[float, float], peer: tuple[float, float], note: str = "") -> None:
        ratios = [a / b for a, b in zip(ours, peer)]
        self.failed |= not all(ratio <= LIMIT for ratio in ratios)
        print(f"| {label} | {ours[0]:.3g} | {peer[0]:.3g} | {ratios[0]:.2f} | {ratios[1]:.2f} | {note} |", flush=True)

    def compare(self, name: str, truth: Truth, kinds: list[str], at_load: bool = True) -> dict[str, float]:
        """Report on each kind of file, and return llama.cpp's errors."""
        peer_errors = {}
        for kind in filter(self.options.formats.__contains__, kinds):
            path = self.gguf(name, truth.folder, kind)
            peer = truth.errors(self.peer.logits(path, truth.texts))
            peer_errors[kind] = peer[0]
            try:
                logits = self.ours(path, truth.texts)
            except subprocess.CalledProcessError:
                self.failed = True
                print(f"| {name} {kind} | refused | {peer[0]:.3g} | | | |", flush=True)
                continue
            self.report(f"{name} {kind}", truth.errors(logits), peer)
            if at_load and kind in AT_LOAD:
                loaded = self.ours(truth.folder, truth.texts, AT_LOAD[kind])
                note = "the GGUF file's bits" if loaded.tobytes() == logits.tobytes() else "other bits"
                self.report(f"{name} folder as {kind}", truth.errors(loaded), peer, note)
        return peer_errors


def smollm2(size: str, texts: list[str]) -> Truth:
    return published(f"HuggingFaceTB/SmolLM2-{size}-Instruct", texts)


def published(repository: str, texts: list[str]) -> Truth:
    folder = Path(snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    truth = Truth(folder, [tokenizer(text).input_ids for text in texts])
    print(f"{repository}, texts of {[len(text) for text in truth.texts]} tokens", flush=True)
    return truth


def short_suite(bench: Bench) -> None:
    truth = smollm2("135M", [inputs.PROSE, inputs.CODE, inputs.CHAT])
    truth.save("smollm2-short", bench.compare("135M", truth, FORMATS))


def long_suite(bench: Bench) -> None:
    truth = smollm2("135M", [inputs.long_text()])
    truth.save("smollm2-long", bench.compare("135M", truth, ["BF16", "Q8_0"], at_load=False))


def large_suite(bench: Bench) -> None:
    bench.compare("1.7B", smollm2("1.7B", [inputs.CHAT]), ["Q4_K_M"])


def granite_suite(bench: Bench) -> None:
    truth = published("ibm-granite/granite-3.1-1b-a400m-instruct", [inputs.PROSE, inputs.CODE, inputs.CHAT])
    bench.compare("granite", truth, ["BF16", "Q8_0", "Q4_K_M", "IQ4_XS"])


def save_for_converter(model: Any, folder: Path) -> None:
    """Save one file, with a vocabulary, and with RoPE in the older spelling that published models have."""
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    if scaling["rope_type"] != "default":
        config |= {"rope_scaling": scaling, "original_max_position_embeddings": scaling["original_max_position_embeddings"]}
    (folder / "config.json").write_text(json.dumps(config))
    inputs.save_vocabulary(folder)


def matrix_digest(path: Path) -> str:
    """Hash a GGUF file's matrices, in the order of their names."""
    import gguf  # late, so that the converter can bring its own version

    tensors = sorted(gguf.GGUFReader(path).tensors, key=lambda tensor: tensor.name)
    return hashlib.sha256(b"".join(t.data.tobytes() for t in tensors if len(t.shape) == 2)).hexdigest()


def random_suite(bench: Bench) -> None:
    for name in inputs.ARCHITECTURES:
        model, recipes = inputs.random_model(name)
        single, sharded = bench.work / name, bench.work / f"{name}-sharded"
        shutil.rmtree(sharded, ignore_errors=True)
        model.bfloat16().save_pretrained(sharded, max_shard_size="500KB")
        save_for_converter(model, single)
        path = bench.gguf(name, single, "BF16")

        truth = Truth(sharded, [inputs.random_text()])
        if bench.ours(single, truth.texts).tobytes() != bench.ours(sharded, truth.texts).tobytes():
            sys.exit(f"{single} and {sharded} give different logits")
        truth.save(name, bench.compare(name, truth, FORMATS), config=json.loads((sharded / "config.json").read_text()),
                   tensors=[asdict(each) for each in recipes], matrixDigest=matrix_digest(path))


SUITES = {"short": short_suite, "long": long_suite, "large": large_suite, "granite": granite_suite, "random": random_suite}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llamacpp", type=Path, required=True, help="the folder with llama.cpp's bin/ and lib/")
    parser.add_argument("--converter", type=Path, required=True, help="convert_hf_to_gguf.py")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models, of about 8 GB")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--blas", action="store_true", help="let llama.cpp use BLAS, if it was built with it")
    parser.add_argument("--formats", type=lambda names: names.split(","), default=[*FORMATS, "IQ4_XS"], help="only these, with commas between")
    parser.add_argument("suites", nargs="+", choices=SUITES)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    bench = Bench(options)
    for suite in options.suites:
        SUITES[suite](bench)
    if bench.failed:
        sys.exit(f"Lockstep refused a file, or its error is above {LIMIT} times llama.cpp's")


if __name__ == "__main__":
    main()
