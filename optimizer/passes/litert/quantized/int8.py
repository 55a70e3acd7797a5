"""Makes a built-in between Dequantize and Quantize compute on the integers.

One that has no such kernel stays float between a DEQUANTIZE and a QUANTIZE, which is as right, and slower.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import Array
from optimizer.ir.types import type_name
from optimizer.passes.litert.emitting import emit
from optimizer.passes.litert.quantized.nodes import Quantized, Result, emit_quantized
from optimizer.passes.litert.quantized.operands import (
    LAYERS,
    as_type,
    float_builtin,
    fused_with,
    integer_type,
    shifted,
    source_of,
)
from optimizer.passes.litert.quantized.quantizers import (
    INT8,
    RANGES,
    UINT8,
    quantization_of,
)
from optimizer.passes.litert.quantized.selecting import SELECTING
from optimizer.targets.litert.quantization import Quantization

# The slots of the data of those that take any scales.
_RESCALING = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "BATCH_MATMUL"), (0, 1)),
    **dict.fromkeys(("GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN"), (0,)),
}
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")  # their result has the scale of their input
_FIXED_RESULTS = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}  # as int8
_SIGNED_ONLY = ("BATCH_MATMUL", "GELU", "MEAN", "SOFTMAX")
# The ratios of scales that the fixed-point kernels of both LiteRT and XNNPACK can hold.
_LEAST_RATIO, _GREATEST_RATIO = 2.0**-16, 2.0**7
_LEAST_PRODUCT_RATIO, _GREATEST_PRODUCT_RATIO = 2.0**-31, 2.0**8
_NEAR_TIE = 2.0**-13  # of a level; what the multipliers of a fixed-point sum may be off by
_UNFUSED: dict[str, Any] = {"fused_activation_function": "NONE"}
_FINEST_BIAS = 1 / 16  # of a level of the result; rounding a float bias may move it by no more


def _operand(rewriter: Rewriter, node: Node, slot: int) -> Quantized:
    source = source_of(node.optional(slot))
    if source is None:
        raise Refusal(f"its input {slot} is not quantized to 8 bits, so it computes in float32")
    if not source.quantization.is_per_tensor and not (slot == 1 and node.op_type in LAYERS):
        raise Refusal(f"its input {slot} has a scale for each channel, which its int8 kernel does not take")
    return as_type(rewriter, source, integer_type(rewriter))


def _lands_on_ties(node: Node, level: float) -> bool:
    """Whether adding one constant puts results halfway between levels, as in `erf + 1` where 1 is 127.5."""
    terms = []
    for source in map(source_of, node.inputs):
        if source is None or (source.value.const and source.value.const.size > 1):
            return False
        stored, (low, high) = source.value.numpy(), RANGES[source.value.dtype]
        levels = np.arange(low, high + 1) if stored is None else stored.ravel().astype(int)
        terms.append((levels - source.quantization.zero_points[0]) * source.quantization.scales[0] / level)
    results = terms[0] + terms[1] * (-1 if node.op_type == "SUB" else 1)
    return min(map(len, terms)) == 1 and bool((abs(results % 1 - 0.5) < _NEAR_TIE).any())


@rule(*QUANTIZE)
def round_ties_in_float(node: Node, rewriter: Rewriter) -> Outcome:
    """Where a constant puts many sums on ties, the int8 kernel would round them all another way than ONNX."""
    if not (found := fused_with(node)) or float_builtin(found[0]) not in ("ADD", "SUB"):
        return None
    (scale,) = found[1].quantization.scales
    if not _lands_on_ties(found[0], scale):
        return None
    levels = emit(rewriter, "ROUND", emit(rewriter, "DIV", node.input(0), scale, **_UNFUSED))
    rewriter.edit(node, [emit(rewriter, "MUL", levels, scale, **_UNFUSED), *node.inputs[1:]])
    return f"{found[0].label} gives values halfway between two levels, so it is rounded in float32."


@rule(*QUANTIZE)
def compute_in_8_bits(node: Node, rewriter: Rewriter) -> Outcome:
    """A built-in between Dequantize and Quantize becomes its 8-bit form, with the scales that it had."""
    if not (found := fused_with(node)) or (name := float_builtin(found[0])) in SELECTING:
        return None
    maker, wanted = found
    if not any(map(source_of, maker.inputs)):
        return None
    dtype = integer_type(rewriter)
    result = Result(dtype, shifted(wanted.quantization, wanted.dtype, dtype))
    try:
        operands = (_layer_operands if name in LAYERS else _plain_operands)(rewriter, maker, result)
    except Refusal as refusal:
        raise Refusal(f"{maker.label} stays float: {refusal.reason}") from None
    (made,) = emit_quantized(rewriter, maker, operands, result)
    rewriter.replace(node, as_type(rewriter, Quantized(made, result.quantization), wanted.dtype).value)
    channels = any(each and not each.quantization.is_per_tensor for each in operands.values())
    return f"{maker.label} computes in {type_name(dtype)}{', with a scale for each channel' * channels}."


def _require_ratios(ratios: Array | Sequence[float], least: float, greatest: float) -> None:
    if not least <= min(ratios) <= max(ratios) < greatest:
        raise Refusal("its scales are too far apart for a fixed-point kernel")


def _plain_operands(rewriter: Rewriter, node: Node, result: Result) -> dict[int, Quantized | None]:
    name = node.op_type
    is_known = name in (*_RESCALING, *_AVERAGING, *_FIXED_RESULTS)
    if not is_known or (result.dtype == UINT8 and name in _SIGNED_ONLY):
        raise Refusal(f"{name} has no {type_name(result.dtype)} kernel that rounds as the model does")
    operands = {slot: _operand(rewriter, node, slot) for slot in _RESCALING.get(name, (0,))}
    scales, scale = [each.quantization.scales[0] for each in operands.values()], result.quantization.scales[0]
    if name in _AVERAGING and operands[0].quantization != result.quantization:
        raise Refusal(f"the quantized {name} cannot change the scale")
    if name in _FIXED_RESULTS:
        if shifted(result.quantization, result.dtype, INT8) != Quantization.of(*_FIXED_RESULTS[name]):  # type: ignore[arg-type]
            raise Refusal(f"the quantized {name} gives only the scale 1/{1 / _FIXED_RESULTS[name][0]:.0f}")
    elif name in ("MUL", "BATCH_MATMUL"):
        _require_ratios([math.prod(scales) / scale], _LEAST_PRODUCT_RATIO, _GREATEST_PRODUCT_RATIO)
    else:
        _require_ratios([each / scale for each in scales], _LEAST_RATIO, _GREATEST_RATIO)
    return dict(operands)


def _layer_operands(rewriter: Rewriter, node: Node, result: Result) -> dict[int, Quantized | None]:
    layer = LAYERS[node.op_type]
    data, weight = _operand(rewriter, node, layer.data), _operand(rewriter, node, 1)
    if not weight.value.const:
        raise Refusal("its weight is no constant")
    if result.dtype == INT8 and not weight.quantization.is_symmetric:
        raise Refusal("its weight has a zero point, which the int8 kernels ignore")
    if not weight.quantization.is_per_tensor and weight.quantization.axis != layer.channels:
        raise Refusal("the scales of its weight are not those of the output channels")
    steps = np.float32(data.quantization.scales[0]) * np.array(weight.quantization.scales, np.float32)
    level = result.quantization.scales[0]
    _require_ratios(steps / level, _LEAST_PRODUCT_RATIO, _GREATEST_PRODUCT_RATIO)
    bias = _integer_bias(rewriter, given, steps, level) if (given := node.optional(layer.bias)) else None
    return {layer.data: data, 1: weight, layer.bias: bias}


def _integer_bias(rewriter: Rewriter, bias: Value, steps: Array, level: float) -> Quantized:
    """In `steps`, the unit of the sums. `level` is that of the result."""
    reals = bias.numpy()
    if (node := bias.made_by(*DEQUANTIZE)) and (found := quantization_of(node)):
        levels = node.input(0).numpy()
        reals = (
            None
            if levels is None
            else (levels.ravel() - np.array(found.zero_points)) * np.array(found.scales)
        )
    if reals is None:
        raise Refusal("its bias is no constant")
    exact = reals.ravel().astype(np.float64) / steps
    # Half of the range is left for the sum of the products.
    if not (abs(exact) < 2**30).all() or (abs(np.rint(exact) - exact) * steps > _FINEST_BIAS * level).any():
        raise Refusal("its bias does not fit the scale of its sums")
    stored = rewriter.constant(np.rint(exact).astype(np.int32), name=bias.name)
    return Quantized(stored, Quantization.of(steps, 0))
