"""Plans the fewest standard operators that compute given sizes from those that exist or can be read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.builders.materialize.available import AvailableSizes
from optimizer.builders.materialize.chains import sizes_in
from optimizer.builders.materialize.decomposing import STAGES, Stages, bases_of, last_operation, stages_of
from optimizer.builders.materialize.plans import Operand, PlannedNode, cost
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Expr, Shape
from optimizer.ir.graph import Value
from optimizer.ir.schemas import attribute_types
from optimizer.ir.tensor import Array, numpy_type

INT64 = TensorProto.INT64

_FIRST_OPSET_FOR_INTEGERS = {"Min": 12, "Max": 12}


def _constant(numbers: Any) -> Array:
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        raise Refusal("a constant in it would not fit into 64 bits") from None


class _Source(NamedTuple):
    """Where sizes can be picked from: a vector of them, or a tensor that has them as its shape."""

    value: Value
    is_tensor: bool
    sizes: Shape


class Planner:
    """Plans for the place where the rewriter adds nodes. Raises `Refusal` for what cannot be written."""

    def __init__(self, rewriter: Rewriter, available: AvailableSizes, readable: Sequence[Value] = ()) -> None:
        self.rewriter = rewriter
        self.available = available
        self.scope = rewriter.anchor.scope if rewriter.anchor else rewriter.graph.main
        self.readable = [*rewriter.graph.main.inputs, *readable]
        self._read: dict[Value, PlannedNode] = {}
        self._planned: dict[tuple[Shape, tuple[int, ...]], Operand] = {}

    def tensor(self, sizes: Shape, shape: tuple[int, ...], dtype: int = INT64) -> Operand:
        if all(isinstance(dim, int) for dim in sizes):
            return _constant(sizes).astype(numpy_type(dtype)).reshape(shape)
        if (found := self.available.equal((dtype, shape, sizes), self.scope)) is not None:
            return found
        if dtype != INT64:
            return self._node("Cast", [self.tensor(sizes, shape)], sizes, shape, to=dtype)
        if (sizes, shape) not in self._planned:
            if len(shape) > 1:
                plan: Operand = self._node("Reshape", [self.vector(sizes), _constant(shape)], sizes, shape)
            elif len(sizes) == 1:
                plan = self._single(sizes[0], shape)
            else:
                plan = self._cheapest(self._ways(sizes))
            self._planned[sizes, shape] = plan
        return self._planned[sizes, shape]

    def vector(self, sizes: Sequence[Dim]) -> Operand:
        return self.tensor(tuple(sizes), (len(sizes),))

    def _node(
        self, op: str, operands: Sequence[Operand], sizes: Shape, shape: tuple[int, ...], **attrs: Any
    ) -> PlannedNode:
        if not self.rewriter.may_create(op) or self.rewriter.opset < _FIRST_OPSET_FOR_INTEGERS.get(op, 0):
            raise Refusal(f"its sizes would need a {op}, which the opset lacks or --avoid-ops forbids")
        moved = [name for name in attrs if name not in attribute_types(op, self.rewriter.opset)]  # to inputs
        return PlannedNode(
            op, (*operands, *(_constant(attrs.pop(name)) for name in moved)), sizes, shape, attrs
        )

    @staticmethod
    def _cheapest(ways: Iterable[Callable[[], Operand]]) -> Operand:
        plans, refusal = [], Refusal("its sizes cannot be computed")
        for way in ways:
            try:
                plans.append(way())
            except Refusal as error:
                refusal = error
        if not plans:
            raise refusal
        return min(plans, key=cost)

    # Vectors that hold sizes

    def _sources(self, dim: Dim) -> Iterator[_Source]:
        for holder in self.available.holders(dim, self.scope):
            yield _Source(holder, False, sizes_in(holder) or ())
        for tensor in self.readable:
            if tensor.shape is not None and dim in tensor.shape:
                yield _Source(tensor, True, tensor.shape)

    def _source_of(self, sizes: Shape) -> _Source | None:
        return next((found for found in self._sources(sizes[0]) if set(sizes) <= set(found.sizes)), None)

    def _pick(self, source: _Source, sizes: Shape, shape: tuple[int, ...]) -> Operand:
        held, count = source.sizes, len(sizes)
        start = next((i for i in range(len(held)) if shape and held[i : i + count] == sizes), None)
        whole: Operand = source.value
        if source.is_tensor:
            if start is not None and count < len(held) and self.rewriter.opset >= 15:
                return self._node("Shape", [source.value], sizes, shape, start=start, end=start + count)
            read = self._node("Shape", [source.value], held, (len(held),))
            whole = self._read.setdefault(source.value, read)
        if start is not None and count == len(held):
            return whole
        if start is not None and not self.rewriter.may_create("Gather"):
            return self._node("Slice", [whole], sizes, shape, starts=[start], ends=[start + count])
        indices = _constant([held.index(dim) for dim in sizes]).reshape(shape)
        return self._node("Gather", [whole, indices], sizes, shape)

    def _ways(self, sizes: Shape) -> Iterator[Callable[[], Operand]]:
        first = next(dim for dim in sizes if isinstance(dim, Expr))
        for source in self._sources(first):
            if set(sizes) <= set(source.sizes):
                yield partial(self._pick, source, sizes, (len(sizes),))
        yield partial(self._joined, sizes)
        for base in bases_of(first):
            for source in self._sources(base):
                if (stages := stages_of(sizes, source.sizes)) is not None:
                    yield partial(self._staged, source, stages)

    def _joined(self, sizes: Shape) -> Operand:
        """A Concat of the longest runs that are constant, exist, or can be picked from one vector."""
        parts: list[Operand] = []
        for is_constant, group in groupby(sizes, lambda dim: isinstance(dim, int)):
            rest = tuple(group)
            while rest:
                count = len(rest) if is_constant else self._longest_run(rest, len(sizes))
                parts.append(self.vector(rest[:count]))
                rest = rest[count:]
        return self._node("Concat", parts, sizes, (len(sizes),), axis=0)

    def _longest_run(self, sizes: Shape, limit: int) -> int:
        def exists(run: Shape) -> bool:
            return self.available.equal((INT64, (len(run),), run), self.scope) is not None

        for count in range(min(len(sizes), limit - 1), 1, -1):
            run = sizes[:count]
            if exists(run) or (not all(exists((dim,)) for dim in run) and self._source_of(run)):
                return count
        return 1

    def _staged(self, source: _Source, stages: list[Stages]) -> Operand:
        """All elements at once, with a constant vector for each stage that does anything."""
        shape = (len(stages),)
        sizes, *columns = zip(*stages, strict=True)
        plan = self._pick(source, sizes, shape)
        for (op, function, neutral), numbers in zip(STAGES, columns, strict=True):
            if any(number != neutral for number in numbers):
                sizes = tuple(map(function, sizes, numbers))
                found = self.available.equal((INT64, shape, sizes), self.scope)
                plan = found or self._node(op, [plan, _constant(numbers)], sizes, shape)
        return plan

    # Single sizes, as scalars or as vectors of length 1

    def _single(self, dim: Dim, shape: tuple[int, ...]) -> Operand:
        assert isinstance(dim, Expr)
        source = self._source_of((dim,))
        if source is not None and not (source.is_tensor and source.value.producer):
            with suppress(Refusal):
                return self._pick(source, (dim,), shape)
        if shape and (scalar := self.available.equal((INT64, (), (dim,)), self.scope)) is not None:
            return self._node("Unsqueeze", [scalar], (dim,), shape, axes=[0])
        ways: list[Callable[[], Operand]] = [lambda: self._computed(dim, shape)]
        if source is not None:
            ways.append(lambda: self._pick(source, (dim,), shape))
        return self._cheapest(ways)

    def _computed(self, dim: Expr, shape: tuple[int, ...]) -> Operand:
        known = [size for tensor in self.readable for size in tensor.shape or ()]
        op, a, b = last_operation(dim, known, self.rewriter.may_create("Mod"))
        return self._node(op, [self.tensor((a,), shape), self.tensor((b,), shape)], (dim,), shape)
