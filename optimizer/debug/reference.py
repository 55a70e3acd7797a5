"""What the original model answers, against which any number of other models are judged."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from optimizer.debug import interface
from optimizer.debug.closeness import Distance, distance
from optimizer.debug.feeds import nudged
from optimizer.debug.interface import Io
from optimizer.debug.precision import FLOAT32, output_precisions
from optimizer.debug.randomness import seeded
from optimizer.debug.runtime import Outputs, Program, Rejected, Runtime
from optimizer.debug.samples import Sample, Sampler
from optimizer.debug.verdict import OutputCheck, Status, Verdict, figure
from optimizer.options import Options
from optimizer.trace import Snapshot

_NOISE_MARGIN = 4  # an error within so many times the original's own noise may be rounding
_WIDEST = 50  # how many times its usual width a tolerance may grow unasked


class Reference:
    """Raises `CannotRun` where the original cannot be run."""

    def __init__(
        self,
        runtime: Runtime,
        original: Program,
        model: Snapshot,
        options: Options,
        overridable: Sequence[str],
    ) -> None:
        self.runtime = runtime
        self.options = options
        self.original = original
        self.program = seeded(original, original.proto)
        self.precisions = output_precisions(model)
        sampler = Sampler(runtime, self.program, model, options.input_shape)
        self.samples = sampler.drawn(overridable) if options.inputs is None else sampler.given(options.inputs)
        self.notes = sampler.notes
        if self.program is not original:
            self.notes.append("Random operators got the same seeds in both models.")
        # Seeded generators moved on with every size that was tried.
        if any(precision.is_random for precision in self.precisions.values()):
            runtime.load(self.program)
            self.samples = [Sample(s.feeds, runtime.run(self.program, s.feeds)) for s in self.samples]

    def run(self, program: Program, io: Io) -> list[Outputs]:
        """The outputs for each sample, in the original's layout. Raises `Rejected`."""
        program = seeded(program, self.original.proto)
        undo = {name: np.argsort(perm).tolist() for name, perm in io.items()}
        answers = []
        for number, sample in enumerate(self.samples, 1):
            try:
                answers.append(_transposed(self.runtime.run(program, _transposed(sample.feeds, io)), undo))
            except Rejected as error:
                raise Rejected(f"{program.title} fails in run {number}: {error}") from error
        return answers

    def judge(self, program: Program, io: Io) -> Verdict:
        """Raises `CannotRun` where the runtime cannot load the model, crashes or hangs."""
        runs = tuple(sample.describe() for sample in self.samples)
        try:
            answers = self.run(program, io)
        except Rejected as error:
            return Verdict(Status.DIFFERENT, str(error), runs=runs)
        checks = tuple(self._check(name, answers) for name in self.precisions)
        for status in (Status.DIFFERENT, Status.UNKNOWN):
            if failed := [check for check in checks if check.status is status]:
                return Verdict(status, self._reason(failed), checks, runs, tuple(self.notes))
        if not any(sample.blank_outputs < len(checks) for sample in self.samples):
            reason = "no output holds a finite number; give other --inputs"
            return Verdict(Status.UNKNOWN, reason, checks, runs, tuple(self.notes))
        return Verdict(Status.SAME, "", checks, runs, tuple(self.notes))

    def _distances(self, name: str, answers: list[Outputs]) -> list[Distance]:
        is_quantized = self.precisions[name].is_quantized
        pairs = zip(self.samples, answers, strict=True)
        return [distance(sample.outputs[name], answer[name], is_quantized) for sample, answer in pairs]

    def _check(self, name: str, answers: list[Outputs]) -> OutputCheck:
        precision = self.precisions[name]
        distances = self._distances(name, answers)
        worst = max(distances, key=lambda each: each.error)
        usual = 0.0 if worst.is_count else precision.tolerance or FLOAT32
        tolerance = usual if self.options.tolerance is None else self.options.tolerance

        def check(status: Status, note: str = "", allowed: float = tolerance) -> OutputCheck:
            return OutputCheck(name, status, worst.error, allowed, note)

        if worst.mismatch:
            return check(Status.DIFFERENT, worst.mismatch)
        if not any(each.evidence for each in distances):
            # The user's inputs may well leave one output empty, and so may the model's declaration.
            is_meant = self.options.inputs is not None or 0 in (self._declared[name].dims or ())
            note = "it is empty or holds no finite number, so its values were not compared"
            return check(Status.SAME, note) if is_meant else check(Status.UNKNOWN, f"{note}; give --inputs")
        if worst.error <= tolerance:
            is_dull = self._ignores_inputs(name, tolerance)
            return check(
                Status.SAME, "it hardly depends on the inputs, which weakens this" if is_dull else ""
            )
        if precision.is_random:
            return check(
                Status.UNKNOWN, "it depends on random numbers, which the two may draw in another order"
            )
        if self.options.tolerance is None and worst.error <= (allowed := _NOISE_MARGIN * self._noise(name)):
            note = f"the original itself moves by {figure(self._noise(name))} when its inputs are rounded"
            if worst.error <= _WIDEST * FLOAT32 and not worst.is_count:
                return check(Status.SAME, note, min(allowed, _WIDEST * FLOAT32))
            return check(Status.UNKNOWN, f"{note}; give --tolerance {_above(worst.error)} or real --inputs")
        return check(Status.DIFFERENT, f"{worst.error:.2%} of its elements differ" if worst.is_count else "")

    def _ignores_inputs(self, name: str, tolerance: float) -> bool:
        """Whether the answers to different inputs would pass for each other, as with untrained weights."""
        outputs = [sample.outputs[name] for sample in self.samples[:2]]
        if len(outputs) < 2 or not all(isinstance(each, np.ndarray) and each.ndim > 1 for each in outputs):
            return False
        apart = distance(outputs[0][:1], outputs[1][:1], self.precisions[name].is_quantized)
        return apart.error <= tolerance and not apart.is_count

    @cached_property
    def _declared(self) -> dict[str, interface.Port]:
        return interface.outputs(self.original.proto)

    @cached_property
    def _nudged_answers(self) -> list[Outputs]:
        self.runtime.load(self.program)
        try:
            return [self.runtime.run(self.program, nudged(sample.feeds)) for sample in self.samples]
        except Rejected:
            return [sample.outputs for sample in self.samples]

    def _noise(self, name: str) -> float:
        """How far the original's output moves when its inputs change in their last bit."""
        errors = [each.error for each in self._distances(name, self._nudged_answers)]
        return max(filter(math.isfinite, errors), default=0.0)

    def _reason(self, failed: list[OutputCheck]) -> str:
        worst = max(failed, key=lambda check: check.error)
        subject = f"`{worst.name}`" + (f" (and {len(failed) - 1} more)" if len(failed) > 1 else "")
        if worst.note:
            return f"for {subject}, {worst.note}"
        reason = f"{subject} is off by {figure(worst.error)} of its range, above {figure(worst.tolerance)}"
        if worst.error <= 10 * worst.tolerance:
            reason += f"; if that much rounding is acceptable, give --tolerance {_above(worst.error)}"
        return reason


def _above(error: float) -> str:
    return figure(float(f"{2 * error:.0e}"))


def _transposed(arrays: Mapping[str, Any], perms: Io) -> dict[str, Any]:
    """A tensor of another rank stays as it is, and so shows as a difference."""
    return {
        name: array.transpose(perms[name]).copy()
        if name in perms and np.ndim(array) == len(perms[name])
        else array
        for name, array in arrays.items()
    }
