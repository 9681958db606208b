#!/usr/bin/env python3
"""Compare the decoding speed of running servers, by task, on prompts in Spec-Bench's format.

    python3 scripts/compare_servers.py prompts.jsonl \\
        'plain http://127.0.0.1:8080 {"speculative": {"n_max": 0}}' 'draft http://127.0.0.1:8080'

A subject is a name, an address and any further fields of its requests. The subjects take turns on each prompt. The table has
geometric means of the tokens a second after the first, as multiples of the first subject's. Give a server only one subject
that drafts from earlier replies, or the second will copy the first's. It needs only Python's standard library.
"""

import argparse
import json
import statistics
import sys
import time
import urllib.request
from collections import defaultdict
from pathlib import Path

CONVERSATION = {"writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities"}


def speed(url: str, fields: str, prompt: str, tokens: int) -> float:
    body = {
        "messages": [{"role": "user", "content": prompt}], "max_tokens": tokens, "temperature": 0,
        "stream": True, "stream_options": {"include_usage": True}, **json.loads(fields or "{}"),
    }
    request = urllib.request.Request(url + "/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"})
    times: list[float] = []
    count = 0
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        for line in response:
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                count = (event.get("usage") or {}).get("completion_tokens", count)
                if any(choice["delta"].get("content") or choice.get("finish_reason") for choice in event["choices"]):
                    times.append(time.perf_counter())
    if count < 2:
        raise SystemExit(f"{url} gave a reply of {count} tokens, which has no speed")
    return (count - 1) / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("subjects", nargs="+")
    parser.add_argument("--tokens", type=int, default=96)
    arguments = parser.parse_args()
    subjects = [(subject + " ").split(" ", 2) for subject in arguments.subjects]

    speeds: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name, _, _ in subjects}
    for turn, line in enumerate(arguments.prompts.read_text(encoding="utf-8").splitlines()):
        question, first = json.loads(line), turn % len(subjects)
        task = "mt_bench" if question["category"] in CONVERSATION else question["category"]
        for name, url, fields in subjects[first:] + subjects[:first]:
            rate = speed(url, fields, question["turns"][0], arguments.tokens)
            print(f"{turn + 1} {task} {name} {rate:.2f}", file=sys.stderr)
            speeds[name][task].append(rate)
            speeds[name]["all"].append(rate)

    base, mean = speeds[subjects[0][0]], statistics.geometric_mean
    tasks = sorted(base)
    print(f"{'':16}{'tokens/s':>10}" + "".join(f"{task:>16}" for task in tasks))
    for name, rates in speeds.items():
        print(f"{name:16}{mean(rates['all']):10.2f}" + "".join(f"{mean(rates[task]) / mean(base[task]):16.2f}" for task in tasks))


if __name__ == "__main__":
    main()
