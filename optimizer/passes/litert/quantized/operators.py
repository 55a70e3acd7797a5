"""Writes the operators that carry their own scales, and those of dynamic quantization, with float ones.

Those of the first kind become int8 built-ins again once they are lowered.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from onnx import TensorProto

from optimizer.builders.formulas import along_axis, cast, formula, known_shape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value

FLOAT = TensorProto.FLOAT
_CONTRIB = "com.microsoft::"
_EXACT_INTEGERS = 1 << 24  # in float32


class _Form(NamedTuple):
    op: str
    operands: tuple[int, ...]  # the slots that a scale and a zero point follow
    output: int  # the slot of the result's scale
    bias: int | None = None


_FORMS = {
    "QLinearConv": _Form("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _Form("MatMul", (0, 3), 6),
    f"{_CONTRIB}QGemm": _Form("Gemm", (0, 3), 7, bias=6),
    f"{_CONTRIB}QLinearConcat": _Form("Concat", (), 0),
    f"{_CONTRIB}QLinearWhere": _Form("Where", (1, 4), 7),
    **{f"{_CONTRIB}QLinear{op}": _Form(op, (0, 3), 6) for op in ("Add", "Mul")},
    **{
        f"{_CONTRIB}QLinear{op}": _Form(op, (0,), 3)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def _is_one(value: Value) -> bool:
    return math.prod(value.static_shape or (() if value.shape == () else (0,))) == 1


def _dequantized(rewriter: Rewriter, data: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    """`axis` is that of the scales, if there are several."""
    add = formula(rewriter)
    count = 1 if _is_one(scale) else known_shape(scale)[-1]
    if scale.rank not in (0, 1) and count != 1 or not isinstance(count, int):
        raise Refusal("its scales have several axes")
    shape = rewriter.constant([] if count == 1 else [count])
    if zero is not None:
        if count == 1 and not _is_one(zero):
            count = known_shape(zero)[-1]
            scale, shape = add("Expand", scale, rewriter.constant([count])), rewriter.constant([count])
        zero = (
            zero
            if zero.rank == len(shape.ints() or ())
            else add("Reshape", zero, rewriter.constant([-1] if count != 1 else []))
        )
        zero = add("Expand", zero, shape) if count != 1 and _is_one(zero) else zero
    scale = add("Reshape", scale, shape) if count == 1 and scale.rank else scale
    return rewriter.add("DequantizeLinear", data, scale, zero, axis=None if count == 1 else axis)


def _channel_axis(node: Node, op: str, is_weight: bool) -> int:
    if op == "Conv" or (op == "Gemm" and node.attr("transB")):
        return 0
    return -1 if is_weight else -2


@rule(*_FORMS)
def split_off_quantizers(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator with scales of its own is a float one between Dequantize and Quantize."""
    form, add = _FORMS[node.op], formula(rewriter)
    attrs: dict[str, Any] = dict(node.attrs)
    slots = form.operands or range(2, len(node.inputs), 3)
    operands = [
        _dequantized(
            rewriter,
            node.input(slot),
            cast(rewriter, node.input(slot + 1), FLOAT),
            node.optional(slot + 2),
            _channel_axis(node, form.op, slot > 0),
        )
        for slot in slots
    ]
    if form.op == "Where":
        operands.insert(0, node.input(0))
    if form.bias and (bias := node.optional(form.bias)):
        scale = add("Mul", node.input(1), node.input(4))
        operands.append(add("Mul", cast(rewriter, bias, FLOAT), scale))
        if form.op == "Gemm":  # there alpha scales the bias too
            attrs["beta"] = attrs.get("alpha", 1.0)
    if attrs.pop("channels_last", 0):
        raise Refusal("it is channels-last already; give the model as it was before onnxruntime optimized it")
    if attrs.pop("opset", 13) < 13 and attrs.get("axis", -1) not in (-1, (operands[0].rank or 0) - 1):
        raise Refusal("it flattens its input, as Softmax did before opset 13")
    result = rewriter.add_node(form.op, operands, attrs, succeeds=node).output
    if scale_out := node.optional(form.output):
        zero = node.optional(form.output + 1) or rewriter.constant(0, node.input(slots[0]).dtype)
        result = rewriter.add("QuantizeLinear", result, cast(rewriter, scale_out, FLOAT), zero)
    rewriter.replace(node, result)
    return f"{node.label} is a {form.op} between Dequantize and Quantize."


