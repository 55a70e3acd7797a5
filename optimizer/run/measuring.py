"""Runs models for `--precision float16`: the ranges of their tensors, and what a conversion loses."""

from __future__ import annotations

import math
import tempfile
import threading
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from optimizer.analysis.closeness import FLOAT16_TOLERANCE, MASK_FILL, distance
from optimizer.analysis.samples.sampler import feeds_for
from optimizer.analysis.values.survey import survey
from optimizer.engine.options import Options
from optimizer.engine.rewriter import Stop
from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError, Refusal
from optimizer.export.writer import write_model
from optimizer.files.saving import DataWriter
from optimizer.ir.functions import nodes_in
from optimizer.ir.graph import Value
from optimizer.passes.precision.probe import Loss
from optimizer.runtimes.float16 import truly_float16
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.randomness import is_random, seeded
from optimizer.runtimes.runtime import CannotRun, Feeds, Outputs, Program
from optimizer.shapes.intervals import Interval

_MARGIN = 2  # for inputs that were not seen


class _Way(Enum):
    """The check runs a model in these ways. onnxruntime has faults of its own with mixed types."""

    TRUE_FLOAT16 = auto()
    AS_IT_IS = auto()
    OPTIMIZED = auto()


class _Case(NamedTuple):
    way: _Way
    sample: int


class Measuring(ExitStack):
    """The `Probe` of one run. All the models that it tries share one child process and one weights file."""

    def __init__(self, options: Options, cancel: threading.Event) -> None:
        super().__init__()
        self._options, self._cancel = options, cancel
        self._runtime = OnnxRuntime(cancel)
        self._samples: list[Feeds] = []
        self._expected: dict[_Way, list[Outputs]] = {}

    def ranges(self, model: Snapshot) -> dict[Value, Interval]:
        try:
            with self._guarded():
                self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="passlens-")))
                self._file = self.enter_context((self._folder / "weights").open("wb"))
                self._weights = DataWriter(self._file)
                self.callback(self._runtime.close)
                self._samples = feeds_for(model.trace.at(model.trace.edits), self._options, self._cancel)
                self._reference = self._written(model)
                numbers = range(len(self._samples))
                self._expected[_Way.TRUE_FLOAT16] = list(
                    self._run(self._reference, _Way.TRUE_FLOAT16, numbers)
                )
                rows = survey(
                    model, self._samples, self._cancel, histograms=False, running=self._runtime
                ).rows
        except CannotRun as error:
            raise Refusal(f"the model must run to show what float16 can hold, and {error}") from error
        ends = ((row.value, row.statistics.min, row.statistics.max) for row in rows)
        return {
            value: Interval(low, high)
            for value, low, high in ends
            if value and low is not None and high is not None
        }

    def loss(self, model: Snapshot, case: Hashable = None) -> Loss:
        with self._guarded():
            program = self._written(model)
            if isinstance(case, _Case):
                return self._loss(program, case.way, range(case.sample, case.sample + 1))
            true = self._loss(program, _Way.TRUE_FLOAT16, range(len(self._samples)))
            for way in (_Way.AS_IT_IS, _Way.OPTIMIZED) if true.excess <= 1 else ():
                if (other := self._loss(program, way, range(len(self._expected_in(way))))).excess > 1:
                    return other
            return true

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot write a temporary file: {error.strerror}; make room, or set TMPDIR"
            ) from None
        finally:
            if self._cancel.is_set():
                raise Stop

    def _written(self, model: Snapshot) -> Program:
        proto = write_model(model, self._weights.store)
        self._weights.locate("weights")
        self._file.flush()
        return Program("the model", proto, self._folder, model.io())

    def _expected_in(self, way: _Way) -> list[Outputs]:
        """Empty if the model fails in that way before its conversion too."""
        if way not in self._expected:
            try:
                self._expected[way] = list(self._run(self._reference, way, range(len(self._samples))))
            except CannotRun:
                self._expected[way] = []
        return self._expected[way]

    def _run(self, program: Program, way: _Way, samples: range) -> Iterator[Outputs]:
        proto = program.proto
        draws = any(map(is_random, nodes_in(proto.graph.node, *(each.node for each in proto.functions))))
        program = replace(seeded(program, self._reference.proto), optimized=way is _Way.OPTIMIZED)
        program = truly_float16(program) if way is _Way.TRUE_FLOAT16 else program
        for sample in samples:
            if draws:  # so that a sample gets the same numbers alone as among the others
                self._runtime.load(program)
            yield self._runtime.run(program, self._samples[sample])

    def _loss(self, program: Program, way: _Way, samples: range) -> Loss:
        worst, noisiest, answers = Loss(0, math.inf), 0.0, self._run(program, way, samples)
        for sample in samples:
            try:
                answer = next(answers)
            except CannotRun:
                return Loss(math.inf, -math.inf, _Case(way, sample))
            for name, expected in self._expected[way][sample].items():
                noisiest = max(noisiest, noise := _relative_noise(expected, answer[name]))
                if (excess := self._excess(expected, answer[name], noise)) > worst.excess:
                    worst = Loss(excess, 0, _Case(way, sample))
        return worst._replace(sqnr=-20 * math.log10(noisiest) if noisiest else math.inf)

    def _excess(self, expected: Any, actual: Any, noise: float) -> float:
        """The largest error counts as in the check. The noise counts too, since an outlier can hide it."""
        apart, given = distance(expected, actual), self._options.tolerance
        if apart.mismatch:
            return math.inf
        if given == 0 or (apart.is_count and given is None):
            return _MARGIN * max(1, apart.error * apart.evidence) if apart.error else 0
        return max(_MARGIN * apart.error, noise) / (given or FLOAT16_TOLERANCE)


def _relative_noise(expected: Any, actual: Any) -> float:
    """The norm of the error over that of the signal, without the places that a mask fills."""
    if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f" or expected.shape != actual.shape:
        return 0
    is_signal = np.isfinite(expected) & np.isfinite(actual) & (expected > -MASK_FILL)
    signal = expected[is_signal].astype(np.float64)
    return float(np.linalg.norm(signal - actual[is_signal]) / (np.linalg.norm(signal) or 1))
