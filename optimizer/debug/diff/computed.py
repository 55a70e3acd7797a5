"""Weights that a model computes from other weights, which another tool may have folded."""

from __future__ import annotations

from optimizer.algorithms import reachable
from optimizer.builders.kernels import evaluate, is_deferred
from optimizer.debug.diff.outline import Outline
from optimizer.errors import Refusal
from optimizer.ir.dims import nominal_bytes
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import is_pure
from optimizer.ir.tensor import Tensor
from optimizer.passes.cleanup.folding import WORK_LIMIT
from optimizer.shapes.inference import infer_graph


class ComputedWeights:
    def __init__(self, outline: Outline) -> None:
        self._graph = outline.graph
        self._has_shapes = False
        self._order: dict[Node, int] = {}  # the nodes that depend on weights alone, producers first
        for node in outline.of_node:
            if is_pure(node) and all(map(self.is_weight, present(node.inputs))):
                self._order[node] = len(self._order)

    def is_weight(self, value: Value) -> bool:
        return self._stored(value) is not None or value.producer in self._order

    def tensor(self, value: Value) -> Tensor | None:
        """A weight's elements, or None where they cannot be computed."""
        if stored := self._stored(value):
            return stored
        if not self._has_shapes:
            self._has_shapes = True
            infer_graph(self._graph)
        known: dict[Value, Tensor | None] = {}
        for node in self._makers(value):
            shapes = [(each.dtype, each.static_shape) for each in node.outputs if each.name]
            if not is_deferred(node) and any(nominal_bytes(*each) > 4 * WORK_LIMIT for each in shapes):
                return None
            inputs = [(self._stored(each) or known[each]) if each else None for each in node.inputs]
            try:
                known.update(zip(node.outputs, evaluate(node, inputs, self._graph.opset), strict=True))
            except Refusal:
                return None
        return known[value]

    def _stored(self, value: Value) -> Tensor | None:
        return value.const or self._graph.overridable.get(value)

    def _makers(self, value: Value) -> list[Node]:
        def producers(values: list[Value]) -> list[Node]:
            return [each.producer for each in values if each.producer and each.producer in self._order]

        found = reachable(producers([value]), lambda node: producers(present(node.inputs)))
        return sorted(found, key=self._order.__getitem__)
