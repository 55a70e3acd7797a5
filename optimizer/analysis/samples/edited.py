"""Inputs for a model whose interface was edited by hand."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from optimizer.analysis.samples.feeds import FromFile, read_npz
from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot, Step
from optimizer.shapes.inputs import Pins, checked_pins
from optimizer.shapes.spellings import DYNAMIC

SAMPLES = 3  # of a dynamic batch, to see that it works


class EditedSample(FromFile):
    """One that has the new names already, which after a swap the names themselves do not show."""


def batch_step(model: Snapshot) -> Step | None:
    """The edit up to this step that changed the batch."""
    edits = model.trace.steps[: min(model.position, model.trace.edits)]
    return next((step for step in edits if "batch" in step.details), None)


def batch_axes(model: Snapshot) -> dict[str, int]:
    """The axis of each input that holds a changed batch."""
    axes = step.details["batch"]["inputs"] if (step := batch_step(model)) else ()
    return {v.name: axis for v, axis in zip(model.interface.inputs, axes, strict=False) if axis is not None}


def batch_pins(model: Snapshot) -> dict[str, tuple[int, ...]]:
    """Several samples for a batch that was made dynamic. A search for sizes might settle for one."""
    axes = batch_axes(model)
    return {
        value.name: tuple(SAMPLES if axis == axes[value.name] else DYNAMIC for axis in range(len(shape)))
        for value in model.interface.inputs
        if value.name in axes and (shape := value.shape) and not isinstance(shape[axes[value.name]], int)
    }


def pins_of(model: Snapshot, options: Options) -> Pins:
    """An edited model is written with its pinned sizes, and so needs none."""
    return {} if model.position else checked_pins(model.graph, options.input_shape)


def sample_for(model: Snapshot, source: Any) -> FromFile:
    """A sample for the model as loaded gets the new names, and is repeated or cut to the new batch."""
    if isinstance(source, EditedSample):
        return source
    arrays = source if isinstance(source, Mapping) else read_npz(source)
    file = getattr(arrays, "file", "")
    renamed, loaded = model.trace.renamed(model.position), {value.name for value in model.trace.first_inputs}
    if loaded.issuperset(arrays):
        arrays = {renamed.get(name, name): array for name, array in arrays.items()}
    fitted, step = (EditedSample if model.position else FromFile)(arrays), batch_step(model)
    fitted.file = file
    shapes = {value.name: value.shape or () for value in model.interface.inputs}
    for name, axis in batch_axes(model).items():
        size, given = shapes[name][axis], np.shape(fitted.get(name, ()))
        if step and isinstance(size, int) and given[axis : axis + 1] == (step.details["batch"]["old"],):
            fitted[name] = np.take(fitted[name], range(size), axis, mode="wrap")
    return fitted
