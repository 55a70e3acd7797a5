"""What the target makes of each step, as JSON. `assets/js/target/deployment.js` reads it.

A layer lists (step, mark, node ids): from that step on, those nodes have that mark. Null clears it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from optimizer.analysis.forecast.deployment import Deployment, Figures
from optimizer.analysis.forecast.following import Forecaster
from optimizer.analysis.forecast.platform import Platform
from optimizer.ir.graph import Node
from optimizer.run.result import Result

if TYPE_CHECKING:
    from optimizer.debug.compilers.compilation import Compilation

Mark = str | int | None


class _Marks:
    def __init__(self) -> None:
        self.changes: dict[str, list[tuple[int, Mark, list[int]]]] = {}
        self._now: dict[str, dict[Node, Mark]] = {}
        self._added: object = None

    def record(self, step: int, found: Deployment | Forecaster, changed: Iterable[Node]) -> None:
        """Only the `changed` nodes can have moved to another piece, or to or from the CPU."""
        self._write("cpu", step, found.on_cpu, changed)
        failures = {node: f"will not {stage}: {reason}" for node, (stage, reason) in found.failures.items()}
        self._write("fails", step, failures, changed)
        self._write("piece", step, found.pieces, changed)
        if found.added is self._added:  # most steps do not change what the compiler adds
            return
        self._added = found.added
        layers: dict[str, Mapping[Node, Mark]] = {
            "cancelled": dict.fromkeys(found.cancelled, 1),
            "before": Counter(each.node for each in found.added if each.is_before),
            "after": Counter(each.node for each in found.added if not each.is_before),
            "added": {each.node: each.reason for each in found.added},
        }
        for name, marks in layers.items():
            if marks != self._now.get(name):
                self._write(name, step, marks, {*marks, *self._now.get(name, ())})

    def _write(self, layer: str, step: int, marks: Mapping[Node, Mark], nodes: Iterable[Node]) -> None:
        now, alike = self._now.setdefault(layer, {}), dict[Mark, list[int]]()
        for node in nodes:
            mark = marks.get(node)
            if mark != now.pop(node, None):
                alike.setdefault(mark, []).append(node.id)
            if mark is not None:
                now[node] = mark
        self.changes.setdefault(layer, []).extend((step, mark, sorted(ids)) for mark, ids in alike.items())


def _totals(nodes: int, figures: Figures) -> list[int]:
    """The first three columns match those of `Trace.totals`."""
    return [nodes, figures.transposes, figures.transpose_bytes, figures.on_cpu, figures.pieces]


def forecast_json(result: Result) -> dict[str, Any]:
    forecaster = Forecaster(result.trace.at(0), result.options.back_end)
    marks, totals = _Marks(), []
    for step, own in enumerate(result.trace.totals()):
        if step:
            forecaster.advance()
        marks.record(step, forecaster, forecaster.changed)
        totals.append(_totals(own.nodes, forecaster.figures))
    subject = Platform.of(result.trace.at(0), forecaster.target).named(forecaster.target)
    return {"totals": totals, "marks": marks.changes, "subject": subject}


def compiled_steps(result: Result, compilation: Compilation | None) -> dict[int, Deployment]:
    """What the compiler made of the model before and after the passes, for those that built."""
    builds = (
        zip(result.trace.ends, (compilation.before, compilation.after), strict=True) if compilation else ()
    )
    return {step: build.deployment for step, build in builds if build.deployment}


def measured_json(result: Result, compilation: Compilation | None) -> dict[int, Any]:
    measured = {}
    for step, found in compiled_steps(result, compilation).items():
        marks, nodes = _Marks(), result.trace.totals()[step].nodes
        marks.record(step, found, [*found.on_cpu, *found.pieces])
        measured[step] = {"totals": _totals(nodes, found.figures), "marks": marks.changes}
    return measured
