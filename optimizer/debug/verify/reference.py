"""The outputs of the original model, against which other models are compared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from optimizer.analysis.closeness import Distance, distance
from optimizer.analysis.samples.feeds import nudged
from optimizer.analysis.samples.ports import Port, outputs
from optimizer.analysis.samples.sampler import Sample, Sampler
from optimizer.debug.verify import interface, ties
from optimizer.debug.verify.precision import FLOAT16, FLOAT32, Precision, grid_steps, output_precisions
from optimizer.debug.verify.verdict import OutputCheck, Status, Verdict, figure
from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot
from optimizer.runtimes.float16 import truly_float16, uses_float16
from optimizer.runtimes.randomness import seeded
from optimizer.runtimes.runtime import CannotRun, Feeds, Outputs, Program, Rejected, Runtime

_NOISE_MARGIN = 4  # an error within so many times the original's own noise may be rounding
_WIDEST = 50  # how many times its usual width a tolerance may grow unasked
_WIDEST_FLOAT16 = 5 * FLOAT16
_WIDEST_QUANTIZED = 0.2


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
        repeatable = seeded(original, original.proto)
        self.program = truly_float16(repeatable)
        self._is_float16 = self.program is not repeatable
        self.precisions = output_precisions(model)
        self.grid_steps = grid_steps(model)
        sampler = Sampler(runtime, self.program, model, options.input_shape)
        self.samples = sampler.drawn(overridable) if options.inputs is None else sampler.given(options.inputs)
        self.notes = sampler.notes
        self.ties_may_differ = False  # the other model runs in integer kernels
        if repeatable is not original:
            self.notes.append("Random operators got the same seeds in both models.")
        # The search for sizes advanced the random generators, so reload and run again.
        if any(precision.is_random for precision in self.precisions.values()):
            runtime.load(self.program)
            self.samples = [Sample(s.feeds, runtime.run(self.program, s.feeds)) for s in self.samples]

    @property
    def usual_shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of the second run, which prefers a batch of 1."""
        return self.samples[:2][-1].shapes

    def allow(self, precision: Precision) -> None:
        """Widens the tolerance of every output to that of this arithmetic."""
        self.precisions = {name: own | precision for name, own in self.precisions.items()}

    def run(self, program: Program, runtime: Runtime | None = None) -> list[Outputs]:
        """The outputs for each sample, in the original's layout. Raises `Rejected`."""
        program = seeded(program, self.original.proto)
        if runtime is None and not program.optimized:
            program = truly_float16(program)
        answers = []
        for number, sample in enumerate(self.samples, 1):
            try:
                answers.append(self._answer(runtime or self.runtime, program, sample.feeds))
            except Rejected as error:
                raise Rejected(f"{program.title} fails in run {number}: {error}") from error
        return answers

    def judge(self, program: Program, also_optimized: bool = True, runtime: Runtime | None = None) -> Verdict:
        """Raises `CannotRun` where the runtime, with its optimizer off, cannot load it, crashes or hangs.

        With a `runtime`, that one runs the program, and only as it is.
        """
        if reason := self._clash(program):
            return Verdict(Status.DIFFERENT, reason)
        runs = tuple(sample.describe() for sample in self.samples)
        try:
            answers = self.run(program, runtime)
        except Rejected as error:
            return Verdict(Status.DIFFERENT, str(error), runs=runs)
        if not self.precisions:
            return Verdict(Status.UNKNOWN, "the model has no outputs to compare", runs=runs)
        checks = tuple(self._check(name, answers) for name in self.precisions)
        notes = list(self.notes)
        if self._is_float16 or (runtime is None and uses_float16(program.proto)):
            notes.append("float16 was rounded after each node, as a GPU or an NPU does.")
        verdict = self._concluded(Verdict(Status.SAME, "", checks, runs, tuple(notes)))
        if verdict.status is Status.DIFFERENT or not also_optimized or runtime:
            return verdict
        return self._judge_optimized(replace(program, optimized=True), verdict)

    def _clash(self, program: Program) -> str | None:
        return interface.clash(self.original.proto, program.proto, program.io)

    def _answer(self, runtime: Runtime, program: Program, feeds: Feeds) -> Outputs:
        return runtime.run(program, feeds)

    def _distance(self, expected: Any, actual: Any, is_quantized: bool) -> Distance:
        return distance(expected, actual, is_quantized)

    def _concluded(self, verdict: Verdict) -> Verdict:
        for status in (Status.DIFFERENT, Status.UNKNOWN):
            if failed := [check for check in verdict.outputs if check.status is status]:
                return replace(verdict, status=status, reason=self._reason(failed))
        return verdict

    def _judge_optimized(self, program: Program, plain: Verdict) -> Verdict:
        """Compares again with onnxruntime's optimizer on. That has bugs too, so the original must pass."""

        def noted(note: str) -> Verdict:
            return replace(plain, notes=(*plain.notes, note))

        try:
            answers = self.run(program)
        except CannotRun as error:
            if any(self._drift(check.name) <= check.tolerance for check in plain.outputs):
                return Verdict(Status.DIFFERENT, str(error), runs=plain.runs, optimized=True)
            return noted(f"With onnxruntime's optimizer on, the original is wrong or fails too; {error}.")
        checks, excused = [], []
        for check in plain.outputs:
            worst = self._worst(check.name, answers)
            if worst.error > check.tolerance and self._is_to_blame(check, worst, answers):
                check = replace(check, status=Status.DIFFERENT, error=worst.error, note=worst.note)
            elif worst.error > check.tolerance:
                excused.append(f"`{check.name}`")
            checks.append(check)
        if any(check.status is Status.DIFFERENT for check in checks):
            notes = (*plain.notes, f"That optimizer changes {program.title}, and not {self.original.title}.")
            return self._concluded(replace(plain, outputs=tuple(checks), notes=notes, optimized=True))
        if excused:
            names = excused[0] + (f" (and {len(excused) - 1} more)" if excused[1:] else "")
            return noted(
                f"With onnxruntime's optimizer on, {names} could not be judged: "
                "there the original moves too, or rounding may explain the difference."
            )
        return noted("Run with onnxruntime's optimizer off and on.")

    def _is_to_blame(self, check: OutputCheck, worst: Distance, answers: list[Outputs]) -> bool:
        """Whether an error with the optimizer on exceeds both the original's own error and rounding."""
        name, precision = check.name, self.precisions[check.name]
        if precision.is_random or self._drift(name) > check.tolerance:
            return False
        if worst.mismatch:
            return True
        # Integer kernels round another way, which moves a level by one and so may flip an index.
        if precision.is_quantized and (worst.is_count or self._is_one_level_off(name, answers)):
            return False
        return worst.error > _NOISE_MARGIN * max(self._drift(name), self._noise(name))

    def _is_one_level_off(self, name: str, answers: list[Outputs]) -> bool:
        pairs = zip(self.samples, answers, strict=True)
        gaps = (np.subtract(sample.outputs[name], answer[name], dtype=float) for sample, answer in pairs)
        step = self.grid_steps.get(name)
        return step is not None and all((abs(gap) <= 1.5 * step).all() for gap in gaps)

    @cached_property
    def _optimized_answers(self) -> list[Outputs] | None:
        try:
            return self.run(replace(self.original, optimized=True))
        except CannotRun:
            return None

    def _drift(self, name: str) -> float:
        """How far onnxruntime's optimizer moves an output of the original."""
        answers = self._optimized_answers
        return math.inf if answers is None else self._worst(name, answers).error

    def _worst(self, name: str, answers: list[Outputs]) -> Distance:
        return max(self._distances(name, answers), key=lambda each: each.error)

    def _distances(self, name: str, answers: list[Outputs]) -> list[Distance]:
        is_quantized = self.precisions[name].is_quantized
        pairs = zip(self.samples, answers, strict=True)
        return [self._distance(sample.outputs[name], answer[name], is_quantized) for sample, answer in pairs]

    def _check(self, name: str, answers: list[Outputs]) -> OutputCheck:
        precision = self.precisions[name]
        distances = self._distances(name, answers)
        worst = max(distances, key=lambda each: each.error)
        usual = 0.0 if worst.is_count else precision.tolerance or FLOAT32
        tolerance = usual if self.options.tolerance is None else self.options.tolerance

        def check(status: Status, note: str = "", allowed: float = tolerance) -> OutputCheck:
            return OutputCheck(name, status, worst.error, allowed, note)

        if worst.error > tolerance and (closer := self._from_unrounded(name, answers)) <= tolerance:
            note = "against the original without its float16 rounding, to which it is closer"
            return OutputCheck(name, Status.SAME, closer, tolerance, note)
        if worst.mismatch:
            return check(Status.DIFFERENT, worst.mismatch)
        if not any(each.evidence for each in distances):
            outputs = [sample.outputs[name] for sample in self.samples]
            is_empty = all(each.size == 0 if isinstance(each, np.ndarray) else not each for each in outputs)
            if is_empty and 0 in (self._declared[name].dims or ()):
                return check(Status.SAME, "it is declared empty, so its shape and type are all there is")
            state = "is empty" if is_empty else "holds no finite number"
            advice = "--inputs" if self.options.inputs is None else "other --inputs"
            note = f"it {state}, so its values were not compared; give {advice}"
            return OutputCheck(name, Status.UNKNOWN, math.nan, tolerance, note)
        if worst.error <= tolerance:
            is_dull = self._ignores_inputs(name, tolerance)
            return check(
                Status.SAME, "it hardly depends on the inputs, which weakens this" if is_dull else ""
            )
        if precision.is_random:
            return check(
                Status.UNKNOWN, "it depends on random numbers, which the two may draw in another order"
            )
        if self.options.tolerance is None and not worst.is_count:
            own = self._from_unrounded(name, [sample.outputs for sample in self.samples])
            if worst.error <= (allowed := min(2 * own, _WIDEST_FLOAT16)) and own <= _WIDEST_FLOAT16:
                return check(Status.SAME, f"float16 itself moves the original by {figure(own)}", allowed)
        if self.options.tolerance is None and self.ties_may_differ and precision.is_quantized:
            moved = max((self._worst(name, each).error for each in self._answers_with_other_ties), default=0)
            if worst.error <= (allowed := min(2 * moved, _WIDEST_QUANTIZED)):
                note = f"the original itself moves by {figure(moved)} when ties round the other way"
                return check(Status.SAME, note, allowed)
            if self._is_one_level_off(name, answers):
                note = "it is one level of its quantizer off at most"
                if worst.error <= _WIDEST_QUANTIZED:
                    return check(Status.SAME, note, _WIDEST_QUANTIZED)
                return check(Status.UNKNOWN, f"{note}, but reaches only a few levels; give real --inputs")
        if self.options.tolerance is None and worst.error <= (allowed := _NOISE_MARGIN * self._noise(name)):
            note = f"the original itself moves by {figure(self._noise(name))} when its inputs are rounded"
            if worst.error <= _WIDEST * FLOAT32 and not worst.is_count:
                return check(Status.SAME, note, min(allowed, _WIDEST * FLOAT32))
            return check(Status.UNKNOWN, f"{note}; give --tolerance {_above(worst.error)} or real --inputs")
        return check(Status.DIFFERENT, worst.note)

    def _ignores_inputs(self, name: str, tolerance: float) -> bool:
        """Whether different inputs give outputs within the tolerance, as with untrained weights."""
        outputs = [sample.outputs[name] for sample in self.samples[:2]]
        if len(outputs) < 2 or not all(isinstance(each, np.ndarray) and each.ndim > 1 for each in outputs):
            return False
        apart = distance(outputs[0][:1], outputs[1][:1], self.precisions[name].is_quantized)
        return apart.error <= tolerance and not apart.is_count

    @cached_property
    def _declared(self) -> dict[str, Port]:
        return outputs(self.original.proto)

    @cached_property
    def _nudged_answers(self) -> list[Outputs]:
        self.runtime.load(self.program)
        try:
            return [self.runtime.run(self.program, nudged(sample.feeds)) for sample in self.samples]
        except Rejected:
            return [sample.outputs for sample in self.samples]

    @cached_property
    def _answers_with_other_ties(self) -> list[list[Outputs]]:
        try:
            return [self.run(ties.with_other_ties(self.original, factor)) for factor in ties.FACTORS]
        except CannotRun:
            return []

    @cached_property
    def _unrounded_answers(self) -> list[Outputs] | None:
        """Those of a float16 original where onnxruntime keeps float32 between its nodes."""
        if not self._is_float16:
            return None
        program = seeded(self.original, self.original.proto)
        try:
            return [self.runtime.run(program, sample.feeds) for sample in self.samples]
        except Rejected:
            return None

    def _from_unrounded(self, name: str, answers: list[Outputs]) -> float:
        """A rewrite that spares a rounding, or an overflow, moves the outputs towards these."""
        if self._unrounded_answers is None:
            return math.inf
        pairs = zip(self._unrounded_answers, answers, strict=True)
        found = [self._distance(a[name], b[name], self.precisions[name].is_quantized) for a, b in pairs]
        return max(each.error for each in found) if any(each.evidence for each in found) else math.inf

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
