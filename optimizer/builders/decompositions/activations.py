"""Activations in simple operators."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import Add
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import numpy_type
from optimizer.ir.types import FLOATS
from optimizer.shapes.intervals import interval_of


def gelu(add: Add, node: Node, x: Value) -> Value:
    """In the pattern that PyTorch exports, which compilers fuse."""
    if node.attr("approximate") == "tanh":
        cube = add("Mul", add("Mul", x, x), x)
        gate = add("Tanh", add("Mul", add("Add", x, add("Mul", cube, 0.044715)), math.sqrt(2 / math.pi)))
    else:
        gate = add("Erf", add("Div", x, math.sqrt(2)))
    if x.dtype == TensorProto.FLOAT16:  # in which 2x overflows
        return add("Mul", x, add("Mul", add("Add", gate, 1), 0.5))
    return add("Mul", add("Mul", x, add("Add", gate, 1)), 0.5)


def softplus(add: Add, node: Node, x: Value) -> Value:
    return add("Add", add("Relu", x), add("Log", add("Add", add("Exp", add("Neg", add("Abs", x))), 1)))


def clip_bounds(node: Node) -> list[Value | float | None]:
    """An omitted bound is the extreme finite number of the type. None where no element can exceed it."""
    x = node.input(0)
    bounds = [node.optional(slot) or node.attrs.get(name) for slot, name in ((1, "min"), (2, "max"))]
    if x.dtype not in FLOATS or None not in bounds:
        return bounds
    largest, known = float(np.finfo(numpy_type(x.dtype)).max), interval_of(x)
    implicit = (-largest if known.low < -largest else None, largest if known.high > largest else None)
    return [other if given is None else given for given, other in zip(bounds, implicit, strict=True)]


def clip(add: Add, node: Node, x: Value) -> Value:
    low, high = clip_bounds(node)
    x = x if low is None else add("Max", x, low)
    return x if high is None else add("Min", x, high)
