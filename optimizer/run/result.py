"""A finished run: its models, figures and report."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from optimizer.engine.options import Options
from optimizer.engine.trace import Remark, Snapshot, Step, Trace
from optimizer.export.writer import write_model
from optimizer.files.formats import is_tflite
from optimizer.files.loading import Source, load
from optimizer.files.saving import needs_data_file, save
from optimizer.passes.rank import tensors_above_limit
from optimizer.passes.transposes.blockers import Remaining, remaining_transposes
from optimizer.run.equalities import relied_on
from optimizer.run.pipeline import Run
from optimizer.run.summary import before_and_after, notices, sizes_sentence

if TYPE_CHECKING:
    from optimizer.analysis.costs import Costs
    from optimizer.analysis.forecast import Forecast

REPORT_FORMAT = 1


class Result:
    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace = trace
        self.options = options
        self.steps: list[Step] = trace.steps
        self.remarks: list[Remark] = trace.remarks

    @cached_property
    def model(self) -> onnx.ModelProto:
        return self.model_at(len(self.steps))

    @cached_property
    def remaining(self) -> list[Remaining]:
        return remaining_transposes(self.trace, self.options)

    @cached_property
    def io(self) -> dict[str, tuple[int, ...]]:
        """The inputs and outputs whose layout changed, with new = transpose(old, perm)."""
        return self.trace.io(len(self.steps))

    @cached_property
    def above_max_rank(self) -> list[dict[str, Any]]:
        return tensors_above_limit(self.trace.graph, self.options)

    @cached_property
    def forecast(self) -> Forecast | None:
        """What the target will make of the model, before and after. None without a target."""
        if not self.options.target:
            return None
        from optimizer.analysis.forecast import Forecast

        return Forecast.of(self.trace, self.options.back_end)

    @cached_property
    def costs(self) -> tuple[Costs, Costs]:
        """Before and after."""
        from optimizer.analysis.costs import costs_at

        before, after = (costs_at(self._at(step)) for step in self.trace.ends)
        return before, after

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """What a notebook shows."""
        return {"text/plain": "\n".join([*before_and_after(self), *notices(self)])}

    def model_at(self, k: int) -> onnx.ModelProto:
        """The model after `k` steps; 0 is the model as loaded."""
        return write_model(self.trace.at(k))

    def save(self, path: str | os.PathLike[str], step: int | None = None) -> list[Path]:
        """Write the final model, or the one after `step`. Returns the files written, the model first.

        A name that ends in .tflite gives a TFLite file, for which the model is lowered if it is not yet.
        """
        if is_tflite(path):
            from optimizer.run.tflite import save_tflite

            save_tflite(self._at(step), self.options, Path(path))
            return [Path(path)]
        return save(self._at(step), Path(path)).written

    @cached_property
    def needs_data_file(self) -> bool:
        """Whether saving writes the weights to a second file."""
        return needs_data_file(self._at(None))

    def save_zip(
        self, path: str | os.PathLike[str], name: str = "model.onnx", step: int | None = None
    ) -> None:
        """Write an archive that holds the model as `name`, and its weights as external data."""
        from optimizer.files.bundle import pack

        pack(self._at(step), path, name)

    def _at(self, step: int | None) -> Snapshot:
        return self.trace.at(len(self.steps) if step is None else step)

    def report(self) -> dict[str, Any]:
        totals, (first, last), (before, after) = self.trace.totals(), self.trace.ends, self.costs
        return {
            "format": REPORT_FORMAT,
            "before": totals[first]._asdict() | before.totals,
            "after": totals[last]._asdict() | after.totals,
            **({"target": self.forecast.report()} if self.forecast else {}),
            "steps": [
                {
                    "index": step.index,
                    "ordinal": step.ordinal,
                    "pass": step.pass_name,
                    "rule": step.rule,
                    "summary": step.summary,
                    "matched": [node.label for node in step.matched],
                    "removed": [node.label for node in step.removed],
                    "added": [node.label for node in step.added],
                    "edited": [node.label for node, _ in step.edited],
                }
                for step in self.steps
            ],
            "remaining": [
                {"node": r.node.label, "bytes": r.bytes, "reason": r.reason} for r in self.remaining
            ],
            "remarks": [
                {
                    "pass": remark.pass_name,
                    "rule": remark.rule,
                    "reason": remark.reason,
                    "nodes": [node.label for node in remark.nodes],
                    "after_step": remark.after_step,
                    "notice": remark.notice,
                    "kind": remark.kind.value,
                }
                for remark in self.remarks
            ],
            "costs": {
                "sizes": sizes_sentence(self.trace.graph),
                "before": before.rows(),
                "after": after.rows(),
            },
            "equalities": relied_on(self.trace),
            "above_max_rank": self.above_max_rank,
            "io": {name: list(perm) for name, perm in self.io.items()},
        }


def optimize(source: Source, options: Options, on_step: Callable[[Step], None] | None = None) -> Result:
    return Result(Run(load(source, options), options).finish(on_step), options)
