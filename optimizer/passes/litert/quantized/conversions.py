"""The Quantize and Dequantize nodes that remain become QUANTIZE and DEQUANTIZE."""

from __future__ import annotations

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.passes.litert.emitting import emit
from optimizer.passes.litert.quantized.nodes import Result, emit_conversion
from optimizer.passes.litert.quantized.operands import LAYERS, as_type, float_builtin, source_of
from optimizer.passes.litert.quantized.quantizers import (
    FLOAT,
    INT8,
    INT32,
    RANGES,
    UINT8,
    dequantized_weight,
    quantization_of,
)

_BOUNDED = ("LOGISTIC", "SOFTMAX", "TANH", "RELU6", "RSQRT")  # the last is a norm's, behind its epsilon
_LOOKBACK = 24  # tensors
_LEAST_RATIO, _GREATEST_RATIO = 2.0**-8, 2.0**7  # of two scales, between which XNNPACK converts


def _may_be_tiny(divisor: Value, limit: float) -> bool:
    source = source_of(divisor)
    if source and (levels := source.value.numpy()) is not None:
        return bool(np.isin(levels, source.quantization.zero_points).any())
    array = divisor.numpy()
    return array is None or bool((abs(array) < limit).any())


def _may_be_huge(value: Value, limit: float) -> bool:
    """Whether it comes from a pole, or from a constant beyond `limit`, such as the filling of a mask."""
    reached = [value]
    for each in reached:
        maker, array = each.producer, each.numpy() if each.dtype == FLOAT else None
        if array is not None and (abs(array) > limit).any():
            return True
        if maker and (name := float_builtin(maker)) and name not in (*LAYERS, *_BOUNDED):
            if name in ("EXP", "LOG", "POW") or (name == "DIV" and _may_be_tiny(maker.input(1), 1 / limit)):
                return True
            reached += [v for v in maker.inputs if v and v not in reached and len(reached) < _LOOKBACK]
    return False


def _within_int32(rewriter: Rewriter, x: Value, result: Result) -> Value:
    """LiteRT's own QUANTIZE rounds to int32 before it saturates, so a huge value would wrap around."""
    (scale,), (zero,) = result.quantization.scales, result.quantization.zero_points
    if not _may_be_huge(x, scale * 2**24):
        return x
    low, high = ((level - zero) * scale for level in RANGES[result.dtype])
    return emit(rewriter, "MINIMUM", emit(rewriter, "MAXIMUM", x, low), high)


@rule(*QUANTIZE, *DEQUANTIZE)
def lower_quantizer(node: Node, rewriter: Rewriter) -> Outcome:
    """A Quantize or Dequantize that no 8-bit built-in has absorbed is a built-in of its own."""
    if (quantization := quantization_of(node)) is None:
        return None
    if node.op in QUANTIZE:
        result, source = Result(node.output.dtype, quantization), source_of(node.input(0))
        if result.dtype not in (INT8, UINT8):
            return None
        ratio = source.quantization.scales[0] / quantization.scales[0] if source else 0
        is_direct = source and not source.value.const and _LEAST_RATIO <= ratio <= _GREATEST_RATIO
        x = source if source and is_direct else _within_int32(rewriter, node.input(0), result)
        rewriter.replace(node, emit_conversion(rewriter, node, x, result))
        return f"{node.label} becomes a QUANTIZE{' from one scale to another' * bool(is_direct)}."
    if node.input(0).const and node.input(0).dtype == INT32:
        rewriter.replace(node, dequantized_weight(rewriter, node))
        return f"The int32 that {node.label} reads is no smaller than float32, so it is stored as that."
    if (source := source_of(node.output)) is None:
        return None
    if source.value.const and node.output.is_output:  # XNNPACK unpacks a weight only for its own readers
        reals = dequantized_weight(rewriter, node)
        rewriter.replace(node, emit(rewriter, "RESHAPE", reals, list(source.value.const.shape)))
        return f"{node.label} gives a constant output, which is stored as floats."
    # XNNPACK unpacks only signed weights.
    source = as_type(rewriter, source, INT8) if source.value.const else source
    rewriter.replace(node, emit_conversion(rewriter, node, source, None))
    return f"{node.label} becomes a DEQUANTIZE."
