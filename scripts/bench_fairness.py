#!/usr/bin/env python3
"""Measure what one request costs the others, in one or more builds.

    python3 scripts/bench_fairness.py waits  --build bin/ref --build OTHER -m HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0
    python3 scripts/bench_fairness.py memory --build bin/ref -m HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0

`waits` has the builds take turns in each round, and prints medians. `memory` (Linux) gives each case a fresh server, which
may map only --cap MiB more than it had when it was ready. Further arguments go to the program. It needs only Python's
standard library.
"""

import argparse
import json
import re
import resource
import statistics
import subprocess
import time
import urllib.error
import urllib.request
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

from bench_server import await_address

Body = dict[str, Any]

SHORT: Body = {"prompt": "The sky is", "max_tokens": 4}
HEAVY: Body = {
    "prompt": "A string:", "max_tokens": 12, "top_k": 0, "top_p": 1, "min_p": 0,
    "json_schema": {"type": "string", "pattern": "^(.*[a-m].{0,20}){40}$"},
}
HEAVY_SECONDS = 10.0


@dataclass
class Answer:
    status: int  # zero if none came
    seconds: float
    size: int


@dataclass
class Server:
    url: str
    pid: int

    def ask(self, body: Body, patience: float = 900) -> Answer:
        """A salt of its own keeps each request from what others have left in the cache."""
        data = json.dumps({"seed": 1, "ignore_eos": True, "cache_salt": uuid.uuid4().hex, **body}, separators=(",", ":")).encode()
        route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        began, status, size = time.perf_counter(), 0, 0
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + route, data, patience) as response:
                status, size = response.status, sum(map(len, iter(lambda: response.read(1 << 20), b"")))
        except urllib.error.HTTPError as refusal:
            status = refusal.code
        except (OSError, HTTPException):
            pass
        return Answer(status, time.perf_counter() - began, size)

    def seconds(self, body: Body) -> float:
        answer = self.ask(body)
        if answer.status != 200:
            raise SystemExit(f"{self.url} answered with status {answer.status}")
        return answer.seconds

    def mebibytes(self, label: str) -> float:
        match = re.search(label + r":\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return int(match[1]) / 1024 if match else float("nan")


@contextmanager
def serve(build: str, flags: list[str]) -> Iterator[Server]:
    with subprocess.Popen([build, "serve", "--port", "0", *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            server = Server(await_address(process), process.pid)
            server.seconds(SHORT)
            yield server
        finally:
            process.kill()


def rain(words: int, **fields: Any) -> Body:
    return {"prompt": "rain " * words, "max_tokens": 1, **fields}


def beside(server: Server, long: Body) -> dict[str, float]:
    short, alone = server.seconds(SHORT), server.seconds(long)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(server.seconds, long)
        time.sleep(0.1)
        wait = server.seconds(SHORT) - short
        return {"alone (s)": alone, "with a short one (s)": other.result(), "the short one's wait (%)": 100 * wait / alone}


def beside_heavy(server: Server) -> float:
    """The slowest short request while the pattern is at work. Its client then hangs up."""
    with ThreadPoolExecutor(1) as pool:
        heavy, times = pool.submit(server.ask, HEAVY, HEAVY_SECONDS), []
        while not heavy.done():
            times.append(server.ask(SHORT, HEAVY_SECONDS).seconds)
            time.sleep(0.1)
    return max(times)


def waits(builds: list[str], flags: list[str], words: int, rounds: int) -> None:
    cases = {"prompt": rain(words), "scored prompt": rain(words, echo=True, logprobs=1), "n = 64": rain(2, n=64, max_tokens=words // 10)}
    figures: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in builds])
    with ExitStack() as stack:
        servers = list(enumerate(stack.enter_context(serve(build, flags)) for build in builds))
        for _ in range(rounds):
            servers.reverse()
            for i, server in servers:
                figures["short, alone (s)"][i].append(server.seconds(SHORT))
            for case, body in cases.items():
                for i, server in servers:
                    for name, value in beside(server, body).items():
                        figures[f"{case}: {name}"][i].append(value)
    for i, build in enumerate(builds):  # apart, since a build may go on with the pattern for minutes
        with serve(build, flags) as server:
            figures["short, beside a heavy pattern (s)"][i].append(beside_heavy(server))
    print(f"{'':42}" + "".join(f"{build[-14:]:>16}" for build in builds))
    for name, columns in figures.items():
        print(f"{name:42}" + "".join(f"{statistics.median(values):16.3f}" for values in columns))


def memory(builds: list[str], flags: list[str], words: int, cap: int) -> None:
    messages = {"messages": [{"role": "user", "content": ""}] * 100_000}
    cases = {
        f"echo of {words // 10} words, logprobs 20, n 64": [rain(words // 10, echo=True, logprobs=20, n=64)],
        f"echo of {words} words": [rain(words, echo=True, logprobs=20, n=64)],
        "the same, streamed": [rain(words, echo=True, logprobs=20, n=64, stream=True)],
        "6 bodies of 100,000 messages": [messages] * 6,
        "60 of them": [messages] * 60,
        "60 bodies of 16,000 messages": [{"messages": messages["messages"][:16_000]}] * 60,
    }
    print(f"{'':40}{'build':>16}{'peak over idle':>16}{'replies':>10}  statuses; then a short request's")
    for name, bodies in cases.items():
        for build in builds:
            with serve(build, flags) as server, ThreadPoolExecutor(len(bodies)) as pool:
                idle, limit = server.mebibytes("VmRSS"), int(server.mebibytes("VmData") + cap) << 20
                resource.prlimit(server.pid, resource.RLIMIT_DATA, (limit, limit))
                answers = list(pool.map(server.ask, bodies))
                peak, replies = server.mebibytes("VmHWM") - idle, sum(answer.size for answer in answers) / 2**20
                statuses = dict(Counter(answer.status for answer in answers))
                print(f"{name:40}{build[-14:]:>16}{peak:12.0f} MiB{replies:6.0f} MiB  {statuses}; {server.ask(SHORT).status}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False)
    parser.add_argument("what", choices=["waits", "memory"])
    parser.add_argument("--build", action="append", required=True)
    parser.add_argument("--words", type=int, default=2000, help="of a long prompt; a long reply has a tenth as many tokens")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cap", type=int, default=640)
    arguments, flags = parser.parse_known_args()
    if arguments.what == "waits":
        waits(arguments.build, flags, arguments.words, arguments.rounds)
    else:
        memory(arguments.build, flags, arguments.words, arguments.cap)


if __name__ == "__main__":
    main()
