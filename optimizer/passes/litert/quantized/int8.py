"""Makes a built-in between Dequantize and Quantize compute on the integers.

One that has no such kernel stays float between a DEQUANTIZE and a QUANTIZE, which is as right, and slower.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import Array, Tensor, numpy_type
from optimizer.ir.types import type_name
from optimizer.passes.litert.emitting import emit
from optimizer.passes.litert.quantized.nodes import Quantized, Result, emit_conversion, emit_quantized
from optimizer.passes.litert.quantized.quantizers import (
    FLOAT,
    INT8,
    INT32,
    RANGES,
    UINT8,
    add_quantizer,
    quantization_of,
    rounded,
    store_as_floats,
    transposed_copies,
)
from optimizer.targets.litert.builtins import DOMAIN, builtin_of
from optimizer.targets.litert.quantization import Quantization, is_quantized


class _Layer(NamedTuple):
    """The slots of a built-in with weights."""

    data: int = 0
    bias: int = 2
    channels: int = 0  # the axis of the weight, at slot 1, that may have a scale for each index


_LAYERS = {
    "CONV_2D": _Layer(),
    "DEPTHWISE_CONV_2D": _Layer(channels=3),
    "FULLY_CONNECTED": _Layer(),
    "TRANSPOSE_CONV": _Layer(data=2, bias=3),
}
# The slots of the data of those that take any scales.
_RESCALING = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "BATCH_MATMUL"), (0, 1)),
    **dict.fromkeys(("GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN"), (0,)),
}
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")  # their result has the scale of their input
_FIXED_RESULTS = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}  # as int8
_SIGNED_ONLY = ("BATCH_MATMUL", "GELU", "MEAN", "SOFTMAX")
# Each element of the result is one of these inputs, or zero. So they commute with a Quantize.
_SELECTING = {
    **dict.fromkeys(
        """BROADCAST_TO DEPTH_TO_SPACE GATHER GATHER_ND MAX_POOL_2D MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN
        RESHAPE RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_DEPTH STRIDED_SLICE Transpose""".split(),  # noqa: SIM905
        (0,),
    ),
    "SPLIT": (1,),
    "PADV2": (0, 2),
    "CONCATENATION": (),  # all
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), (0, 1)),
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1"), (0,)),
}
_BOUNDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
# The ratios of scales that the fixed-point kernels of both LiteRT and XNNPACK can hold.
_LEAST_RATIO, _GREATEST_RATIO = 2.0**-8, 2.0**7
_LEAST_PRODUCT_RATIO, _GREATEST_PRODUCT_RATIO = 2.0**-31, 2.0**8
_NEAR_TIE = 2.0**-13  # of a level; what the multipliers of a fixed-point sum may be off by
_UNFUSED: dict[str, Any] = {"fused_activation_function": "NONE"}
_FINEST_BIAS = 1 / 16  # of a level of the result; rounding a float bias may move it by no more


def _name(node: Node | None) -> str:
    """Of a float built-in, or a Transpose."""
    if node is None or node.output.dtype != FLOAT or is_quantized(node):
        return ""
    return "Transpose" if node.op == "Transpose" else builtin_of(node) or ""


def _source(value: Value | None) -> Quantized | None:
    """The 8-bit integers that a tensor is dequantized from."""
    node = value.made_by(*DEQUANTIZE) if value else None
    quantization = quantization_of(node)
    if node is None or quantization is None or node.input(0).dtype not in (INT8, UINT8):
        return None
    return Quantized(node.input(0), quantization)


def _shifted(quantization: Quantization, old: int, new: int) -> Quantization:
    """What gives the same reals for integers of the other signedness."""
    shift = RANGES[new][0] - RANGES[old][0]
    zeros = tuple(zero + shift for zero in quantization.zero_points)
    return Quantization(quantization.scales, zeros, quantization.axis)


def _type_of_the_model(rewriter: Rewriter) -> int:
    """int8, unless weights need uint8: only its kernels take a zero point there, and only one scale."""
    layers = (node for node in rewriter.graph.nodes() if _name(node) in _LAYERS)
    weights = [each for node in layers if (each := _source(node.input(1))) and each.value.const]
    signed = [_shifted(each.quantization, each.value.dtype, INT8) for each in weights]
    is_unsigned = all(each.is_per_tensor for each in signed) and not all(each.is_symmetric for each in signed)
    return UINT8 if is_unsigned else INT8


integer_type = RunState(_type_of_the_model)


def _as_type(rewriter: Rewriter, source: Quantized, dtype: int) -> Quantized:
    old, stored = source.value.dtype, source.value.const
    if old == dtype:
        return source
    quantization = _shifted(source.quantization, old, dtype)
    if stored:
        flipped = stored.mapped(lambda q: (q.view(np.uint8) ^ 128).view(numpy_type(dtype)), dtype=dtype)
        return Quantized(rewriter.constant(flipped, name=source.value.name), quantization)
    reals = add_quantizer(rewriter, "DequantizeLinear", source.value, source.quantization, old)
    return Quantized(add_quantizer(rewriter, "QuantizeLinear", reals, quantization, dtype), quantization)


def _operand(rewriter: Rewriter, node: Node, slot: int) -> Quantized:
    source = _source(node.optional(slot))
    if source is None:
        raise Refusal(f"its input {slot} is not quantized to 8 bits, so it computes in float32")
    if not source.quantization.is_per_tensor and not (slot == 1 and node.op_type in _LAYERS):
        raise Refusal(f"its input {slot} has a scale for each channel, which its int8 kernel does not take")
    return _as_type(rewriter, source, integer_type(rewriter))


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
    quantization = _shifted(quantization, old, new)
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
    source, dtype = _source(node.output), integer_type(rewriter)
    if not source or not source.value.const or source.value.dtype == dtype:
        return None
    levels, quantization = _as_type(rewriter, source, dtype)
    rewriter.replace(node, add_quantizer(rewriter, "DequantizeLinear", levels, quantization, dtype))
    return f"The weight of {node.label} is stored as {type_name(dtype)}."


def _data_slots(node: Node) -> Sequence[int]:
    return _SELECTING[_name(node)] or range(len(node.inputs))


def _on_integers(
    rewriter: Rewriter, node: Node, operands: dict[int, Quantized], result: Result
) -> list[Value]:
    if node.op == "Transpose":
        return rewriter.clone(node, [operands[0].value]).outputs
    return emit_quantized(rewriter, node, operands, result)


@rule("Transpose", *(f"{DOMAIN}::{name}" for name in _SELECTING))
def select_integers(node: Node, rewriter: Rewriter) -> Outcome:
    """A built-in that only selects among dequantized elements selects among the integers."""
    if _name(node) not in _SELECTING or node.op_type in _BOUNDS:
        return None
    operands = {slot: source for slot in _data_slots(node) if (source := _source(node.optional(slot)))}
    kinds = {Result(each.value.dtype, each.quantization) for each in operands.values()}
    is_plain = node.attr("fused_activation_function") in (None, "NONE", "RELU")
    if len(operands) < len(_data_slots(node)) or len(kinds) > 1 or not is_plain:
        return None
    (result,) = kinds
    if not result.quantization.is_per_tensor:
        return None
    made = _on_integers(rewriter, node, operands, result)
    reals = (add_quantizer(rewriter, "DequantizeLinear", v, result.quantization, result.dtype) for v in made)
    rewriter.replace(node, *reals)
    return f"{node.label} moves {type_name(result.dtype)}, and is dequantized afterwards."


@rule(*QUANTIZE)
def drop_requantization(node: Node, rewriter: Rewriter) -> Outcome:
    """A Quantize with the scale and type of the Dequantize before it gives the same integers again."""
    source = _source(node.input(0))
    if source is None or (source.value.dtype, source.quantization) != (
        node.output.dtype,
        quantization_of(node),
    ):
        return None
    if node.output.is_output and (source.value.is_output or source.value.producer is None):
        return None  # each output needs a tensor of its own
    rewriter.replace(node, source.value)
    return f"{node.label} undoes the Dequantize before it."


def _fused_with(quantize: Node) -> tuple[Node, Result] | None:
    """The float built-in whose result only this Quantize reads."""
    maker, quantization = quantize.input(0).producer, quantization_of(quantize)
    if maker is None or not _name(maker) or len(maker.outputs) > 1 or quantization is None:
        return None
    is_sole = maker.output.only_consumer is quantize and quantize.output.dtype in (INT8, UINT8)
    return (maker, Result(quantize.output.dtype, quantization)) if is_sole else None


def _clamp(node: Node) -> tuple[Value, float, float] | None:
    """The tensor that a built-in clamps, and the bounds."""
    if node.op_type in _BOUNDS:
        return node.input(0), *_BOUNDS[node.op_type]
    for slot in (0, 1) if node.op_type in ("MAXIMUM", "MINIMUM") else ():
        bound, x = node.input(slot).const, node.input(1 - slot)
        if bound and bound.size == 1 and x.shape == node.output.shape:
            limit = bound.numpy().item()
            return (x, limit, math.inf) if node.op_type == "MAXIMUM" else (x, -math.inf, limit)
    return None


@rule(*QUANTIZE)
def drop_clamp_before_quantize(node: Node, rewriter: Rewriter) -> Outcome:
    """A Quantize saturates, so a clamp before it does nothing if its bounds are no tighter."""
    if not (found := _fused_with(node)) or not (clamp := _clamp(found[0])):
        return None
    dtype, quantization = found[1]
    levels = rounded(np.array(clamp[1:]), quantization.scales[0], quantization.zero_points[0], dtype)
    if tuple(levels.tolist()) != RANGES[dtype] or any(map(math.isnan, clamp[1:])):
        return None
    rewriter.edit(node, [clamp[0], *node.inputs[1:]])
    return f"{node.label} saturates within the bounds of {found[0].label}."


def _stems_from_integers(value: Value) -> bool:
    """Whether to quantize it sooner can spare a conversion."""
    reached = [value]
    for each in reached:
        if _source(each):
            return True
        if each.producer and (name := _name(each.producer)) in _SELECTING:
            reached += [
                v for slot in _data_slots(each.producer) if (v := each.producer.input(slot)) not in reached
            ]
        elif each.producer and name and any(map(_source, each.producer.inputs)):
            return True
    return False


@rule(*QUANTIZE)
def quantize_before_selecting(node: Node, rewriter: Rewriter) -> Outcome:
    """A Quantize moves above a built-in that only selects elements, towards the one that computes them."""
    if not (found := _fused_with(node)) or _name(found[0]) not in _SELECTING:
        return None
    maker, (dtype, quantization) = found
    if not _stems_from_integers(maker.output):
        return None
    operands = {}
    for slot in _data_slots(maker):
        if stored := maker.input(slot).const:
            parameters = quantization.scales[0], quantization.zero_points[0], dtype
            levels = rewriter.constant(Tensor.of(np.asarray(rounded(stored.numpy(), *parameters))))
        else:
            levels = add_quantizer(rewriter, "QuantizeLinear", maker.input(slot), quantization, dtype)
        operands[slot] = Quantized(levels, quantization)
    rewriter.replace(node, *_on_integers(rewriter, maker, operands, found[1]))
    return f"{maker.label} moves {type_name(dtype)}, which is quantized before it."


def _lands_on_ties(node: Node, level: float) -> bool:
    """Whether adding one constant puts results halfway between levels, as in `erf + 1` where 1 is 127.5."""
    terms = []
    for source in map(_source, node.inputs):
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
    if not (found := _fused_with(node)) or _name(found[0]) not in ("ADD", "SUB"):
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
    if not (found := _fused_with(node)) or (name := _name(found[0])) in _SELECTING:
        return None
    maker, wanted = found
    if not any(map(_source, maker.inputs)):
        return None
    dtype = integer_type(rewriter)
    result = Result(dtype, _shifted(wanted.quantization, wanted.dtype, dtype))
    try:
        operands = (_layer_operands if name in _LAYERS else _plain_operands)(rewriter, maker, result)
    except Refusal as refusal:
        raise Refusal(f"{maker.label} stays float: {refusal.reason}") from None
    (made,) = emit_quantized(rewriter, maker, operands, result)
    rewriter.replace(node, _as_type(rewriter, Quantized(made, result.quantization), wanted.dtype).value)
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
        if _shifted(result.quantization, result.dtype, INT8) != Quantization.of(*_FIXED_RESULTS[name]):  # type: ignore[arg-type]
            raise Refusal(f"the quantized {name} gives only the scale 1/{1 / _FIXED_RESULTS[name][0]:.0f}")
    elif name in ("MUL", "BATCH_MATMUL"):
        _require_ratios([math.prod(scales) / scale], _LEAST_PRODUCT_RATIO, _GREATEST_PRODUCT_RATIO)
    else:
        _require_ratios([each / scale for each in scales], _LEAST_RATIO**2, _GREATEST_RATIO)
    return dict(operands)


def _layer_operands(rewriter: Rewriter, node: Node, result: Result) -> dict[int, Quantized | None]:
    layer = _LAYERS[node.op_type]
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


@rule(*QUANTIZE, *DEQUANTIZE)
def lower_quantizer(node: Node, rewriter: Rewriter) -> Outcome:
    """A Quantize or Dequantize that no 8-bit built-in has absorbed is a built-in of its own."""
    if (quantization := quantization_of(node)) is None:
        return None
    if node.op in QUANTIZE:
        result, source = Result(node.output.dtype, quantization), _source(node.input(0))
        if result.dtype not in (INT8, UINT8):
            return None
        ratio = source.quantization.scales[0] / quantization.scales[0] if source else 0
        is_direct = source and not source.value.const and _LEAST_RATIO <= ratio <= _GREATEST_RATIO
        x = source if source and is_direct else node.input(0)
        rewriter.replace(node, emit_conversion(rewriter, node, x, result))
        return f"{node.label} becomes a QUANTIZE{' from one scale to another' * bool(is_direct)}."
    if node.input(0).const and node.input(0).dtype == INT32:
        store_as_floats(rewriter, node)
        return f"The int32 that {node.label} reads is no smaller than float32, so it is stored as that."
    if (source := _source(node.output)) is None:
        return None
    # XNNPACK unpacks only signed weights.
    source = _as_type(rewriter, source, INT8) if source.value.const else source
    rewriter.replace(node, emit_conversion(rewriter, node, source, None))
    return f"{node.label} becomes a DEQUANTIZE."
