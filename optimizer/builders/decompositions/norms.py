"""Normalizations and Softmax in simple operators. Statistics are computed in float32 at least."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import along_axis, cast, formula, known_shape, widened
from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import product
from optimizer.ir.graph import Node, Value

GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _moments(
    rewriter: Rewriter, x: Value, axes: Sequence[int], centre: bool = True, fusable: bool = True
) -> tuple[Value, Value, Value]:
    """The mean, x minus the mean, and the variance. Compilers fuse the pattern that squares with Pow."""
    add, x = formula(rewriter), widened(rewriter, x, HALVES)
    mean = add_with_axes(rewriter, "ReduceMean", x, axes) if centre else x
    rest = add("Sub", x, mean) if centre else x
    squares = add("Pow", rest, 2) if fusable else add("Mul", rest, rest)
    return mean, rest, add_with_axes(rewriter, "ReduceMean", squares, axes)


def deviation(rewriter: Rewriter, node: Node, variance: Value) -> Value:
    add = formula(rewriter)
    return add("Sqrt", add("Add", variance, node.attr("epsilon")))


def standardize(
    rewriter: Rewriter, node: Node, x: Value, axes: Sequence[int], fusable: bool = False
) -> Value:
    """The normalization without its scale and bias, over any axes."""
    _, rest, variance = _moments(rewriter, x, axes, node.op != "RMSNormalization", fusable)
    return formula(rewriter)("Div", rest, deviation(rewriter, node, variance))


def scale_and_shift(rewriter: Rewriter, node: Node, x: Value, scale: Value, bias: Value | None) -> Value:
    """Computed in the type of `x`. The result has the type of the node's."""
    add = formula(rewriter)
    y = add("Mul", x, cast(rewriter, scale, x.dtype))
    y = add("Add", y, cast(rewriter, bias, x.dtype)) if bias else y
    return cast(rewriter, y, node.output.dtype or y.dtype)


def per_channel(rewriter: Rewriter, vector: Value, rank: int) -> Value:
    return along_axis(rewriter, vector, 1, rank) if rank > 2 else vector


def _channels_scaled(rewriter: Rewriter, node: Node, y: Value, rank: int) -> Value:
    scale, bias = (per_channel(rewriter, node.input(slot), rank) for slot in (1, 2))
    return scale_and_shift(rewriter, node, y, scale, bias)


def layer_norm(node: Node, rewriter: Rewriter) -> list[Value]:
    """RMSNormalization too."""
    add, x, scale, axis = formula(rewriter), node.input(0), node.input(1), node.attr("axis")
    axes = range(axis if axis < 0 else axis - len(known_shape(x)), 0)
    mean, rest, variance = _moments(rewriter, x, axes, centre=node.op == "LayerNormalization")
    root = deviation(rewriter, node, variance)
    y = cast(rewriter, add("Div", rest, root), scale.dtype)
    y = scale_and_shift(rewriter, node, y, scale, node.optional(2))
    if not any(value.is_used for value in node.outputs[1:]):
        return [y]
    return [y, *(cast(rewriter, v, node.attr("stash_type")) for v in (mean, add("Reciprocal", root)))]


def instance_norm(node: Node, rewriter: Rewriter) -> list[Value]:
    rank = len(known_shape(x := node.input(0)))
    y = standardize(rewriter, node, x, range(2, rank), fusable=True)
    return [_channels_scaled(rewriter, node, cast(rewriter, y, x.dtype), rank)]


def group_norm(node: Node, rewriter: Rewriter) -> list[Value]:
    x, groups = node.input(0), node.attr("num_groups")
    shape = known_shape(x)
    if not isinstance(shape[1], int):
        raise Refusal("the number of its channels is open")
    grouped = reshape(rewriter, x, (shape[0], groups, product((shape[1] // groups, *shape[2:]))))
    affine: Sequence[Value | None] = node.inputs[1:]
    if rewriter.opset >= 21:  # scale and bias are then per channel, and no longer per group
        affine = [rewriter.constant(np.full(groups, each).tolist(), x.dtype) for each in (1, 0)]
    y = rewriter.add("InstanceNormalization", grouped, *affine, epsilon=node.attr("epsilon"))
    y = reshape(rewriter, y, shape)
    return [y if rewriter.opset < 21 else _channels_scaled(rewriter, node, y, len(shape))]


def normalized_axes(node: Node) -> tuple[int, ...]:
    """Of a MeanVarianceNormalization. onnxruntime ignores the axes that its input lacks."""
    rank = node.input(0).rank
    return tuple(axis for axis in node.attr("axes") if rank is None or axis < rank)


def mean_variance_norm(node: Node, rewriter: Rewriter) -> list[Value]:
    add, x = formula(rewriter), node.input(0)
    rank = len(known_shape(x))
    if not (axes := normalized_axes(node) if node.attr("axes") else range(rank)):
        raise Refusal("its input has none of its axes")
    rewriter.honour(node, "epsilon")
    _, rest, variance = _moments(rewriter, x, axes)
    root = add("Add", add("Sqrt", variance), node.attr("epsilon", 1e-9))
    return [cast(rewriter, add("Div", rest, root), x.dtype)]


def softmax(rewriter: Rewriter, node: Node, x: Value, axes: Sequence[int]) -> Value:
    """A Softmax or LogSoftmax over any axes."""
    add, x = formula(rewriter), widened(rewriter, x, HALVES)
    shifted = add("Sub", x, add_with_axes(rewriter, "ReduceMax", x, axes))
    total = add_with_axes(rewriter, "ReduceSum", powers := add("Exp", shifted), axes)
    y = add("Div", powers, total) if node.op == "Softmax" else add("Sub", shifted, add("Log", total))
    return cast(rewriter, y, node.output.dtype)
