"""Writes what transformers renders for the test templates of internal/text/chat.

    pip install transformers jinja2
    python scripts/template_cases.py

To compare other templates, which stay outside the repository:

    python scripts/template_cases.py --templates DIR/*.jinja --out /tmp/cases.json
    LOCKSTEP_TEMPLATE_CASES=/tmp/cases.json go test ./internal/text/chat
"""

import argparse
import json
import os
from datetime import datetime
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

CHAT = Path(__file__).resolve().parent.parent / "internal/text/chat"
NOW = datetime(2024, 7, 26)

VARIABLES = {
    "word": "héllö",
    "numbers": [3, 1, 2, 1],
    "people": [{"name": "Cy", "age": 41, "pet": {"kind": "cat"}}, {"name": "bo", "age": 7}],
    "data": {"z": [1, 2.0, 1e-7, None, True], "a": {}, "e": [], "s": "<é🙂>&'\"\\\n\b\x01\x7f", "big": 10**20},
}

PARAMETERS = {
    "type": "object",
    "properties": {
        "town": {"type": "string", "description": "Such as \"Köln\" <b>"},
        "days": {"type": "integer", "description": "How many", "minimum": 1},
        "fields": {"type": "array", "description": "Which", "items": {"type": "string", "enum": ["wind", "rain"]}},
    },
    "required": ["town"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Forecast", "parameters": PARAMETERS}}]


def say(role: str, content: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def call(call_id: str, **arguments: Any) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": arguments}}


SYSTEM, QUESTION = say("system", " Be brief. "), say("user", "Why is the sky blue?\n")
COLOGNE, OSLO = call("call00001", town="Köln", days=2), call("call00002", town="Oslo", fields=["wind"])
RAIN, WIND = say("tool", '{"rain": 0.5}', tool_call_id="call00001"), say("tool", "calm", tool_call_id="call00002")
REQUESTS: list[dict[str, Any]] = [
    {"messages": [QUESTION]},
    {"messages": [QUESTION], "kwargs": {"enable_thinking": False}},
    {"messages": [SYSTEM, QUESTION, say("assistant", "<think>\nHm.\n</think>\n\nAir."), say("user", "\n 天空 🙂 12")]},
    {"messages": [QUESTION, say("assistant", "Air.", reasoning_content="Hm.")], "closed": True},
    {"messages": [QUESTION, SYSTEM, QUESTION]},
    {"messages": [SYSTEM, QUESTION], "tools": TOOLS},
    {"messages": [QUESTION, say("assistant", "", tool_calls=[COLOGNE]), RAIN], "tools": TOOLS},
    {"messages": [QUESTION, say("assistant", "Looking.", tool_calls=[COLOGNE, OSLO]), RAIN, WIND], "tools": TOOLS},
]


def render(source: str, **variables: Any) -> str | None:
    """Returns None if the template fails."""
    try:
        return _compile_jinja_template(source).render(strftime_now=NOW.strftime, **variables)
    except Exception:
        return None


def render_chat(source: str, request: dict[str, Any]) -> str | None:
    return render(
        source, messages=request["messages"], tools=request.get("tools"), documents=None, bos_token="<s>",
        eos_token="</s>", add_generation_prompt=not request.get("closed"), **request.get("kwargs", {}),
    )


def write(path: Path, **lists: list[Any]) -> None:
    """Writes an object of lists, an item to a line."""
    members = [
        f'"{name}": [\n' + ",\n".join(json.dumps(item, ensure_ascii=False) for item in items) + "\n]"
        for name, items in lists.items()
    ]
    path.write_text("{" + ",\n".join(members) + "}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--templates", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=CHAT / "testdata/cases.json")
    args = parser.parse_args()

    templates = [
        {
            "path": os.path.relpath(path, args.out.parent),
            "texts": [render_chat(path.read_text(encoding="utf-8"), request) for request in REQUESTS],
        }
        for path in args.templates or [CHAT / "chatml.jinja", CHAT / "testdata/instruct.jinja"]
    ]
    smollm2 = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    ids = [
        smollm2.apply_chat_template(request["messages"], add_generation_prompt=not request.get("closed"), return_dict=False)
        for request in REQUESTS
        if "tools" not in request
    ]
    write(args.out, requests=REQUESTS, templates=templates, smollm2=ids)

    # One template to a line, where ⏎ stands for a line feed.
    lines = (CHAT / "jinja/testdata/snippets.txt").read_text(encoding="utf-8").splitlines()
    outputs = [render(line.replace("⏎", "\n"), **VARIABLES) for line in lines]
    write(CHAT / "jinja/testdata/outputs.json", variables=[VARIABLES], outputs=outputs)


if __name__ == "__main__":
    main()
