#!/usr/bin/env python3
"""Measure the server against the command line, under load, and on a second turn.

    make build
    python3 scripts/bench_server.py bin/ref HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0

Each round takes every measurement once, so that drift in the machine's speed falls on all alike, and the medians are
printed. Further arguments, such as -t 2 or -md DRAFT, go to the program. It needs only Python's standard library.
"""

import argparse
import json
import re
import statistics
import subprocess
import threading
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

TOPICS = ["the sky", "tides", "bread", "chess", "volcanoes", "bees", "jazz", "compilers"]
PLAIN = {"speculative": {"n_max": 0}}

Message = dict[str, str]


@dataclass
class Reply:
    """A streamed reply, timed at the client."""

    text: str
    sent: float
    first: float
    last: float
    usage: dict[str, Any]

    def speed(self) -> float:
        """Tokens a second after the first, as the command line reports it."""
        return float(self.usage["completion_tokens"] - 1) / (self.last - self.first)


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def ask(url: str, messages: list[Message], tokens: int, **fields: Any) -> Reply:
    body = {
        "messages": messages, "max_tokens": tokens, "seed": 1, "ignore_eos": True,
        "stream": True, "stream_options": {"include_usage": True}, "token_sources": True, **fields,
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    usage: dict[str, Any] = {}
    sent, text, times = time.perf_counter(), "", []
    with opener.open(url + "/v1/chat/completions", json.dumps(body).encode()) as response:
        for line in response:
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line[len(b"data: "):])
            usage = event.get("usage", usage)
            for choice in event["choices"]:
                text += choice["delta"].get("content", "")
                if "source" in choice:
                    times.append(time.perf_counter())
    return Reply(text, sent, times[0], times[-1], usage)


def total_speed(url: str, prompts: list[str], tokens: int, **fields: Any) -> float:
    """Tokens a second over requests sent at once, from sending them to the last token."""
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda prompt: ask(url, [user(prompt)], tokens, **fields), prompts))
    seconds = max(reply.last for reply in replies) - min(reply.sent for reply in replies)
    return sum(reply.usage["completion_tokens"] for reply in replies) / seconds


def measure(program: list[str], url: str, tokens: int, number: int) -> dict[str, float]:
    """One round. Its number keeps its prompts out of the cache that earlier rounds filled."""
    prompts = [f"Question {number}: explain {topic}." for topic in TOPICS]
    flags = ["-p", prompts[0], "-n", str(tokens), "-s", "1", "--ignore-eos", "--json", "--spec-type", "none"]
    command = json.loads(subprocess.run(program + flags, check=True, capture_output=True).stdout)
    single = ask(url, [user(prompts[0])], tokens, **PLAIN)
    if single.text != command["text"]:
        raise SystemExit("the server and the command line gave different replies")

    fresh = {"cache_salt": str(number)}  # or it would draft from the replies of earlier rounds
    story = " ".join(f"In round {number}, ship {i} carried {i * 7} crates." for i in range(40))
    conversation = [user(story)]
    first = ask(url, conversation, 8)
    second = ask(url, conversation + [{"role": "assistant", "content": first.text}, user("Which carried most?")], 2)
    return {
        "command line, plain (tokens/s)": command["stats"]["tokens_per_second"],
        "one request, plain (tokens/s)": single.speed(),
        "  as a share of the command line": single.speed() / command["stats"]["tokens_per_second"],
        "8 at once, prompts included (tokens/s)": (eight := total_speed(url, ["Now: " + p for p in prompts], tokens, **fresh)),
        "  as a multiple of one plain request": eight / single.speed(),
        "first turn: prompt tokens": first.usage["prompt_tokens"],
        "first turn: first token (ms)": 1000 * (first.first - first.sent),
        "second turn: cached tokens": second.usage["prompt_tokens_details"]["cached_tokens"],
        "second turn: first token (ms)": 1000 * (second.first - second.sent),
    }


def await_address(server: "subprocess.Popen[str]") -> str:
    assert server.stderr is not None
    lines = []
    for line in server.stderr:
        if match := re.search(r"serving .* at (http://\S+)", line):
            threading.Thread(target=server.stderr.read, daemon=True).start()
            return match[1]
        lines.append(line)
    raise SystemExit("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=96)
    arguments, flags = parser.parse_known_args()
    program = [arguments.program, "-m", arguments.model, *flags]

    figures: dict[str, list[float]] = defaultdict(list)
    with subprocess.Popen(program + ["serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = await_address(server)
            for number in range(arguments.rounds):
                for name, value in measure(program, url, arguments.tokens, number).items():
                    figures[name].append(value)
        finally:
            server.terminate()
    print(f"{'':42}{'median':>9}{'least':>9}{'most':>9}")
    for name, values in figures.items():
        print(f"{name:42}{statistics.median(values):9.2f}{min(values):9.2f}{max(values):9.2f}")


if __name__ == "__main__":
    main()
