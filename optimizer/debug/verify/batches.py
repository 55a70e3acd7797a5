"""The check of `--batch`: a batch must give what its samples gave one by one before that edit."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optimizer.analysis.samples.edited import SAMPLES, batch_axes, batch_pins
from optimizer.analysis.samples.sampler import Sample
from optimizer.debug.verify.reference import Reference
from optimizer.debug.verify.verdict import Status, Verdict
from optimizer.engine.trace import Snapshot, Step
from optimizer.ir.tensor import Array
from optimizer.phrases import counted
from optimizer.runtimes.float16 import truly_float16
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.randomness import seeded
from optimizer.runtimes.runtime import CannotRun, Feeds, Outputs, Program, program_at


class _OneByOne(OnnxRuntime):
    """Stands in for the edited model. Each sample fills a whole old batch, so no other can bear on it."""

    def __init__(self, edited: Snapshot, step: Step, cancel: threading.Event | None) -> None:
        super().__init__(cancel)
        before, after = edited.trace.at(step.index - 1), edited.interface
        program = program_at("the model with its old batch", before)
        self._program = truly_float16(seeded(program, program.proto))
        self._old, self._axes = step.details["batch"]["old"], batch_axes(edited)
        self._inputs = {new.name: old.name for new, old in zip(after.inputs, before.inputs, strict=True)}
        places = step.details["batch"]["outputs"]
        self._outputs = list(zip(after.output_names, before.interface.output_names, places, strict=True))

    def size(self, feeds: Feeds) -> int:
        return next(feeds[name].shape[axis] for name, axis in self._axes.items())

    def run(self, program: Program, feeds: Feeds) -> Outputs:
        answers = []
        for number in range(self.size(feeds)):
            sample = {name: feeds[name].take([number] * self._old, axis) for name, axis in self._axes.items()}
            renamed = {self._inputs[name]: array for name, array in (feeds | sample).items()}
            answers.append(super().run(self._program, renamed))
        return {
            name: self._joined([answer[old] for answer in answers], place) if place else answers[0][old]
            for name, old, place in self._outputs
        }

    def _joined(self, parts: Sequence[Array], place: dict[str, Any]) -> Array:
        axis = place["axis"]
        if place["added"]:
            return np.stack(parts, axis)
        before, behind = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
        split = (*before, place["outer"], self._old, place["inner"], *behind)
        joined = np.stack([part.reshape(split).take(0, axis + 1) for part in parts], axis + 1)
        return joined.reshape(*before, len(parts) * parts[0].shape[axis] // self._old, *behind)


def with_batch_check(
    verdict: Verdict, reference: Reference, edited: Snapshot, step: Step, cancel: threading.Event | None
) -> Verdict:
    """`verdict` says that the result is the same as the `edited` model, for which `reference` stands."""
    try:
        if reference.options.inputs is None and (pins := batch_pins(edited)):
            options = replace(reference.options, input_shape=pins)
            reference = Reference(reference.runtime, reference.original, edited, options, [])
        with _OneByOne(edited, step, cancel) as runtime:
            own = reference.judge(reference.original, runtime=runtime)
            size = max(runtime.size(sample.feeds) for sample in reference.samples)
    except CannotRun as error:
        return replace(verdict, status=Status.UNKNOWN, outputs=(), reason=f"with the new batch, {error}")
    if own.status is not Status.SAME:
        return replace(own, reason=f"between a batch and its samples one by one, {own.reason}")
    origin = "the original" if step.index == 1 else "the model with its old batch"
    note = f"A batch of {counted(size, 'sample')} gives what each gives on its own in {origin}."
    return replace(verdict, notes=(*verdict.notes, note))


def add_batch(reference: Reference, edited: Snapshot) -> None:
    """Where the user gave only single samples for a dynamic batch, adds a run on several at once."""
    axes, samples = batch_axes(edited), reference.samples
    if reference.options.inputs is None or not batch_pins(edited):
        return
    if all(sample.shapes[name][axis] == 1 for sample in samples for name, axis in axes.items()):
        chosen = ([sample.feeds for sample in samples if sample.shapes == samples[0].shapes] * SAMPLES)[
            :SAMPLES
        ]
        feeds = chosen[0] | {
            name: np.concatenate([each[name] for each in chosen], at) for name, at in axes.items()
        }
        samples.append(Sample(feeds, reference.runtime.run(reference.program, feeds)))
