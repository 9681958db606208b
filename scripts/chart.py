#!/usr/bin/env python3
"""Draws the time of a pass against its rows, from `lockstep bench --peer PATH --json`.

    scripts/chart.py REPORT.json... > docs/pass-cost.svg
"""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

WIDTH, HEIGHT = 300, 260  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 42, 14, 34, 42
OURS, PEER = "#0969da", "#bc4c00"


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#24292f") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def panel(report: dict[str, Any]) -> list[str]:
    series = [("Lockstep", OURS, report["passes"]), ("peer", PEER, report["peer"]["passes"])]
    most_rows = max(p["rows"] for p in report["passes"])
    longest = max(p["milliseconds"] for _, _, passes in series for p in passes)
    step = next(s * 10**e for e in range(7) for s in (1, 2, 5) if longest <= 6 * s * 10**e)
    lines = int(longest // step) + 1

    def x(rows: int) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * rows / most_rows

    def y(milliseconds: float) -> float:
        return HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * milliseconds / (lines * step)

    parts = [text(WIDTH / 2, 18, report["model"].split(" ")[0]), text(WIDTH / 2, HEIGHT - 8, "rows in the pass"), text(LEFT - 6, 22, "ms", "end")]
    for level in range(0, lines * step + 1, step):
        parts.append(f'<path d="M{LEFT} {y(level):.0f}H{WIDTH - RIGHT}" stroke="#d0d7de"/>')
        parts.append(text(LEFT - 6, y(level) + 4, str(level), "end"))
    parts += [text(x(rows), HEIGHT - BOTTOM + 16, str(rows)) for rows in (1, 4, 8, 16, 24, 32) if rows <= most_rows]
    for name, colour, passes in series:
        points = " ".join(f"{x(p['rows']):.0f},{y(p['milliseconds']):.0f}" for p in passes)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(LEFT + 8, TOP + (14 if colour == PEER else 28), name, "start", colour))
    return parts


def main(paths: list[str]) -> None:
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(paths)}" height="{HEIGHT}" font-family="sans-serif" font-size="12">')
    print('<rect width="100%" height="100%" fill="white"/>')
    for i, path in enumerate(paths):
        print(f'<g transform="translate({i * WIDTH})">', *panel(json.loads(Path(path).read_text())), "</g>", sep="\n")
    print("</svg>")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1:])
