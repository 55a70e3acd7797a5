"""Operators that onnxruntime's quantizer and optimizers write, in its domain `com.microsoft`."""

from __future__ import annotations

from optimizer.ir.dims import Dim
from optimizer.ir.graph import Node
from optimizer.shapes.arguments import Sizes, Unknown, axis_in, shape_of, sizes
from optimizer.shapes.operators.elementwise import broadcast_shapes, like_input
from optimizer.shapes.operators.windows import pool

# The input whose element type the first output has.
TYPE_SLOTS: dict[str, int] = {}


def _ops(names: str, typed_as: int = 0) -> str:
    ops = [f"com.microsoft::{name}" for name in names.split()]
    TYPE_SLOTS.update(dict.fromkeys(ops, typed_as))
    return " ".join(ops)


sizes(
    _ops("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax BiasGelu FastGelu Gelu QuickGelu"),
    _ops("SkipLayerNormalization SkipSimplifiedLayerNormalization"),
)(like_input)


@sizes(_ops("QLinearAdd QLinearMul"))
def quantized_arithmetic(node: Node) -> list[Sizes]:
    return [broadcast_shapes([shape_of(node), shape_of(node, 3)])]


@sizes(_ops("QLinearWhere", typed_as=1))
def quantized_choice(node: Node) -> list[Sizes]:
    return [broadcast_shapes(shape_of(node, slot) for slot in (0, 1, 4))]


@sizes(_ops("QLinearConcat", typed_as=1))
def quantized_concat(node: Node) -> list[Sizes]:
    shapes = [shape_of(node, slot) for slot in range(2, len(node.inputs), 3)]
    axis, result = axis_in(node.attrs["axis"], len(shapes[0])), list(shapes[0])
    result[axis] = sum(shape[axis] for shape in shapes)
    return [result]


@sizes(_ops("QLinearGlobalAveragePool"))
def quantized_global_pool(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    ones: list[Dim] = [1] * (len(shape) - 2)
    return [[shape[0], *ones, shape[-1]] if node.attr("channels_last") else [*shape[:2], *ones]]


@sizes(_ops("QLinearAveragePool"))
def quantized_pool(node: Node) -> list[Sizes]:
    if node.attr("channels_last") or node.attr("ceil_mode"):
        raise Unknown
    return [pool(node)[0]]


@sizes(_ops("MatMulNBits MatMulBnb4"))
def packed_product(node: Node) -> list[Sizes]:
    if not node.attr("transB", 1):
        raise Unknown
    return [[*shape_of(node)[:-1], node.attrs["N"]]]


@sizes(_ops("DynamicQuantizeMatMul"), _ops("MatMulIntegerToFloat", typed_as=2))
def quantized_product(node: Node) -> list[Sizes]:
    a, b = shape_of(node), shape_of(node, 1)
    if min(len(a), len(b)) < 2:
        raise Unknown
    return [[*broadcast_shapes([a[:-2], b[:-2]]), a[-2], b[-1]]]


@sizes(_ops("QGemm", typed_as=8))
def quantized_gemm(node: Node) -> list[Sizes]:
    return [[shape_of(node)[bool(node.attr("transA"))], shape_of(node, 3)[not node.attr("transB")]]]
