"""Tracks how a NaN in one token spreads from a dense layer, through the split into heads, to attention."""

from __future__ import annotations

from typing import NamedTuple

from optimizer.ir.dims import Dim, Shape, exact_quotient, product
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import cuts_of
from optimizer.ir.permutation import perm_of
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.shapes.intervals import Intervals

_DEEPEST = 24
# A NaN stays a NaN, and stays in its place along each axis that keeps its size.
_KEEPING = ("Add", "Sub", "Mul", "Div", "Neg", "Cast", "Identity", "Concat", "Expand", "Slice", "Split")


class _Place(NamedTuple):
    """Where a leading axis of the source is now: inside `axis`, which factors as outer × size × rest."""

    axis: int  # from the end, so negative
    outer: Dim
    size: Dim


class _Tokens(NamedTuple):
    """All elements of a token are NaN if that token of `source` holds a NaN, and otherwise none is."""

    source: Value
    places: tuple[_Place, ...]


def spoil_together(queries: Value, keys: Value, values: Value, bounds: Intervals) -> bool:
    """Whether a NaN in a row of scores implies a NaN in each column of the values that the row weighs."""
    known: dict[Value, _Tokens | None] = {}
    if (weighed := _tokens(values, bounds, known, _DEEPEST)) is None:
        return False
    for each in (queries, keys):
        if bounds(each).may_be_nan:
            found = _tokens(each, bounds, known, _DEEPEST)
            if found is None or found.source is not weighed.source:
                return False
            for own, place in zip(found.places, weighed.places, strict=True):
                # The product sums over axis -2. Any other must be the same batch axis on both sides.
                if place.axis != -2 and (place.axis == -1 or own != place):
                    return False
    return True


def _tokens(
    value: Value, bounds: Intervals, known: dict[Value, _Tokens | None], depth: int
) -> _Tokens | None:
    node, shape = value.producer, value.shape
    if value in known or node is None or shape is None or not depth:
        return known.get(value)
    known[value] = None
    spoiled = [each for each in present(node.inputs) if bounds(each).may_be_nan]
    if not spoiled or any(each.shape is None for each in spoiled):
        return None
    if node.op in ("MatMul", "Gemm"):
        known[value] = _of_dense_layer(node, shape) if spoiled == node.inputs[:1] else None
    elif node.op != "Concat" or spoiled == node.inputs:
        moved = {_moved(node, each, shape, _tokens(each, bounds, known, depth - 1)) for each in spoiled}
        known[value] = moved.pop() if len(moved) == 1 else None
    return known[value]


def _of_dense_layer(node: Node, result: Shape) -> _Tokens | None:
    source = node.input(0)
    if node.input(1).rank != 2 or node.attr("transA"):
        return None
    while (view := source.made_by(*RESHAPING_OPS)) and _last(view.input(0)) == _last(source):
        source = view.input(0)
    leading = (source.shape or ())[:-1]
    places = [
        _located(result, product(leading[:axis]), size) for axis, size in enumerate(leading) if size != 1
    ]
    return _Tokens(source, tuple(filter(None, places))) if all(places) else None


def _last(value: Value) -> Shape:
    return (value.shape or ())[-1:]


def _located(shape: Shape, before: Dim, size: Dim) -> _Place | None:
    """The axis that holds a factor of `size`, which comes behind `before` elements in memory."""
    for axis, length in enumerate(shape):
        outer = exact_quotient(before, product(shape[:axis]))
        if outer is not None and exact_quotient(length, outer * size) is not None:
            return _Place(axis - len(shape), outer, size)
    return None


def _moved(node: Node, operand: Value, result: Shape, tokens: _Tokens | None) -> _Tokens | None:
    if tokens is None:
        return None
    places = [_after(node, operand.shape or (), result, place) for place in tokens.places]
    is_known = node.op in (*_KEEPING, *RESHAPING_OPS, "Transpose", "Gather")
    return tokens._replace(places=tuple(filter(None, places))) if is_known and all(places) else None


def _after(node: Node, shape: Shape, result: Shape, place: _Place) -> _Place | None:
    axis = place.axis + len(shape)
    if node.op in RESHAPING_OPS:
        return _located(result, product(shape[:axis]) * place.outer, place.size)
    if node.op == "Transpose":
        return place._replace(axis=perm.index(axis) - len(shape)) if (perm := perm_of(node)) else None
    if node.op == "Gather":
        taken = node.attr("axis") % len(shape)
        return None if axis == taken else place._replace(axis=axis - len(result)) if axis < taken else place
    if node.op == "Slice" and ((cuts := cuts_of(node)) is None or axis in cuts):
        return None
    return place if -place.axis <= len(result) and result[place.axis] == shape[axis] else None
