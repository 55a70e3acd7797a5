"""Plans the fewest standard operators that compute given sizes from those that exist or can be read."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.errors import Refusal
from optimizer.graph import Value
from optimizer.rewriter import Rewriter
from optimizer.shapes.arithmetic import floor_div
from optimizer.shapes.bounds import at_least
from optimizer.shapes.chains import sizes_in
from optimizer.shapes.dims import (
    Dim,
    Expr,
    Operation,
    as_dim,
    as_factor,
    constant_term,
    exact_quotient,
    factors_of,
    from_terms,
    terms_of,
)
from optimizer.shapes.recipes import Operand, Recipe, cost
from optimizer.shapes.stock import Stock
from optimizer.tensor import Array, numpy_type

INT64 = TensorProto.INT64
Sizes = tuple[Dim, ...]

_FIRST_OPSET_FOR_INTEGERS = {"Min": 12, "Max": 12}


def _constant(numbers: Any) -> Array:
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        raise Refusal("a constant in it would not fit into 64 bits") from None


class _Stages(NamedTuple):
    """A size as ((base · scale + offset) / divisor) · factor + shift."""

    base: Dim
    scale: int = 1
    offset: int = 0
    divisor: int = 1
    factor: int = 1
    shift: int = 0


def _linear(dim: Expr) -> tuple[Dim, int, int]:
    """(base, scale, offset) with the simplest base."""
    offset = constant_term(dim)
    terms = terms_of(dim - offset)
    scale = math.gcd(*(c for _, c in terms)) * (1 if terms[0][1] > 0 else -1)
    return from_terms({m: c // scale for m, c in terms}), scale, offset


def _stages(dim: Dim, held: Sizes) -> _Stages | None:
    if isinstance(dim, int):
        return _Stages(held[0], factor=0, shift=dim)
    if dim in held:
        return _Stages(dim)
    base, factor, shift = _linear(dim)
    if base in held:
        return _Stages(base, factor=factor, shift=shift)
    inner = as_factor(base)
    if isinstance(inner, Operation) and inner.kind == "floor" and isinstance(inner.b, int):
        assert isinstance(inner.a, Expr)
        base, scale, offset = _linear(inner.a)
        if base in held and at_least(inner.a, 0):
            return _Stages(base, scale, offset, inner.b, factor, shift)
    return None


class Planner:
    """Plans for the place where the rewriter adds nodes. Raises `Refusal` for what cannot be written."""

    def __init__(self, rewriter: Rewriter, stock: Stock, readable: Sequence[Value] = ()) -> None:
        self.rewriter = rewriter
        self.stock = stock
        self.scope = rewriter.anchor.scope if rewriter.anchor else rewriter.graph.main
        self.readable = [*rewriter.graph.main.inputs, *readable]
        self._planned: dict[tuple[Sizes, tuple[int, ...]], Operand] = {}

    def tensor(self, sizes: Sizes, shape: tuple[int, ...], dtype: int = INT64) -> Operand:
        if all(isinstance(dim, int) for dim in sizes):
            return _constant(sizes).astype(numpy_type(dtype)).reshape(shape)
        if (found := self.stock.equal((dtype, shape, sizes), self.scope)) is not None:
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
        self, op: str, operands: Sequence[Operand], sizes: Sizes, shape: tuple[int, ...], **attrs: Any
    ) -> Recipe:
        if not self.rewriter.may_create(op) or self.rewriter.opset < _FIRST_OPSET_FOR_INTEGERS.get(op, 0):
            raise Refusal(f"its sizes would need a {op}, which the opset lacks or --avoid-ops forbids")
        return Recipe(op, tuple(operands), sizes, shape, attrs)

    @staticmethod
    def _cheapest(ways: Iterator[Callable[[], Operand]]) -> Operand:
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

    def _sources(self, dim: Dim) -> Iterator[tuple[Value, bool, Sizes]]:
        """(value, whether it is a tensor to read rather than a vector, the sizes that it gives)."""
        for holder in self.stock.holders(dim, self.scope):
            yield holder, False, sizes_in(holder) or ()
        for tensor in self.readable:
            if tensor.shape is not None and dim in tensor.shape:
                yield tensor, True, tensor.shape

    def _source_of(self, sizes: Sizes) -> tuple[Value, bool, Sizes] | None:
        return next((found for found in self._sources(sizes[0]) if set(sizes) <= set(found[2])), None)

    def _pick(self, source: tuple[Value, bool, Sizes], sizes: Sizes, shape: tuple[int, ...]) -> Operand:
        value, is_tensor, held = source
        count, vector = len(sizes), value
        start = next((i for i in range(len(held)) if shape and held[i : i + count] == sizes), None)
        whole: Operand = vector
        if is_tensor:
            if start is not None and count < len(held) and self.rewriter.opset >= 15:
                return self._node("Shape", [value], sizes, shape, start=start, end=start + count)
            key = (held, (-1,))
            whole = self._planned.setdefault(key, self._node("Shape", [value], held, (len(held),)))
        if start is not None and count == len(held):
            return whole
        if not self.rewriter.may_create("Gather") and start is not None:
            if self.rewriter.opset < 10:
                return self._node("Slice", [whole], sizes, shape, starts=[start], ends=[start + count])
            return self._node("Slice", [whole, _constant([start]), _constant([start + count])], sizes, shape)
        indices = _constant([held.index(dim) for dim in sizes]).reshape(shape)
        return self._node("Gather", [whole, indices], sizes, shape)

    def _ways(self, sizes: Sizes) -> Iterator[Callable[[], Operand]]:
        first = next(dim for dim in sizes if isinstance(dim, Expr))
        for source in self._sources(first):
            if set(sizes) <= set(source[2]):
                yield lambda source=source: self._pick(source, sizes, (len(sizes),))  # type: ignore[misc]
                break
        yield lambda: self._joined(sizes)
        base = _linear(first)[0]
        inner = as_factor(base)
        bases = [first, base]
        if isinstance(inner, Operation) and isinstance(inner.a, Expr):
            bases.append(_linear(inner.a)[0])
        for source in (found for base in dict.fromkeys(bases) for found in self._sources(base)):
            stages = [stage for dim in sizes if (stage := _stages(dim, source[2])) is not None]
            if len(stages) == len(sizes):
                yield lambda source=source, stages=stages: self._staged(source, stages)  # type: ignore[misc]

    def _joined(self, sizes: Sizes) -> Operand:
        """A Concat of the longest runs that are constant, exist, or can be picked from one vector."""
        parts: list[Operand] = []
        for is_constant, group in groupby(sizes, lambda dim: isinstance(dim, int)):
            rest = tuple(group)
            while rest:
                count = len(rest) if is_constant else self._longest_run(rest, len(sizes))
                parts.append(self.vector(rest[:count]))
                rest = rest[count:]
        return self._node("Concat", parts, sizes, (len(sizes),), axis=0)

    def _longest_run(self, sizes: Sizes, limit: int) -> int:
        def exists(run: Sizes) -> bool:
            return self.stock.equal((INT64, (len(run),), run), self.scope) is not None

        for count in range(min(len(sizes), limit - 1), 1, -1):
            run = sizes[:count]
            if exists(run) or (not all(exists((dim,)) for dim in run) and self._source_of(run)):
                return count
        return 1

    def _staged(self, source: tuple[Value, bool, Sizes], stages: list[_Stages]) -> Operand:
        """All elements at once, with a constant vector for each stage that does anything."""
        held, shape = source[2], (len(stages),)
        if len(held) == len(stages):  # an element that is multiplied by 0 may as well stay in its place
            stages = [
                s._replace(base=own) if s.factor == 0 else s for s, own in zip(stages, held, strict=True)
            ]
        bases, scales, offsets, divisors, factors, shifts = zip(*stages, strict=True)
        plan, sizes = self._pick(source, bases, shape), bases
        for op, numbers, neutral in (
            ("Mul", scales, 1), ("Add", offsets, 0), ("Div", divisors, 1), ("Mul", factors, 1), ("Add", shifts, 0)
        ):  # fmt: skip
            if any(number != neutral for number in numbers):
                sizes = tuple(map(_APPLY[op], sizes, numbers))
                found = self.stock.equal((INT64, shape, sizes), self.scope)
                plan = found or self._node(op, [plan, _constant(numbers)], sizes, shape)
        return plan

    # Single sizes, as scalars or as vectors of length 1

    def _single(self, dim: Dim, shape: tuple[int, ...]) -> Operand:
        assert isinstance(dim, Expr)
        source = self._source_of((dim,))
        if source is not None and (not source[1] or source[0].producer is None):
            with suppress(Refusal):
                return self._pick(source, (dim,), shape)
        if shape and (scalar := self.stock.equal((INT64, (), (dim,)), self.scope)) is not None:
            if self.rewriter.opset < 13:
                return self._node("Unsqueeze", [scalar], (dim,), shape, axes=[0])
            return self._node("Unsqueeze", [scalar, _constant([0])], (dim,), shape)
        ways: list[Callable[[], Operand]] = [lambda: self._computed(dim, shape)]
        if source is not None:
            ways.append(lambda: self._pick(source, (dim,), shape))
        return self._cheapest(iter(ways))

    def _computed(self, dim: Expr, shape: tuple[int, ...]) -> Operand:
        op, a, b = self._last_operation(dim)
        return self._node(op, [self.tensor((a,), shape), self.tensor((b,), shape)], (dim,), shape)

    def _last_operation(self, dim: Expr) -> tuple[str, Dim, Dim]:
        if (factor := as_factor(dim)) is not None:
            if not isinstance(factor, Operation):
                raise Refusal(f"the size {dim} cannot be read at this place")
            return _operation(factor)
        for each in factors_of(dim):
            is_division = isinstance(each, Operation) and each.kind == "floor"
            if is_division and self.rewriter.may_create("Mod"):
                assert isinstance(each, Operation)
                if dim == each.a - each.b * as_dim(each) and at_least(each.b, 1):
                    return "Mod", each.a, each.b
        if len(dim.terms) > 2:  # such as (h - 2)·(w - 2), which is stored multiplied out
            for size in (size for tensor in self.readable for size in tensor.shape or ()):
                if len(terms_of(size)) > 1 and isinstance(quotient := exact_quotient(dim, size), Expr):
                    return "Mul", size, quotient
        base, scale, offset = _linear(dim)
        if offset:
            return ("Add", dim - offset, offset) if scale > 0 else ("Sub", offset, offset - dim)
        if scale != 1 and (len(dim.terms) == 1 or abs(scale) > 1):
            return "Mul", base, scale
        if len(dim.terms) == 1:
            monomial = dim.terms[0][0]
            return "Mul", as_dim(monomial[0]), from_terms({monomial[1:]: 1})
        last = from_terms(dict([min(dim.terms[::-1], key=lambda term: term[1] > 0)]))
        return ("Add", dim - last, last) if terms_of(last)[0][1] > 0 else ("Sub", dim - last, -last)


def _operation(operation: Operation) -> tuple[str, Dim, Dim]:
    kind, a, b = operation.kind, operation.a, operation.b
    if kind in ("min", "max"):
        return kind.capitalize(), a, b
    if kind == "broadcast" and at_least(a, 1) and at_least(b, 1):
        return "Max", a, b
    # Div truncates, and crashes a runtime that meets a 0.
    if at_least(b, 1) and (kind == "trunc" or (kind == "floor" and at_least(a, 0))):
        return "Div", a, b
    raise Refusal(f"no operator computes {operation} at all sizes")


_APPLY: dict[str, Callable[[Dim, int], Dim]] = {"Mul": operator.mul, "Add": operator.add, "Div": floor_div}
