"""Available expressions: the sizes that the model computes already, so that none is computed twice."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnx import TensorProto

from optimizer.builders.materialize.chains import chain_of, sizes_in
from optimizer.ir.dims import Dim, Shape
from optimizer.ir.graph import Graph, Scope, Value, present
from optimizer.ir.traits import SIZE_READERS

Key = tuple[int, Shape | None, tuple[Dim, ...]]  # element type, shape, elements

_MOST_TRIED = 8  # per size; the oldest values are visible in the widest scope


class AvailableSizes:
    """Reusing a value must not create a cycle. The caller either guarantees that, or passes `is_safe`."""

    def __init__(self, is_safe: Callable[[Value], bool] = lambda value: True) -> None:
        self._is_safe = is_safe
        self._values: dict[Value, None] = {}
        self._equals: dict[Key, list[Value]] = {}
        self._holders: dict[Dim, list[Value]] = {}

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def __iter__(self) -> Iterator[Value]:
        return iter(self._values)

    def add(self, value: Value) -> None:
        if value in self._values:
            return
        self._values[value] = None
        if (sizes := sizes_in(value)) is not None:
            self._equals.setdefault((value.dtype, value.shape, sizes), []).append(value)
            if value.dtype == TensorProto.INT64 and value.rank == 1:
                for dim in dict.fromkeys(sizes):
                    if not isinstance(dim, int):
                        self._holders.setdefault(dim, []).append(value)

    def equal(self, key: Key, scope: Scope) -> Value | None:
        return next(self._usable(self._equals.get(key, []), scope), None)

    def holders(self, dim: Dim, scope: Scope) -> Iterator[Value]:
        """The int64 vectors that have this size among their elements."""
        return self._usable(self._holders.get(dim, []), scope)

    def _usable(self, values: list[Value], scope: Scope) -> Iterator[Value]:
        index = 0
        while index < min(len(values), _MOST_TRIED):
            node = values[index].producer
            if node is None or not node.alive:
                del values[index]
                continue
            if node.scope.encloses(scope) and self._is_safe(values[index]):
                yield values[index]
            index += 1


def follows_from_inputs(graph: Graph, value: Value) -> bool:
    """Whether a value is computed from the sizes of the inputs alone, so that any node may read it."""
    chain = chain_of(value)
    members = set(chain)
    return bool(chain) and all(
        node.input(0) in graph.main.inputs
        if node.op in SIZE_READERS
        else all(operand.const or operand.producer in members for operand in present(node.inputs))
        for node in chain
    )
