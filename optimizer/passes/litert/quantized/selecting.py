"""Built-ins that only select elements work on the integers, so quantizers move across them, and cancel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import QUANTIZE
from optimizer.ir.tensor import Tensor
from optimizer.ir.types import type_name
from optimizer.passes.litert.emitting import emit
from optimizer.passes.litert.quantized.nodes import Quantized, Result, emit_quantized
from optimizer.passes.litert.quantized.operands import float_builtin, fused_with, source_of
from optimizer.passes.litert.quantized.quantizers import (
    RANGES,
    add_quantizer,
    quantization_of,
    rounded,
)
from optimizer.targets.litert.builtins import DOMAIN

# Each element of the result is one of these inputs, or zero. So they commute with a Quantize.
SELECTING = {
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


def _data_slots(node: Node) -> Sequence[int]:
    return SELECTING[float_builtin(node)] or range(len(node.inputs))


def _on_integers(
    rewriter: Rewriter, node: Node, operands: dict[int, Quantized], result: Result
) -> list[Value]:
    if node.op == "Transpose":
        return rewriter.clone(node, [operands[0].value]).outputs
    return emit_quantized(rewriter, node, operands, result)


@rule("Transpose", *(f"{DOMAIN}::{name}" for name in SELECTING))
def select_integers(node: Node, rewriter: Rewriter) -> Outcome:
    """A built-in that only selects among dequantized elements selects among the integers."""
    if float_builtin(node) not in SELECTING or node.op_type in _BOUNDS:
        return None
    operands = {slot: source for slot in _data_slots(node) if (source := source_of(node.optional(slot)))}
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
    source = source_of(node.input(0))
    if source is None or (source.value.dtype, source.quantization) != (
        node.output.dtype,
        quantization_of(node),
    ):
        return None
    if node.output.is_output and (source.value.is_output or source.value.producer is None):
        return None  # each output needs a tensor of its own
    rewriter.replace(node, source.value)
    return f"{node.label} undoes the Dequantize before it."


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
    if not (found := fused_with(node)) or not (clamp := _clamp(found[0])):
        return None
    dtype, quantization = found[1]
    levels = rounded(np.array(clamp[1:]), quantization.scales[0], quantization.zero_points[0], dtype)
    if tuple(levels.tolist()) != RANGES[dtype] or any(map(math.isnan, clamp[1:])):
        return None
    rewriter.edit(node, [clamp[0], *node.inputs[1:]])
    return f"{node.label} saturates within the bounds of {found[0].label}."


@rule(*QUANTIZE)
def pad_with_zero_point(node: Node, rewriter: Rewriter) -> Outcome:
    """A filling that is quantized as 0 is, such as -inf behind a Relu, needs only a PAD."""
    if not (found := fused_with(node)) or found[0].op_type != "PADV2":
        return None
    pad, (dtype, quantization) = found
    (scale,), (zero,), filling = quantization.scales, quantization.zero_points, pad.input(2).numpy()
    if filling is None or np.isnan(filling).any() or rounded(filling, scale, zero, dtype).item() != zero:
        return None
    rewriter.edit(node, [emit(rewriter, "PAD", *pad.inputs[:2], succeeds=pad), *node.inputs[1:]])
    return f"{pad.label} pads with zeros, which {node.label} turns into the same integer."


def _stems_from_integers(value: Value) -> bool:
    """Whether to quantize it sooner can spare a conversion."""
    reached = [value]
    for each in reached:
        if source_of(each):
            return True
        if each.producer and (name := float_builtin(each.producer)) in SELECTING:
            reached += [
                v for slot in _data_slots(each.producer) if (v := each.producer.input(slot)) not in reached
            ]
        elif each.producer and name and any(map(source_of, each.producer.inputs)):
            return True
    return False


@rule(*QUANTIZE)
def quantize_before_selecting(node: Node, rewriter: Rewriter) -> Outcome:
    """A Quantize moves above a built-in that only selects elements, towards the one that computes them."""
    if not (found := fused_with(node)) or float_builtin(found[0]) not in SELECTING:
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
