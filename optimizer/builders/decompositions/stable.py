"""Definitions of our own, where ONNX's loses digits, overflows, or is a spelling that no compiler fuses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from optimizer.builders.decompositions.bodies import folded
from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape, product
from optimizer.ir.graph import Node, Value

Outputs = list[Value | None]


def formula(rewriter: Rewriter) -> Callable[..., Value]:
    """`add`, for which a number is a constant of the type of the last tensor, and constants are folded."""

    def add(op: str, *operands: Value | float, **attrs: object) -> Value:
        dtype = [each.dtype for each in operands if isinstance(each, Value)][-1]
        if not dtype:
            raise Refusal("the type of its input is unknown")
        inputs = [each if isinstance(each, Value) else rewriter.constant(each, dtype) for each in operands]
        (result,) = folded(rewriter, rewriter.add_node(op, inputs, attrs))
        assert result is not None
        return result

    return add


def cast(rewriter: Rewriter, value: Value, dtype: int) -> Value:
    return value if value.dtype == dtype else formula(rewriter)("Cast", value, to=dtype)


def known_shape(value: Value) -> Shape:
    if value.shape is None:
        raise Refusal(f"the shape of {value.name} is unknown")
    return value.shape


def per_channel(rewriter: Rewriter, value: Value, rank: int) -> Value:
    """A vector, shaped to broadcast along axis 1."""
    shape = rewriter.constant([-1] + [1] * (rank - 2))
    return formula(rewriter)("Reshape", value, shape) if rank > 2 else value


def _gelu(node: Node, rewriter: Rewriter, opset: int) -> Outputs:
    add, x = formula(rewriter), node.input(0)
    if node.attr("approximate") == "tanh":
        cube = add("Mul", add("Mul", x, x), x)
        gate = add("Tanh", add("Mul", add("Add", x, add("Mul", cube, 0.044715)), math.sqrt(2 / math.pi)))
    else:
        gate = add("Erf", add("Div", x, math.sqrt(2)))
    if x.dtype == TensorProto.FLOAT16:  # in which 2x overflows
        return [add("Mul", x, add("Mul", add("Add", gate, 1), 0.5))]
    return [add("Mul", add("Mul", x, add("Add", gate, 1)), 0.5)]


def _softplus(node: Node, rewriter: Rewriter, opset: int) -> Outputs:
    add, x = formula(rewriter), node.input(0)
    return [add("Add", add("Relu", x), add("Log", add("Add", add("Exp", add("Neg", add("Abs", x))), 1)))]


def _moments(rewriter: Rewriter, x: Value, axes: Sequence[int], centre: bool) -> tuple[Value, Value, Value]:
    """The mean, what is left of x without it, and the variance. In float16, squares would overflow."""
    add = formula(rewriter)
    x = x if x.dtype == TensorProto.DOUBLE else cast(rewriter, x, TensorProto.FLOAT)
    mean = add_with_axes(rewriter, "ReduceMean", x, axes) if centre else x
    rest = add("Sub", x, mean) if centre else x
    return mean, rest, add_with_axes(rewriter, "ReduceMean", add("Pow", rest, 2), axes)


def _layer_norm(node: Node, rewriter: Rewriter, opset: int) -> Outputs:
    add, x, axis = formula(rewriter), node.input(0), node.attr("axis")
    axes = range(axis if axis < 0 else axis - len(known_shape(x)), 0)
    mean, rest, variance = _moments(rewriter, x, axes, centre=node.op == "LayerNormalization")
    deviation = add("Sqrt", add("Add", variance, node.attr("epsilon")))
    y = add("Mul", cast(rewriter, add("Div", rest, deviation), node.input(1).dtype), node.input(1))
    y = add("Add", y, bias) if (bias := node.optional(2)) else y
    if not any(value.is_used for value in node.outputs[1:]):
        return [y]
    return [y, *(cast(rewriter, v, node.attr("stash_type")) for v in (mean, add("Reciprocal", deviation)))]


def _instance_norm(node: Node, rewriter: Rewriter, opset: int) -> Outputs:
    add, x = formula(rewriter), node.input(0)
    rank = len(known_shape(x))
    _, rest, variance = _moments(rewriter, x, range(2, rank), centre=True)
    y = cast(rewriter, add("Div", rest, add("Sqrt", add("Add", variance, node.attr("epsilon")))), x.dtype)
    scale, bias = (per_channel(rewriter, node.input(slot), rank) for slot in (1, 2))
    return [add("Add", add("Mul", y, scale), bias)]


def _group_norm(node: Node, rewriter: Rewriter, opset: int) -> Outputs:
    add, x, groups = formula(rewriter), node.input(0), node.attr("num_groups")
    shape = known_shape(x)
    if not isinstance(shape[1], int):
        raise Refusal("the number of its channels is open")
    grouped = reshape(rewriter, x, (shape[0], groups, product((shape[1] // groups, *shape[2:]))))
    affine: Sequence[Value | None] = node.inputs[1:]
    if opset >= 21:  # from which on scale and bias are per channel, and no longer per group
        affine = [rewriter.constant(np.full(groups, each).tolist(), x.dtype) for each in (1, 0)]
    y = rewriter.add("InstanceNormalization", grouped, *affine, epsilon=node.attr("epsilon"))
    y = reshape(rewriter, y, shape)
    if opset < 21:
        return [y]
    scale, bias = (per_channel(rewriter, node.input(slot), len(shape)) for slot in (1, 2))
    return [add("Add", add("Mul", y, scale), bias)]


def normalized_axes(node: Node) -> tuple[int, ...]:
    """Of a MeanVarianceNormalization. onnxruntime passes over the axes that its input lacks."""
    rank = node.input(0).rank
    return tuple(axis for axis in node.attr("axes") if rank is None or axis < rank)


def _mean_variance_norm(node: Node, rewriter: Rewriter, opset: int) -> Outputs:
    add, x = formula(rewriter), node.input(0)
    rank = len(known_shape(x))
    if not (axes := normalized_axes(node) if node.attr("axes") else range(rank)):
        raise Refusal("its input has none of its axes")
    rewriter.honour(node, "epsilon")
    _, rest, variance = _moments(rewriter, x, axes, centre=True)
    deviation = add("Add", add("Sqrt", variance), node.attr("epsilon", 1e-9))
    return [cast(rewriter, add("Div", rest, deviation), x.dtype)]


STABLE: dict[str, Callable[[Node, Rewriter, int], Outputs]] = {
    "Gelu": _gelu,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
    "RMSNormalization": _layer_norm,
    "Softplus": _softplus,
}
