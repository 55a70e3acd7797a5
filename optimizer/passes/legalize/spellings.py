"""Formulas that a target takes in one spelling and not in another."""

from __future__ import annotations

import math

from onnx import TensorProto

from optimizer.builders.decompositions.activations import gelu
from optimizer.builders.formulas import cast, formula, sliced, widened
from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with
from optimizer.engine.guards.narrowing import check_crossing
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.types import FLOATS
from optimizer.ir.windows import Window
from optimizer.passes.legalize.identities import has_no_sign
from optimizer.patterns.activations import PLAIN_GELU, spelled

# How far a constant of a Gelu may be off: to six decimals, or as it rounds to float16.
_ROUNDING: dict[int, float] = {TensorProto.FLOAT: 1e-6, TensorProto.FLOAT16: 2**-11}


@rule("Erf")
def respell_gelu(node: Node, rewriter: Rewriter) -> Outcome:
    """A Gelu that the target does not recognise is spelled as PyTorch does, in float32."""
    dtype = node.output.dtype
    if dtype not in _ROUNDING or not (found := spelled(node, rewriter.view, PLAIN_GELU)):
        return None
    if found.error > _ROUNDING[dtype]:
        return Refusal("its constants are only near those of a Gelu")
    source, last = found.values["x"], found.nodes[0]
    if last.output.rank != source.rank:
        return None
    rewriter.replace(last, cast(rewriter, gelu(formula(rewriter), node, widened(rewriter, source)), dtype))
    return f"The Gelu around {node.label} is now x · (erf(x / √2) + 1) · 0.5, in float32."


@rule("Div", "Reciprocal")
def inverse_root_as_pow(node: Node, rewriter: Rewriter) -> Outcome:
    """A Div by a square root is a Mul by the power -0.5."""
    root = node.input(len(node.inputs) - 1).made_by("Sqrt")
    if root is None:
        return None
    if not has_no_sign(root.input(0)):
        return Refusal(f"{root.label} may meet -0 or -inf, where a root and a power differ")
    y = rewriter.add("Pow", root.input(0), rewriter.constant(-0.5, node.output.dtype))
    rewriter.replace(node, rewriter.add("Mul", y, node.input(0)) if node.op == "Div" else y)
    return f"{node.label} divides by {root.label}, and the power -0.5 does both."


@rule("Split")
def split_at_rank_4(node: Node, rewriter: Rewriter) -> Outcome:
    """A Split of rank 3 that the target refuses is made with a fourth axis of size 1."""
    shape = node.input(0).static_shape
    if not shape or len(shape) != 3:
        return None
    lifted = reshape(rewriter, node.input(0), (*shape[:2], 1, shape[2]))
    split = rewriter.clone(node, [lifted, *node.inputs[1:]], axis=(0, 1, 3)[node.attr("axis")])
    parts = zip(split.outputs, node.outputs, strict=True)
    rewriter.replace(node, *(reshape(rewriter, new, old.shape or ()) for new, old in parts))
    return f"{node.label} splits at rank 4, between Reshapes."


@rule("MatMul")
def move_scale_across(node: Node, rewriter: Rewriter) -> Outcome:
    """A scalar factor on the left of a matrix product can stand on its right instead."""
    scale = node.input(0).made_by("Mul", "Div")
    if scale is None or node.output.dtype not in FLOATS:
        return None
    x, factor = scale.input(0), scale.input(1)
    if scale.op == "Mul" and x.const:
        x, factor = factor, x
    if not factor.const or factor.const.size != 1 or x.rank != scale.output.rank:
        return None
    number = abs(float(factor.const.numpy().item()))
    check_crossing(scale, number if scale.op == "Mul" else 1 / max(number, 1e-9))
    moved = rewriter.add(scale.op, node.input(1), rewriter.constant(factor.const.reshaped(())))
    rewriter.edit(node, [x, moved])
    return f"The factor of {scale.label} now scales the other operand."


@rule("Conv")
def conv_by_phases(node: Node, rewriter: Rewriter) -> Outcome:
    """A strided Conv along one axis is a shorter one, with the phases of its stride as channels."""
    x, filters = node.input(0), node.input(1)
    shape, kernel, result = x.static_shape, filters.static_shape, node.output.static_shape
    strides = node.attr("strides")
    if not shape or not kernel or not result or not strides or math.prod(shape[2:]) != shape[-1]:
        return None
    if (phases := math.gcd(kernel[-1], strides[-1])) == 1 or x.made_by(*DEQUANTIZE):
        return None
    window = Window(node, kernel[2:])
    *across, before = window.before
    if max(window.dilations) > 1 or window.is_same:
        return Refusal("it is dilated, or pads by itself")
    if any(across) or any(window.after[:-1]):
        return Refusal("it pads a second axis")
    read = (result[-1] - 1) * strides[-1] + kernel[-1]
    if before or read > shape[-1]:
        widths = [0] * 2 * len(shape)
        widths[len(shape) - 1], widths[-1] = before, max(read - before - shape[-1], 0)
        x = add_with(rewriter, "Pad", x, {"pads": widths}).output
    if read < before + shape[-1]:
        x = sliced(rewriter, x, len(shape) - 1, 0, read)

    def dealt(value: Value) -> Value:
        count, channels, *ones, length = value.static_shape or ()
        rows = reshape(rewriter, value, (count, channels, length // phases, phases))
        columns = rewriter.add("Transpose", rows, perm=[0, 1, 3, 2])
        return reshape(rewriter, columns, (count, channels * phases, *ones, length // phases))

    shorter = [*strides[:-1], strides[-1] // phases]
    rewriter.edit(
        node, [dealt(x), dealt(filters), *node.inputs[2:]], strides=shorter, pads=None, kernel_shape=None
    )
    return f"With {phases} phases as channels, its window is only {kernel[-1] // phases} long."


@rule("Mul")
def swap_factors(node: Node, rewriter: Rewriter) -> Outcome:
    """A product that the target takes only with its factors in the other order gets that order."""
    swapped = rewriter.clone(node, node.inputs[::-1])
    if rewriter.target.refuses(swapped, rewriter.view):
        return None
    rewriter.replace(node, swapped.output)
    return f"The factors of {node.label} change places."


RULES = (respell_gelu, inverse_root_as_pow, split_at_rank_4, move_scale_across, conv_by_phases, swap_factors)
