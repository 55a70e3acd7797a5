"""Tensors that depend on no sample, but were made for the old batch: constants, masks and initial states."""

from __future__ import annotations

import math

import numpy as np

from optimizer.builders.kernels import evaluate
from optimizer.errors import Refusal
from optimizer.ir.dims import nominal
from optimizer.ir.graph import Value
from optimizer.ir.operands import is_pure
from optimizer.ir.tensor import Array, Tensor, numpy_type
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.ir.types import INTEGERS
from optimizer.passes.edits.batch.parallel import Context, parallel_axes
from optimizer.passes.edits.batch.places import Place, places_behind

_MOST_ELEMENTS = 1 << 26
_DEEPEST = 200


class SharedTensors:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: dict[Value, Tensor | None] = {}
        self._uniform: dict[tuple[Value, Place], bool] = {}

    def elements(self, value: Value) -> Array | None:
        """Where they follow from constants and fixed sizes."""
        return tensor.numpy() if (tensor := self._tensor(value, _DEEPEST)) else None

    def one_sample(self, value: Value, place: Place) -> Array | None:
        """The part that each sample has, if it is known and the same for all."""
        if (array := self.elements(value)) is None:
            return None
        batch = self._context.old
        before, behind = map(nominal, place.around(array.shape, batch))
        parts = np.ascontiguousarray(array).reshape(before, batch, behind)
        first = parts[:, :1]
        if np.broadcast_to(first, parts.shape).tobytes() != parts.tobytes():
            return None
        return first.reshape(list(map(nominal, place.resized(array.shape, batch, 1))))

    def is_uniform(self, value: Value, place: Place, depth: int = _DEEPEST) -> bool:
        """Whether all samples have the same part, as the nodes that compute it show."""
        if (value, place) not in self._uniform:
            self._uniform[value, place] = depth > 0 and self._prove_uniform(value, place, depth - 1)
        return self._uniform[value, place]

    def _prove_uniform(self, value: Value, place: Place, depth: int) -> bool:
        shape, node, batch = value.shape, value.producer, self._context.old
        if place.axis < 0 or (shape and shape[place.axis] == 1) or value.made_by("ConstantOfShape"):
            return True
        if shape is None or place.outer(shape, batch) is None:
            return False
        if self.elements(value) is not None:
            return self.one_sample(value, place) is not None
        if node is None or not is_pure(node):
            return False
        if node.op in RESHAPING_OPS:
            sources = places_behind(place.around(shape, batch)[0], node.input(0).shape or (), batch)
            return any(self.is_uniform(node.input(0), each, depth) for each in sources)
        return any(
            all(
                self.is_uniform(node.input(s), Place(at, place.inner), depth) for s, at in each.inputs.items()
            )
            for each in parallel_axes(node, self._context)
            if each.outputs.get(node.outputs.index(value)) == place.axis and not (each.is_added or each.seams)
        )

    def _tensor(self, value: Value, depth: int) -> Tensor | None:
        if value not in self._known:
            self._known[value] = value.const or (self._computed(value, depth - 1) if depth else None)
        return self._known[value]

    def _computed(self, value: Value, depth: int) -> Tensor | None:
        node, content, shape = value.producer, value.content, value.static_shape
        if content is not None and value.dtype in INTEGERS and all(type(e) is int for e in content.flat):
            return Tensor.of(content.astype(numpy_type(value.dtype)))
        if node is None or not is_pure(node) or shape is None or math.prod(shape) > _MOST_ELEMENTS:
            return None
        operands: list[Tensor | None] = []
        for each in node.inputs:
            operands.append(self._tensor(each, depth) if each else None)
            if each and not operands[-1]:
                return None
        try:
            return evaluate(node, operands, self._context.opset)[node.outputs.index(value)]
        except Refusal:
            return None
