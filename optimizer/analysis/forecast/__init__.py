"""Predicts how a target compiles a model, without vendor software. Assumes that input sizes get fixed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from optimizer.analysis.forecast.deployment import Deployment, cpu_lines, figure_lines, nodes_report
from optimizer.analysis.forecast.following import Forecaster
from optimizer.analysis.forecast.platform import Platform
from optimizer.engine.trace import Snapshot, Trace
from optimizer.shapes.inputs import open_inputs
from optimizer.targets.target import Target


def forecast_at(snapshot: Snapshot, target: Target) -> Deployment:
    return Forecaster(snapshot, target).deployment()


@dataclass(frozen=True)
class Forecast:
    """The predictions for the model before and after a run."""

    target: Target
    before: Deployment
    after: Deployment
    open_inputs: tuple[str, ...]  # whose sizes the target needs fixed
    platform: Platform

    @staticmethod
    def of(trace: Trace, target: Target) -> Forecast:
        before, after = (forecast_at(trace.at(step), target) for step in trace.ends)
        unsized = tuple(open_inputs(trace.graph) if target.fixed_sizes else ())
        return Forecast(target, before, after, unsized, Platform.of(trace.at(0), target))

    @property
    def subject(self) -> str:
        return self.platform.named(self.target)

    def lines(self) -> Iterator[str]:
        condition = ", once --input-shape fixes the sizes" * bool(self.open_inputs)
        yield f"Forecast for {self.subject}{condition}:"
        fallback = self.target.fallback
        yield from figure_lines(self.before.figures._asdict(), self.after.figures._asdict(), fallback)
        yield from cpu_lines(self.after, f"Left {fallback}:")
        for name, side in (("original", self.before), ("result", self.after)):
            if side.verdict:
                yield f"The {name} {side.verdict}:"
                yield from (f"  {cause}" for cause in side.causes())
        yield from filter(None, [self.platform.advice])

    def report(self) -> dict[str, Any]:
        return {
            "name": self.target.name,
            **self.platform.report(),
            "before": self.before.figures._asdict(),
            "after": self.after.figures._asdict(),
            "cpu_nodes": nodes_report(self.after.on_cpu),
            "fails": {"before": _failure(self.before), "after": _failure(self.after)},
            "failing_nodes": nodes_report(self.after.failing),
            "open_inputs": list(self.open_inputs),
        }


def _failure(side: Deployment) -> str | None:
    return side.verdict and f"{side.verdict}: {'; '.join(side.causes())}"
