"""Tensors of one repeated value, whatever their size."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers
from optimizer.ir.tensor import Array, Tensor, numpy_type
from optimizer.ir.traits import MOVING
from optimizer.ir.types import FLOATS, NUMPY_TYPES
from optimizer.shapes.intervals import interval_of

_DEEPEST = 12
_EXACT: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Not": np.logical_not,
    "Xor": np.logical_xor,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
_DECIDING = {"And": False, "Or": True}  # the operand that makes the other one irrelevant
_CASTS = ("Cast", "CastLike")
_FOLLOWED = {*MOVING, *_EXACT, *_DECIDING, *_CASTS, "Concat", "ConstantOfShape", "ReduceSum", "Where"}
_Fill = Callable[[Value], "Array | None"]


def filling(value: Value) -> Array | None:
    """The one value that all elements of a tensor have, where that is known."""
    return _filling({}, _DEEPEST, value) if _may_be_filled(value) else None


def _filling(known: dict[Value, Array | None], depth: int, value: Value) -> Array | None:
    if value.dtype not in NUMPY_TYPES:
        return None
    if value.const:
        return _of_constant(value.const)
    if value not in known and value.producer is not None and depth:
        known[value] = _of_result(value.producer, partial(_filling, known, depth - 1))
    return known.get(value)


def _may_be_filled(value: Value) -> bool:
    return value.const is not None or (value.producer is not None and value.producer.op in _FOLLOWED)


def _of_constant(tensor: Tensor) -> Array | None:
    if tensor.size == 1:
        return tensor.numpy().reshape(())
    # A weight shows in its first bytes that it is not uniform, and is read no further.
    sample, kind = tensor.sample(), numpy_type(tensor.dtype)
    if not sample or sample != sample[: kind.itemsize] * (len(sample) // kind.itemsize):
        return None
    flat = tensor.numpy().reshape(-1)
    bits = flat.view(f"u{kind.itemsize}")
    return np.array(flat[0]) if bits.min() == bits.max() else None


def _of_result(node: Node, fill: _Fill) -> Array | None:
    inputs = present(node.inputs)
    if node.op == "ConstantOfShape":
        given = node.attr("value")
        return given.numpy().reshape(()) if given else np.zeros((), np.float32)
    if node.op in MOVING:
        return fill(inputs[0])
    if node.op == "Concat":
        return _common(inputs, fill)
    if node.op == "Where":
        condition = fill(inputs[0])
        return _common(inputs[1:], fill) if condition is None else fill(inputs[1 if condition else 2])
    if node.op in _DECIDING:
        decides = any(fill(each) == _DECIDING[node.op] for each in inputs)
        return np.array(_DECIDING[node.op]) if decides else _common(inputs, fill)
    if node.op in _CASTS:
        return None if (first := fill(inputs[0])) is None else _cast(first, node.output.dtype)
    if node.op == "ReduceSum":
        return _count(node) if fill(inputs[0]) == 1 else None
    if node.op not in _EXACT:
        return None
    if all(map(_may_be_filled, inputs)) and all(fill(each) is not None for each in inputs):
        with np.errstate(all="ignore"):
            return np.array(_EXACT[node.op](*map(fill, inputs)))
    # Positions differ, and yet all of them are at least 0.
    found = interval_of(node.output) if node.output.dtype == TensorProto.BOOL else None
    return np.array(bool(found.low)) if found and found.low == found.high else None


def _common(values: list[Value], fill: _Fill) -> Array | None:
    if (first := fill(values[0])) is None:
        return None
    others = map(fill, values[1:])
    return first if all(each is not None and each.tobytes() == first.tobytes() for each in others) else None


def _cast(number: Array, dtype: int) -> Array | None:
    with np.errstate(all="ignore"):
        result = number.astype(numpy_type(dtype))
    return result if dtype in FLOATS or dtype == TensorProto.BOOL or result == number else None


def _count(node: Node) -> Array | None:
    """What a sum of ones comes to, where it is exact in any order."""
    shape, axes = node.input(0).shape, integers(node, "axes", 1)
    if shape is None or not axes or node.output.dtype == TensorProto.FLOAT16:
        return None
    sizes = [size for axis in axes if isinstance(size := shape[axis], int)]
    if len(sizes) < len(axes) or math.prod(sizes) > 2**24:
        return None
    return np.array(math.prod(sizes), numpy_type(node.output.dtype))
