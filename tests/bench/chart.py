"""Draws the comparison with llama.cpp from the benchmarks' results, as SVG on the standard output.

usage: chart.py RESULTS.json... > docs/benchmarks.svg
"""

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Figure = dict[str, Any]  # as comparison.Point saves it

MODELS = {"35b": "35B", "flash": "Flash"}
PHASES = ("decode", "prefill")
# The background is the page's, so these lie midway between white and black.
ENGINES = {"strata": ("Strata", "#2f81f7"), "peer": ("llama.cpp", "#d9822b")}
INK = "#7d8590"

PANEL_WIDTH, PANEL_HEIGHT, MARGIN, HEADER, FOOTER = 480, 240, 15, 34, 42
BAR_WIDTH, TALLEST_BAR = 38, 150


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.1f}" width="{width}" height="{height:.1f}" fill="{colour}"/>'


def panel(left: float, top: float, title: str, figures: list[Figure]) -> Iterator[str]:
    floor, width = top + PANEL_HEIGHT - 40, PANEL_WIDTH - 2 * MARGIN
    budgets = sorted({figure["budget_gib"] for figure in figures}, key=lambda gib: gib or math.inf)
    centres = {gib: left + (at + 0.5) * width / len(budgets) for at, gib in enumerate(budgets)}
    fastest = max(figure["rate"] for figure in figures)
    yield text(left, top + 14, title, "title")
    yield box(left, floor, width, 1, INK)
    for gib, centre in centres.items():
        yield text(centre, floor + 17, f"{gib:g} GiB" if gib else "all resident", "mid")
    for figure in figures:
        x = centres[figure["budget_gib"]] + (-BAR_WIDTH - 1 if figure["engine"] == "strata" else 1)
        height = TALLEST_BAR * figure["rate"] / fastest
        yield box(x, floor - height, BAR_WIDTH, height, ENGINES[figure["engine"]][1])
        x, y = x + BAR_WIDTH / 2, floor - height - 4
        if figure["limit"]:
            yield text(x, y, f"{figure['rate'] / figure['limit']:.0%}", "mid share")
            y -= 12
        yield text(x, y, f"{figure['rate']:,.0f}", "mid rate")


def chart(results: dict[str, Any]) -> Iterator[str]:
    figures = [figure for figure in results.values() if "engine" in figure]
    models = [model for model in MODELS if any(figure["model"] == model for figure in figures)]
    if not models:
        sys.exit("these results compare nothing; run scripts/benchmark budgets peer")
    width, height = len(PHASES) * PANEL_WIDTH, HEADER + len(models) * PANEL_HEIGHT + FOOTER
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}">'
    yield "<title>Tokens a second of Strata and llama.cpp, by VRAM budget</title>"
    yield (
        f"<style>text{{font-family:sans-serif;font-size:12px;fill:{INK}}}.mid{{text-anchor:middle}}"
        ".title{font-size:14px;font-weight:bold}.rate{font-size:11px;font-weight:bold}.share{font-size:10px}</style>"
    )
    for at, (name, colour) in enumerate(ENGINES.values()):
        yield box(MARGIN + 90 * at, 8, 12, 12, colour)
        yield text(MARGIN + 90 * at + 18, 18, name)
    for row, model in enumerate(models):
        for column, phase in enumerate(PHASES):
            if own := [figure for figure in figures if (figure["model"], figure["phase"]) == (model, phase)]:
                title = f"{MODELS[model]}: {phase}, tokens/s"
                yield from panel(MARGIN + column * PANEL_WIDTH, HEADER + row * PANEL_HEIGHT, title, own)
    card = f" on an {results['limits']['card']}" if "limits" in results else ""
    peer = f" The peer is {results['peer']['text']}, at the best settings found." if "peer" in results else ""
    yield text(MARGIN, height - 28, f"Stand-in models{card}.{peer}")
    yield text(MARGIN, height - 10, "Percentages are shares of the speed that the hardware would allow.")
    yield "</svg>"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    results: dict[str, Any] = {}
    for path in sys.argv[1:]:
        results |= json.loads(Path(path).read_text())
    print(*chart(results), sep="\n")


if __name__ == "__main__":
    main()
