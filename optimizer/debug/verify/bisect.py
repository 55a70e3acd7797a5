"""Finds the first step after which the outputs differ."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from optimizer.debug.verify.comparison import exported, reference_of
from optimizer.debug.verify.divergence import Divergence, first_divergence
from optimizer.debug.verify.reference import Reference
from optimizer.debug.verify.verdict import EDITED, Status, Verdict
from optimizer.engine.options import Options
from optimizer.engine.trace import Step
from optimizer.run.result import Result
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun


@dataclass(frozen=True)
class Bisection:
    verdict: Verdict  # on the model after the culprit, or on the final one where there is none
    steps: int
    probes: tuple[int, ...] = ()  # the steps whose models were run, in order
    culprit: Step | None = None
    divergence: Divergence | None = None

    @property
    def status(self) -> Status:
        return self.verdict.status

    def lines(self) -> list[str]:
        step = self.culprit
        if step is None:
            if self.status is Status.SAME:
                same = "the same" + f" as those of {EDITED}" * self.verdict.is_edited
                return [f"After all {self.steps} steps the outputs are {same}.", *self.verdict.lines()[1:]]
            if self.probes[-1:] == (0,):
                return [
                    "No step is at fault: the model differs as soon as it is written.",
                    *self.verdict.lines(),
                ]
            return self.verdict.lines()
        return [
            f"Step {step.index} of {self.steps} is the first to change the outputs: "
            f"rule {step.rule}, in the pass {step.pass_name}.",
            f"  {step.summary}",
            *([f"  {self.divergence.sentence()}"] if self.divergence else []),
            f"  {self.verdict.headline}",
            f"  Found by running the models after steps {', '.join(map(str, self.probes))}.",
            f"  Leave it out with --skip-step {step.ordinal}, or all its like with --skip-rule {step.rule}.",
        ]


def bisect(
    result: Result,
    on_probe: Callable[[int], None] | None = None,
    options: Options | None = None,
    cancel: threading.Event | None = None,
) -> Bisection:
    """A binary search, which assumes that a wrong output stays wrong in later steps."""
    try:
        with OnnxRuntime(cancel) as runtime:
            return _search(result, reference_of(result, runtime, options or result.options), on_probe)
    except CannotRun as error:
        return Bisection(Verdict(Status.UNKNOWN, str(error)), len(result.steps))


def _search(result: Result, reference: Reference, on_probe: Callable[[int], None] | None) -> Bisection:
    last = len(result.steps)
    verdicts: dict[int, Verdict] = {}

    def is_broken(step: int) -> bool:
        if on_probe:
            on_probe(step)
        # Use onnxruntime's optimizer only if the final fault needs it: it may mishandle some steps.
        verdicts[step] = _probe(result, reference, step, step == last or verdicts[last].optimized)
        return verdicts[step].status is Status.DIFFERENT

    if not is_broken(last):
        return Bisection(replace(verdicts[last], is_edited=bool(result.trace.edits)), last, (last,))
    good, bad = result.trace.edits or -1, last  # the edited model is the reference
    while bad - good > 1:
        middle = (good + bad + 1) // 2
        good, bad = (good, middle) if is_broken(middle) else (middle, bad)
    if bad == 0:
        return Bisection(verdicts[0], last, tuple(verdicts))
    step = result.steps[bad - 1]
    divergence = first_divergence(result, reference, step, verdicts[bad].optimized)
    return Bisection(verdicts[bad], last, tuple(verdicts), step, divergence)


def _probe(result: Result, reference: Reference, step: int, also_optimized: bool) -> Verdict:
    try:
        with exported(result, step) as program:
            return reference.judge(program, also_optimized)
    except CannotRun as error:
        # The original ran, so a step that stops the model from running has broken it.
        return Verdict(Status.DIFFERENT, str(error))
