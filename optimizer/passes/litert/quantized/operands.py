"""Finds the integers behind a float tensor, and gives all of a model's the same signedness."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import numpy_type
from optimizer.ir.types import type_name
from optimizer.passes.litert.quantized.nodes import Quantized, Result
from optimizer.passes.litert.quantized.quantizers import (
    FLOAT,
    INT8,
    RANGES,
    UINT8,
    add_quantizer,
    quantization_of,
    transposed_copies,
)
from optimizer.targets.litert.builtins import builtin_of
from optimizer.targets.litert.quantization import Quantization, is_quantized


class _Layer(NamedTuple):
    """The slots of a built-in with weights."""

    data: int = 0
    bias: int = 2
    channels: int = 0  # the axis of the weight, at slot 1, that may have a scale for each index


LAYERS = {
    "CONV_2D": _Layer(),
    "DEPTHWISE_CONV_2D": _Layer(channels=3),
    "FULLY_CONNECTED": _Layer(),
    "TRANSPOSE_CONV": _Layer(data=2, bias=3),
}


def float_builtin(node: Node | None) -> str:
    """Of a float built-in, or a Transpose."""
    if node is None or node.output.dtype != FLOAT or is_quantized(node):
        return ""
    return "Transpose" if node.op == "Transpose" else builtin_of(node) or ""


def source_of(value: Value | None) -> Quantized | None:
    """The 8-bit integers that a tensor is dequantized from."""
    node = value.made_by(*DEQUANTIZE) if value else None
    quantization = quantization_of(node)
    if node is None or quantization is None or node.input(0).dtype not in (INT8, UINT8):
        return None
    return Quantized(node.input(0), quantization)


def shifted(quantization: Quantization, old: int, new: int) -> Quantization:
    """What gives the same reals for integers of the other signedness."""
    shift = RANGES[new][0] - RANGES[old][0]
    zeros = tuple(zero + shift for zero in quantization.zero_points)
    return Quantization(quantization.scales, zeros, quantization.axis)


def _type_of_the_model(rewriter: Rewriter) -> int:
    """int8, unless weights need uint8: only its kernels take a zero point there, and only one scale."""
    layers = (node for node in rewriter.graph.nodes() if float_builtin(node) in LAYERS)
    weights = [each for node in layers if (each := source_of(node.input(1))) and each.value.const]
    signed = [shifted(each.quantization, each.value.dtype, INT8) for each in weights]
    is_unsigned = all(each.is_per_tensor for each in signed) and not all(each.is_symmetric for each in signed)
    return UINT8 if is_unsigned else INT8


integer_type = RunState(_type_of_the_model)


def as_type(rewriter: Rewriter, source: Quantized, dtype: int) -> Quantized:
    old, stored = source.value.dtype, source.value.const
    if old == dtype:
        return source
    quantization = shifted(source.quantization, old, dtype)
    if stored:
        flipped = stored.mapped(lambda q: (q.view(np.uint8) ^ 128).view(numpy_type(dtype)), dtype=dtype)
        return Quantized(rewriter.constant(flipped, name=source.value.name), quantization)
    reals = add_quantizer(rewriter, "DequantizeLinear", source.value, source.quantization, old)
    return Quantized(add_quantizer(rewriter, "QuantizeLinear", reals, quantization, dtype), quantization)


@rule(*QUANTIZE)
def change_signedness(node: Node, rewriter: Rewriter) -> Outcome:
    """A kernel wants one type for data and weights, so uint8 inside the model becomes int8, or back."""
    old, new, quantization = node.output.dtype, integer_type(rewriter), quantization_of(node)
    if old == new or old not in (INT8, UINT8) or quantization is None:
        return None
    values = transposed_copies(node.output)
    readers = [reader for value in values for reader in value.consumers]
    if any(v.is_output for v in values) or any(r.op not in (*DEQUANTIZE, "Transpose") for r in readers):
        return None
    quantization = shifted(quantization, old, new)
    zero = rewriter.constant(quantization.zero_points[0], new)
    twins = {node.output: rewriter.clone(node, [*node.inputs[:2], zero], output_dtype=None).output}
    for reader in readers:
        if reader.op == "Transpose":
            twins[reader.output] = rewriter.clone(reader, [twins[reader.input(0)]]).output
        else:
            rewriter.edit(reader, [twins[reader.input(0)], reader.input(1), zero])
    return f"{node.label} gives {type_name(new)}, with its zero point moved by 128."


@rule(*DEQUANTIZE)
def change_signedness_of_weight(node: Node, rewriter: Rewriter) -> Outcome:
    """A weight is stored in the type of the data, with its zero point moved by 128."""
    source, dtype = source_of(node.output), integer_type(rewriter)
    if not source or not source.value.const or source.value.dtype == dtype:
        return None
    levels, quantization = as_type(rewriter, source, dtype)
    rewriter.replace(node, add_quantizer(rewriter, "DequantizeLinear", levels, quantization, dtype))
    return f"The weight of {node.label} is stored as {type_name(dtype)}."


def fused_with(quantize: Node) -> tuple[Node, Result] | None:
    """The float built-in whose result only this Quantize reads."""
    maker, quantization = quantize.input(0).producer, quantization_of(quantize)
    if maker is None or not float_builtin(maker) or len(maker.outputs) > 1 or quantization is None:
        return None
    is_sole = maker.output.only_consumer is quantize and quantize.output.dtype in (INT8, UINT8)
    return (maker, Result(quantize.output.dtype, quantization)) if is_sole else None
