"""Rewrites that cost time or the last digits, for a target that has no CPU to leave an operator to."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import cast, fixed_shape, formula, sliced
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Role, Value, present
from optimizer.ir.operands import integers
from optimizer.ir.traits import CONTAINERS, IGNORING_VALUES, STEPPING
from optimizer.passes.transposes.group_norms import write_out_group_norm
from optimizer.targets.litert.windows import axes_of

_HALF, _FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT
# P in erf(x) = tanh(x · P(x²)), from the constant up. It is fitted to 1e-7 of erf, and positive everywhere.
_ERF = (1.12837927, 0.102769054, -1.91825299e-4, -6.19791307e-4, 8.76406303e-5, -5.66916797e-6, 1.41902471e-7)
_LONGEST_FRAME = 4096
_INDIFFERENT = CONTAINERS | IGNORING_VALUES | {"CastLike", "Constant", "Identity"}


def _widened(rewriter: Rewriter, value: Value, reader: Node) -> Value:
    if value.const:
        return rewriter.constant(value.const.mapped(np.asarray, dtype=_FLOAT), name=value.name)
    narrowing = value.made_by("Cast")
    if narrowing and narrowing.input(0).dtype == _FLOAT:
        # A Cast of the model's own stays where its rounding can make a whole step, or is all that it is for.
        shows = reader.op in STEPPING or reader.op in ("Cast", "IsInf")
        if narrowing.role is Role.LEGALIZATION or not shows:
            return narrowing.input(0)
    return value if reader.op == "Cast" and reader.output.dtype == _FLOAT else cast(rewriter, value, _FLOAT)


@rule(ANY_OP, on_request=True)
def compute_in_float32(node: Node, rewriter: Rewriter) -> Outcome:
    """A float16 operator runs in float32, and hands its result unrounded to the next that does."""
    types = {value.dtype for value in (*present(node.inputs), *node.outputs)}
    if _HALF not in types or node.bodies or not node.is_standard or node.op in _INDIFFERENT:
        return None
    if node.op == "Cast" and TensorProto.DOUBLE in types:  # two Casts gain nothing, and would merge again
        return None
    if node.op == "Cast" and types == {_HALF, _FLOAT}:
        x = node.input(0)
        if x.dtype == _FLOAT or x.const or (source := _widened(rewriter, x, node)) is x:
            return None
        rewriter.replace(node, source)
        return f"{node.label} gets its input in float32 already."
    inputs = [_widened(rewriter, v, node) if v and v.dtype == _HALF else v for v in node.inputs]
    changes: dict[str, Any] = {}
    if node.op == "Cast" and node.attr("to") == _HALF:
        changes["to"] = _FLOAT
    elif node.op == "ConstantOfShape":
        changes["value"] = node.attr("value").mapped(np.asarray, dtype=_FLOAT)
    results = rewriter.clone(node, inputs, **changes).outputs
    if any(value.dtype == _HALF for value in results):
        return Refusal("its result would still be float16")
    pairs = zip(node.outputs, results, strict=True)
    rewriter.replace(node, *(cast(rewriter, new, old.dtype or new.dtype) for old, new in pairs))
    return f"{node.label} runs in float32, since {rewriter.target} does not compute in float16."


@rule(*write_out_group_norm.roots, on_request=True)
def group_norm_in_any_layout(node: Node, rewriter: Rewriter) -> Outcome:
    """A group norm is written out with its channels and positions apart, so that it can run channels-last."""
    return write_out_group_norm.function(node, rewriter, True)


@rule("Erf", on_request=True)
def erf_by_tanh(node: Node, rewriter: Rewriter) -> Outcome:
    """Erf is the Tanh of a polynomial, to within the rounding of float32."""
    add, x = formula(rewriter), node.input(0)
    if x.dtype != _FLOAT:
        return None
    square = add("Mul", x, x)
    total = add("Add", add("Mul", square, _ERF[-1]), _ERF[-2])
    for coefficient in _ERF[-3::-1]:
        total = add("Add", add("Mul", total, square), coefficient)
    rewriter.replace(node, add("Tanh", add("Mul", total, x)))
    return "The Tanh of a polynomial takes its place."


@rule("ReduceLogSumExp", on_request=True)
def log_sum_exp_by_parts(node: Node, rewriter: Rewriter) -> Outcome:
    """A ReduceLogSumExp takes the maximum out of its sum, so that no power overflows."""
    add, x = formula(rewriter), node.input(0)
    if x.dtype != _FLOAT or (integers(node, "axes", 1) == [] and node.attr("noop_with_empty_axes")):
        return None
    largest = float(np.finfo(np.float32).max)
    peak = add("Clip", rewriter.add("ReduceMax", *node.inputs), -largest, largest)
    total = rewriter.add("ReduceSum", add("Exp", add("Sub", x, peak)), *node.inputs[1:])
    rewriter.replace(node, reshape(rewriter, add("Add", add("Log", total), peak), fixed_shape(node.output)))
    return "It is the maximum, plus the logarithm of a sum of powers below it."


@rule("ConvTranspose", on_request=True)
def conv_of_spread_input(node: Node, rewriter: Rewriter) -> Outcome:
    """A ConvTranspose is a Conv with the mirrored filter, of an input with zeros between its elements."""
    x, weight, group = node.input(0), node.input(1), node.attr("group")
    channels, each, *kernel = fixed_shape(weight)
    axes = axes_of(node, rewriter.view)[-len(kernel) :]
    weight = reshape(rewriter, weight, (group, channels // group, each, math.prod(kernel)))
    weight = rewriter.add(
        "Transpose", sliced(rewriter, weight, 3, -1, -math.prod(kernel) - 1, -1), perm=(0, 2, 1, 3)
    )
    weight = reshape(rewriter, weight, (group * each, channels // group, *kernel))
    x = rewriter.add("Transpose", x, perm=(0, *range(2, 2 + len(axes)), 1))
    before, after = [], []
    for place, axis in enumerate(axes, 1):
        shape = fixed_shape(x)
        if axis.stride > 1:
            x = reshape(rewriter, x, (math.prod(shape[: place + 1]), 1, math.prod(shape[place + 1 :])))
            x = rewriter.add("Pad", x, rewriter.constant([0, 0, 0, 0, axis.stride - 1, 0]))
            x = reshape(rewriter, x, (*shape[:place], shape[place] * axis.stride, *shape[place + 1 :]))
        reach = (axis.kernel - 1) * axis.dilation
        before.append(reach - axis.before)
        after.append(reach - axis.after - (axis.stride - 1))
    x = rewriter.add("Pad", x, rewriter.constant([0, *before, 0, 0, *after, 0]))
    x = rewriter.add("Transpose", x, perm=(0, len(axes) + 1, *range(1, 1 + len(axes))))
    y = rewriter.add("Conv", x, weight, node.optional(2), group=group, dilations=node.attr("dilations"))
    rewriter.replace(node, y)
    return "Zeros go between its elements, and a Conv with the mirrored filter follows."


@rule("STFT", on_request=True)
def stft_as_conv(node: Node, rewriter: Rewriter) -> Outcome:
    """An STFT of a real signal is a strided Conv whose filters are the windowed waves."""
    x, hop, window = node.input(0), node.input(1).ints(), node.optional(2)
    lengths = list(fixed_shape(window)) if window else node.input(3).ints()
    batch, samples, *parts = fixed_shape(x)
    if not hop or not lengths or lengths[0] > _LONGEST_FRAME or parts == [2]:
        return Refusal("its signal is complex, or its frames are too long or not constant")
    length = lengths[0]
    bins = length // 2 + 1 if node.attr("onesided") else length
    angles = np.outer(np.arange(bins), np.arange(length)) % length * (2 * np.pi / length)
    waves = rewriter.constant(np.stack([np.cos(angles), -np.sin(angles)], 1).reshape(-1, 1, length), x.dtype)
    filters = rewriter.add("Mul", waves, window) if window else waves
    y = rewriter.add("Conv", reshape(rewriter, x, (batch, 1, samples)), filters, strides=hop)
    y = rewriter.add("Transpose", y, perm=(0, 2, 1))
    rewriter.replace(node, reshape(rewriter, y, (batch, fixed_shape(y)[1], bins, 2)))
    return f"A Conv with {2 * bins} windowed waves as its filters takes its place."


RULES = (erf_by_tanh, log_sum_exp_by_parts, conv_of_spread_input, stft_as_conv)
