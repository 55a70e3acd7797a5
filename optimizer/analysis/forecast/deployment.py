"""A model as its target runs it, whether forecast or measured by the target's compiler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from optimizer.algorithms import grouped
from optimizer.ir.graph import Node
from optimizer.phrases import byte_size
from optimizer.targets.target import Failure

_TITLES = {"transposes": "Transposes", "transpose_bytes": "bytes moved"}
_MOST_LINES = 8


class Figures(NamedTuple):
    on_cpu: int
    pieces: int  # partitions on the target; each extra one costs a round trip to the CPU
    transposes: int  # of the compiled graph
    transpose_bytes: int  # written by the Transposes that run on the target


class Added(NamedTuple):
    """A Transpose that the compiler puts next to a node."""

    node: Node
    is_before: bool
    bytes: int
    reason: str = ""


@dataclass
class Deployment:
    figures: Figures
    on_cpu: dict[Node, str] = field(default_factory=dict)  # with the reason
    pieces: dict[Node, int] = field(default_factory=dict)  # from 1
    cancelled: set[Node] = field(default_factory=set)  # of the file's own Transposes
    added: list[Added] = field(default_factory=list)
    failures: dict[Node, Failure] = field(default_factory=dict)  # only in a forecast
    model_fault: str = ""  # why the compiler will not read the model at all

    @property
    def verdict(self) -> str | None:
        """The words "will not build" or "will not run", where that is foreseen."""
        stages = {"build"} if self.model_fault else {failure.stage for failure in self.failures.values()}
        return f"will not {min(stages)}" if stages else None

    @property
    def failing(self) -> dict[Node, str]:
        return {node: failure.reason for node, failure in self.failures.items()}

    def causes(self) -> list[str]:
        """The reasons for its `verdict`, one line each."""
        return [*filter(None, [self.model_fault]), *_grouped_lines(self.failing)]


def figure_rows(*sides: Mapping[str, int | None], fallback: str = "on the CPU") -> Iterator[list[str]]:
    """A title and a cell per side, for each figure. A build that failed has none."""
    titles = _TITLES | {"on_cpu": fallback}
    for name in sides[0]:
        shown = byte_size if name in ("transpose_bytes", "traffic") else "{:,}".format
        yield [titles.get(name, name), *("-" if (n := side[name]) is None else shown(n) for side in sides)]


def figure_lines(
    before: Mapping[str, int | None], after: Mapping[str, int | None], fallback: str = "on the CPU"
) -> Iterator[str]:
    for title, left, right in (["", "before", "after"], *figure_rows(before, after, fallback=fallback)):
        yield f"{title}{left:>{23 - len(title)}}{right:>11}"


def by_reason(deployment: Deployment) -> list[tuple[str, list[Node]]]:
    """The nodes on the CPU, by operator and reason, the commonest first."""
    return _groups(deployment.on_cpu)


def _groups(reasons: Mapping[Node, str]) -> list[tuple[str, list[Node]]]:
    groups = grouped(reasons, lambda node: (node.op_type, reasons[node]))
    return sorted(((reason, nodes) for (_, reason), nodes in groups.items()), key=lambda each: -len(each[1]))


def _grouped_lines(reasons: Mapping[Node, str]) -> Iterator[str]:
    groups = _groups(reasons)
    for reason, (first, *others) in groups[:_MOST_LINES]:
        more = f" and {len(others):,} more" if others else ""
        yield f"{first.op_type} `{first.label}`{more}: {reason}"
    if rest := sum(len(nodes) for _, nodes in groups[_MOST_LINES:]):
        yield f"and {rest:,} more, which the JSON lists"


def cpu_lines(deployment: Deployment, heading: str) -> Iterator[str]:
    if deployment.on_cpu:
        yield heading
    yield from (f"  {line}" for line in _grouped_lines(deployment.on_cpu))


def nodes_report(reasons: Mapping[Node, str]) -> list[dict[str, str]]:
    return [{"node": node.label, "op": node.op_type, "reason": why} for node, why in reasons.items()]
