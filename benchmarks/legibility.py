"""Whether steps can be read: `python -m benchmarks.legibility MODEL.onnx…`.

Walks through each run with the right arrow key, and measures every step of 1 to 30 changed nodes as
Cytoscape has rendered it. A step passes if it draws a changed node, and each that it draws lies on the
canvas, under no control and no other node, with letters of 8 px or more.
"""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Browser, sync_playwright

import passlens
from benchmarks.page import NO_OTHER_HOSTS, PAINTED, opened
from viewer.payloads.feed import is_drawn

MOST_CHANGED = 30
LEAST_LETTERS = 8  # px

# The lines under a title are painted over Cytoscape's canvas, at its zoom.
MEASURE = f"""async () => {{
    await {PAINTED};
    const {{ DETAIL }} = await import("passlens/graph/labels");
    const graph = document.getElementById("graph");
    const {{ cy }} = graph._cyreg;
    const {{ x, y }} = graph.getBoundingClientRect();
    const boxes = new Map(cy.nodes().map((node) => [node, node.renderedBoundingBox()]));
    const overlap = (a, b) => a.x1 < b.x2 && b.x1 < a.x2 && a.y1 < b.y2 && b.y1 < a.y2;
    const isClear = (node) => {{
        const box = boxes.get(node);
        const isBare = (i, j) =>
            graph.contains(document.elementFromPoint(x + box.x1 + i * box.w, y + box.y1 + j * box.h));
        return node.visible()
            && [0, 0.5, 1].every((i) => [0, 0.5, 1].every((j) => isBare(i, j)))
            && ![...boxes].some(([other, its]) => other !== node && overlap(box, its));
    }};
    const changed = cy.nodes(".removed, .added, .edited").not(".group, .shapes").toArray();
    const title = Math.min(...changed.map((node) => parseFloat(node.renderedStyle("font-size"))));
    return [
        changed.filter((node) => node.data("key") !== null).length,
        changed.length > 0 && changed.every(isClear),
        changed.length ? title : 0,
        changed.length ? Math.min(title, DETAIL.size * cy.zoom()) : 0,
        document.getElementById("in-place").ariaPressed === "true",
    ];
}}"""


class Sight(NamedTuple):
    step: int
    changed: int
    own_boxes: int  # fewer, where the step repeats or nodes share a box
    is_clear: bool
    title: float  # px
    smallest: float
    is_in_place: bool

    @property
    def passes(self) -> bool:
        return self.is_clear and self.smallest >= LEAST_LETTERS


def sights(browser: Browser, model: Path, size: tuple[int, int]) -> Iterator[Sight]:
    steps = passlens.optimize(model).steps
    with opened(browser, model, size=size) as (page, _):
        page.emulate_media(reduced_motion="reduce")  # or the camera would still be on its way
        page.wait_for_selector("#frame[data-finished='true']")
        for step in steps:
            page.keyboard.press("ArrowRight")
            changed = sum(map(is_drawn, [*step.removed, *step.added])) + len(step.edited)
            if 0 < changed <= MOST_CHANGED:
                yield Sight(step.index, changed, *page.evaluate(MEASURE))
        if page.inner_text("#step-position") != f"{len(steps)} / {len(steps)}":
            raise SystemExit(f"the page shows another run of {model.name} than passlens.optimize makes")


def row(name: str, seen: list[Sight]) -> str:
    counts = [
        sum(each.passes for each in seen),
        sum(each.is_clear and each.title >= LEAST_LETTERS for each in seen),
        sum(each.own_boxes >= each.changed for each in seen),
        sum(each.is_in_place for each in seen),
    ]
    return f"| {name} | {len(seen)} | " + " | ".join(f"{n / max(len(seen), 1):.1%}" for n in counts) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--size", type=int, nargs=2, default=(1440, 900), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    print(
        "| Model | Steps | All letters | Operators | Every node drawn | In place |\n|---|--:|--:|--:|--:|--:|"
    )
    seen: dict[str, list[Sight]] = {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[NO_OTHER_HOSTS])
        for model in arguments.models:
            seen[model.stem] = list(sights(browser, model.resolve(), tuple(arguments.size)))
            print(row(f"`{model.stem}`", seen[model.stem]), flush=True)
    print(row("**all**", [each for some in seen.values() for each in some]))
    for name, some in seen.items():
        if failed := [each.step for each in some if not each.passes]:
            print(f"\n{name} fails at steps {', '.join(map(str, failed))}")


if __name__ == "__main__":
    main()
