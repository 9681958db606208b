"""Measures how much of JSONSchemaBench compiles, and checks random replies with Python's jsonschema.

    pip install 'jsonschema[format]'
    python scripts/schemas.py JSONSCHEMABENCH/data [--sample 1000] [--seed 1] [--walks 8]

It prints each refusal and each invalid reply, then a table. It fails if a reply is invalid or a walk meets a dead end.
"""

import argparse
import base64
import json
import random
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.validators import validator_for
from referencing import Registry

ROOT = Path(__file__).resolve().parent.parent
ENFORCED = ["date", "time", "date-time", "duration", "uuid", "email", "hostname", "ipv4", "ipv6", "uri"]
FORMATS = FormatChecker(())
FORMATS.checkers = {name: Draft202012Validator.FORMAT_CHECKER.checkers[name] for name in ENFORCED}


def judge(schema: Any, reply: bytes) -> tuple[str, str]:
    """Returns "valid", "invalid" or "unjudged", and why."""
    instance = json.loads(reply.decode())
    kind = validator_for(schema, default=Draft202012Validator)
    try:
        # An empty registry keeps the validator from fetching a $ref.
        error = next(kind(schema, format_checker=FORMATS, registry=Registry()).iter_errors(instance), None)
    except Exception as failure:  # such as a pattern that Python cannot read
        return "unjudged", repr(failure)[:200]
    if error is None:
        return "valid", ""
    return "invalid", f"{list(error.absolute_schema_path)}: {ascii(error.message)[:300]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with a folder of schemas for each set")
    parser.add_argument("--sample", type=int, help="how many schemas to draw; all by default")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--walks", type=int, default=8)
    arguments = parser.parse_args()
    paths = sorted(arguments.data.resolve().glob("*/*.json"))
    if not paths:
        parser.error(f"{arguments.data} has no SET/NAME.json")
    if arguments.sample:
        paths = random.Random(arguments.seed).sample(paths, min(arguments.sample, len(paths)))
    output = subprocess.run(
        ["go", "run", "./scripts/schemas", "-walks", str(arguments.walks)],
        cwd=ROOT, input="\n".join(map(str, paths)), stdout=subprocess.PIPE, text=True, check=True,
    ).stdout

    sets: defaultdict[str, list[bool]] = defaultdict(list)
    counts: Counter[str] = Counter()
    seconds: list[float] = []
    for line in output.rstrip("\n").split("\n"):
        result = json.loads(line)
        path = Path(result["path"])
        name = f"{path.parent.name}/{path.name}"
        sets[path.parent.name].append(not result["refusal"])
        seconds.append(result["seconds"])
        if result["refusal"]:
            print("refused", name, result["refusal"])
            continue
        schema = json.loads(path.read_bytes())
        counts["dead ends"] += result["dead_ends"]
        counts["unfinished"] += arguments.walks - result["dead_ends"] - len(result["replies"])
        verdicts = [judge(schema, base64.b64decode(reply)) for reply in result["replies"]]
        counts.update(verdict for verdict, _ in verdicts)
        for verdict, why in dict(verdicts).items():
            if why:
                print(verdict, name, why)

    for name, taken in sorted(sets.items()):
        print(f"{name:16} {sum(taken):5} of {len(taken):5} {sum(taken) / len(taken):7.1%}")
    total = sum(map(sum, sets.values()))
    mean = sum(sum(taken) / len(taken) for taken in sets.values()) / len(sets)
    print(f"taken: {total} of {len(paths)}, {total / len(paths):.1%}; mean over the sets {mean:.1%}")
    print("walks:", ", ".join(f"{counts[key]} {key}" for key in ["valid", "invalid", "unjudged", "unfinished", "dead ends"]))
    seconds.sort()
    print("seconds to compile:", ", ".join(f"p{p} {seconds[(len(seconds) - 1) * p // 100]:.4f}" for p in [50, 99, 100]))
    sys.exit(counts["invalid"] + counts["dead ends"] > 0)


if __name__ == "__main__":
    main()