def _centred(rewriter: Rewriter, levels: Value, zero: Value | None, axis: int) -> Value:
    """The integers less their zero point, as floats. A weight stays 8 bits wide in the file."""
    if levels.const and (zero is None or (zero.const and (zero.rank or 0) < 2)):
        return _dequantized(rewriter, levels, rewriter.constant(1.0, FLOAT), zero, axis)
    reals = cast(rewriter, levels, FLOAT)
    if zero is None:
        return reals
    zero = cast(rewriter, zero, FLOAT)
    if zero.rank == 1 and not _is_one(zero):
        zero = along_axis(rewriter, zero, axis, len(known_shape(levels)))
    return formula(rewriter)("Sub", reals, zero)


@rule("MatMulInteger", "ConvInteger")
def multiply_integers_as_floats(node: Node, rewriter: Rewriter) -> Outcome:
    """TFLite has no product of 8-bit integers that gives 32-bit ones, so it is computed in float32."""
    op = node.op.removesuffix("Integer")
    shape = node.input(1).static_shape
    if shape is None:
        return Refusal("the sizes of its second operand are open")
    terms = math.prod(shape[1:]) if op == "Conv" else shape[-2:][0]
    casts = [each for each in node.output.consumers if each.op == "Cast" and each.output.dtype == FLOAT]
    is_read_as_floats = len(casts) == len(node.output.consumers) and not node.output.is_output
    if not is_read_as_floats and terms * 255 * 255 > _EXACT_INTEGERS:
        return Refusal("its sums are read as integers, and may be too large for float32 to hold exactly")
    operands = [
        _centred(rewriter, node.input(slot), node.optional(slot + 2), _channel_axis(node, op, slot > 0))
        for slot in (0, 1)
    ]
    result = rewriter.add_node(op, operands, node.attrs, succeeds=node).output
    for each in casts:
        rewriter.replace(each, result)
    if node.alive and node.output.is_used:
        # A fast convolution need not give whole numbers.
        rewriter.replace(node, cast(rewriter, rewriter.add("Round", result), TensorProto.INT32))
    return f"{node.label} becomes a {op} of the same integers, held as floats."


@rule(f"{_CONTRIB}DynamicQuantizeMatMul", f"{_CONTRIB}MatMulIntegerToFloat")
def split_dynamic_product(node: Node, rewriter: Rewriter) -> Outcome:
    """onnxruntime's fused product of dynamic quantization is the standard operators that it replaced."""
    add = formula(rewriter)
    if node.op_type == "DynamicQuantizeMatMul":
        a, scale, zero = rewriter.add_node("DynamicQuantizeLinear", [node.input(0)], outputs=3).outputs
        inputs = [a, node.input(1), zero, node.optional(3)]
        scales, bias = add("Mul", scale, node.input(2)), node.optional(4)
    else:
        inputs = [node.input(0), node.input(1), node.optional(4), node.optional(5)]
        scales, bias = add("Mul", node.input(2), node.input(3)), node.optional(6)
    sums = rewriter.add_node("MatMulInteger", inputs, succeeds=node).output
    result = add("Mul", cast(rewriter, sums, scales.dtype), scales)
    rewriter.replace(node, add("Add", result, bias) if bias else result)
    return f"{node.label} is a MatMulInteger, times its scales."


@rule("DynamicQuantizeLinear")
def write_out_dynamic_quantize(node: Node, rewriter: Rewriter) -> Outcome:
    """TFLite's own dynamic quantization has a scale for each row, so ONNX's is written as arithmetic."""
    add, x = formula(rewriter), node.input(0)
    low, high = add("Min", add("ReduceMin", x, keepdims=0), 0), add("Max", add("ReduceMax", x, keepdims=0), 0)
    scale = add("Div", add("Sub", high, low), 255)
    # For a tensor of zeros, onnxruntime's scale is 1. Arithmetic keeps that inside XNNPACK, unlike a Where.
    is_positive = add("Min", add("Mul", add("Mul", scale, 2.0**100), 2.0**100), 1)
    scale = add("Add", scale, add("Sub", 1, is_positive))
    zero = add("Round", add("Clip", add("Div", add("Neg", low), scale), 0, 255))
    levels = add("Clip", add("Add", add("Round", add("Div", x, scale)), zero), 0, 255)
    for old, new in zip(node.outputs, (levels, scale, zero), strict=False):
        for reader in old.consumers:
            if reader.op == "Cast" and reader.output.dtype == FLOAT:
                rewriter.replace(reader, new)
        if old.is_used:
            rewriter.replace(old, cast(rewriter, new, old.dtype))
    return f"{node.label} becomes arithmetic that gives the same integers."
