#!/usr/bin/env python3
"""Measure what receipts cost.

    python3 scripts/bench_receipts.py verify --build bin/ref -m HuggingFaceTB/SmolLM2-1.7B-Instruct:Q8_0
    python3 scripts/bench_receipts.py load   --build bin/ref --build OTHER -m MODEL

`verify` times plain decoding of a reply and its verification in turns, both without the load, and gives the latter's peak
memory. `load` times each build's server until it is ready, which includes hashing the model. Both print medians. Further
arguments go to the program. It needs Linux, and only Python's standard library.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time

from bench_server import await_address


def decode(build: str, flags: list[str], tokens: int, receipt: str) -> float:
    command = [build, "-p", "Tell the history of the bicycle.", "-s", "1", "-n", str(tokens), "--ignore-eos", "--spec-type", "none"]
    output = subprocess.check_output([*command, "--json", "--receipt", receipt, *flags], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return tokens / float(json.loads(output)["stats"]["tokens_per_second"])


def verify(build: str, flags: list[str], receipt: str) -> tuple[float, float]:
    """Its seconds, the prompt included, and its peak resident mebibytes."""
    with subprocess.Popen([build, "verify", receipt, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read() if process.stderr else ""
        _, _, usage = os.wait4(process.pid, 0)
    if match := re.search(r"verified on .* in ([\d.]+) s", said):
        return float(match[1]), usage.ru_maxrss / 1024
    raise SystemExit(said)


def verifying(build: str, flags: list[str], tokens: int, rounds: int) -> None:
    with tempfile.NamedTemporaryFile(suffix=".json") as receipt:
        rows = [(decode(build, flags, tokens, receipt.name), *verify(build, flags, receipt.name)) for _ in range(rounds)]
    plain, verified, peak = map(statistics.median, zip(*rows))
    print(f"{build}: plain {plain:.2f} s, verify {verified:.2f} s, {plain / verified:.2f} times as fast; peak {peak:.0f} MiB")


def load(build: str, flags: list[str]) -> float:
    began = time.perf_counter()
    with subprocess.Popen([build, "serve", "--port", "0", *flags], stderr=subprocess.PIPE, text=True) as process:
        await_address(process)
        took = time.perf_counter() - began
        process.kill()
    return took


def loading(builds: list[str], flags: list[str], rounds: int) -> None:
    times: dict[str, list[float]] = {build: [] for build in builds}
    for i in range(rounds):
        for build in builds[::-1] if i % 2 else builds:
            times[build].append(load(build, flags))
    for build, values in times.items():
        print(f"{build}: {statistics.median(values):.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False)
    parser.add_argument("what", choices=["verify", "load"])
    parser.add_argument("--build", action="append", required=True)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    arguments, flags = parser.parse_known_args()
    if arguments.what == "load":
        loading(arguments.build, flags, arguments.rounds)
    else:
        for build in arguments.build:
            verifying(build, flags, arguments.tokens, arguments.rounds)


if __name__ == "__main__":
    main()
