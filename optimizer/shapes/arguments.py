"""What shape rules are written with: their table, and readers of shapes, elements and arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.ir.dims import Dim, Shape
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Array
from optimizer.shapes.ratios import from_float

LONGEST_CONTENT = 64
TO_THE_END = 2**31 - 1  # no dimension is taken to reach this, so exporters write it for "to the end"

INTEGER_RANGES: dict[int, range] = {
    TensorProto.BOOL: range(2),
    TensorProto.INT8: range(-(2**7), 2**7),
    TensorProto.UINT8: range(2**8),
    TensorProto.INT16: range(-(2**15), 2**15),
    TensorProto.INT32: range(-(2**31), 2**31),
    TensorProto.INT64: range(-(2**63), 2**63),
}
RATIO_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)

Sizes = Sequence[Dim | None]  # a shape in which some sizes may be unknown
# One shape per output, from the first on. A rule raises `Unknown` where it cannot tell the rank.
SizeRule = Callable[[Node], Sequence[Sizes]]
SIZE_RULES: dict[str, SizeRule] = {}


class Unknown(Exception):
    """Something that a rule needs is not known, or the node is malformed."""


def objects(elements: Sequence[Any], shape: Sequence[int]) -> Array:
    array = np.empty(len(elements), object)
    array[:] = elements
    return array.reshape(shape)


def content_of(value: Value) -> Array | None:
    """The elements of a small tensor: a `Dim` for integers, a `Ratio` for floats, None where unknown."""
    if value.content is None and (const := value.const) and const.size <= LONGEST_CONTENT:
        if const.dtype in INTEGER_RANGES:
            value.content = const.numpy().astype(np.int64).astype(object)
        elif const.dtype in RATIO_TYPES and len(const.shape) <= 1:
            value.content = objects([from_float(x) for x in const.numpy().ravel().tolist()], const.shape)
    return value.content


def shape_of(node: Node, slot: int = 0) -> Shape:
    value = node.optional(slot)
    if value is None or value.shape is None:
        raise Unknown
    return value.shape


def elements(value: Value | None) -> list[Any]:
    """The elements of a scalar or vector. Only their number must be known."""
    if value is None:
        raise Unknown
    if (content := content_of(value)) is not None:
        return list(content.flat)
    if value.const and value.dtype in INTEGER_RANGES and value.rank == 1:
        return value.ints() or []
    shape = value.static_shape
    if shape is None or len(shape) > 1 or sum(shape) > LONGEST_CONTENT:
        raise Unknown
    return [None] * (shape[0] if shape else 1)


def argument(node: Node, name: str, slot: int) -> list[Any] | None:
    """A list that older opsets keep in an attribute and newer ones in an input. None if omitted."""
    if name in node.attrs:
        given = node.attrs[name]
        return list(given) if isinstance(given, tuple) else [given]
    return None if node.optional(slot) is None else elements(node.inputs[slot])


def given_axes(node: Node, slot: int = 1) -> list[int] | None:
    """The argument `axes`. Each must be a fixed number, whether constant or inferred."""
    found = argument(node, "axes", slot)
    if found is not None and not all(isinstance(each, int) for each in found):
        raise Unknown
    return found


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unknown
    return axis % rank


def axes_of(node: Node, slot: int, rank: int) -> list[int] | None:
    axes = given_axes(node, slot)
    return None if axes is None else [axis_in(axis, rank) for axis in axes]


def sizes(*ops: str) -> Callable[[SizeRule], SizeRule]:
    """Enter a rule for these operators. One text may name several, separated by spaces."""

    def enter(function: SizeRule) -> SizeRule:
        SIZE_RULES.update(dict.fromkeys(" ".join(ops).split(), function))
        return function

    return enter
