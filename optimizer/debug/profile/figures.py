"""Measured times, and whether their differences are significant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from optimizer.analysis.costs import Costs, Shapes, costs_at
from optimizer.ir.graph import Node
from optimizer.phrases import duration
from optimizer.run.result import Result
from optimizer.run.summary import cost_lines

LEAST_CHANGE = 1.05  # of the time; sessions of one model differ by less
_DEVIATIONS = 3  # from a tie, in standard deviations
_MOST_OPERATORS = 8


class Spread(NamedTuple):
    low: float  # the first quartile
    median: float
    high: float

    @staticmethod
    def of(samples: ArrayLike) -> Spread:
        return Spread(*map(float, np.percentile(np.asarray(samples, float), [25, 50, 75])))

    def report(self) -> dict[str, Any]:
        return {"seconds": self.median, "spread": [self.low, self.high]}

    def __str__(self) -> str:
        return f"{duration(self.median)} ± {(self.high - self.low) / 2 / self.median:.0%}"


class NodeTime(NamedTuple):
    node: Node | None  # None for a node that onnxruntime added
    name: str
    op: str  # as onnxruntime runs it
    seconds: Spread

    def report(self) -> dict[str, Any]:
        return {"node": self.node.label if self.node else self.name, "op": self.op, **self.seconds.report()}


@dataclass(frozen=True)
class Timing:
    seconds: Spread  # of a whole run, without the profiler
    nodes: list[NodeTime]

    @property
    def by_operator(self) -> dict[str, float]:
        """Shares of the nodes' time."""
        sums: defaultdict[str, float] = defaultdict(float)
        for each in self.nodes:
            sums[each.op] += each.seconds.median
        total = sum(sums.values()) or 1
        return {op: seconds / total for op, seconds in sums.items()}

    @property
    def transpose_share(self) -> float:
        return self.by_operator.get("Transpose", 0.0)

    def report(self, costs: Costs | None = None) -> dict[str, Any]:
        rows = [
            each.report() | (costs.nodes[each.node]._asdict() if costs and each.node else {})
            for each in self.nodes
        ]
        totals = costs.totals if costs else {}
        return self.seconds.report() | totals | {"transpose_share": self.transpose_share, "nodes": rows}


@dataclass(frozen=True)
class Comparison:
    before: Timing
    after: Timing
    ratios: Sequence[Sequence[float]]  # after over before: for each pair of sessions, of each round

    @property
    def verdict(self) -> str:
        """A change counts only if every pair of sessions shows it, and the rounds pass a sign test."""
        medians, signs = [np.median(each) for each in self.ratios], np.sign(np.concatenate(self.ratios) - 1)
        if abs(signs.sum()) < _DEVIATIONS * np.sqrt(signs.size):
            return "within noise"
        if max(medians) < 1 / LEAST_CHANGE:
            return "faster"
        return "slower" if min(medians) > LEAST_CHANGE else "within noise"

    @property
    def sentence(self) -> str:
        shares = f"{self.before.transpose_share:.1%} of the time before, and {self.after.transpose_share:.1%}"
        ratio = np.median(np.concatenate(self.ratios))
        change = f"The result is {self.verdict}: it takes {ratio:.2f} of the time."
        if self.verdict == "within noise":
            change = "The difference in time is within noise."
        return f"{change} Transposes take {shares} after."


@dataclass(frozen=True)
class Profile:
    result: Result
    inputs: str
    shapes: Shapes
    as_written: Comparison
    optimized: Comparison  # with onnxruntime's optimizer on
    in_litert: bool = False  # the result ran there as a TFLite file, without XNNPACK and with it

    status = 0

    @cached_property
    def costs(self) -> tuple[Costs, Costs]:
        """Before and after, at the sizes that were timed."""
        trace = self.result.trace
        before, after = (costs_at(trace.at(step), self.shapes) for step in trace.ends)
        return before, after

    @property
    def modes(self) -> dict[str, Comparison]:
        if self.in_litert:
            return {
                "onnxruntime as written, then LiteRT without XNNPACK": self.as_written,
                "onnxruntime with its optimizer, then LiteRT with XNNPACK": self.optimized,
            }
        return {"As written": self.as_written, "With onnxruntime's optimizer on": self.optimized}

    @property
    def method(self) -> str:
        return (
            f"Counted and timed at {self.inputs}. "
            "A time is the median on one thread of this CPU, ± half the interquartile range."
            + " In LiteRT each operator is timed on its own, so their times need not add up."
            * self.in_litert
        )

    def report(self) -> dict[str, Any]:
        written, optimized, (first, last) = self.as_written, self.optimized, self.costs
        return {
            "before": written.before.report(first) | {"optimized": optimized.before.report()},
            "after": written.after.report(last) | {"optimized": optimized.after.report()},
            "inputs": self.inputs,
            "runtimes": {"before": "onnxruntime", "after": "LiteRT" if self.in_litert else "onnxruntime"},
            "verdict": {"as_written": written.verdict, "optimized": optimized.verdict},
        }

    def lines(self) -> Iterator[str]:
        yield from cost_lines(self.costs)
        for title, each in self.modes.items():
            yield from (
                "",
                f"{title}:",
                f"  {'one run':20}{each.before.seconds!s:>16}{each.after.seconds!s:>16}",
            )
            before, after = each.before.by_operator, each.after.by_operator
            weightiest = sorted(before | after, key=lambda op: -max(before.get(op, 0), after.get(op, 0)))
            for op in weightiest[:_MOST_OPERATORS]:
                yield f"  {op:20}{before.get(op, 0):>16.1%}{after.get(op, 0):>16.1%}"
            yield f"  {each.sentence}"
        yield from ("", self.method)
