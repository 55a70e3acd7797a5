"""Padding that the target refuses, done by other operators."""

from __future__ import annotations

import functools

import numpy as np

from optimizer.builders.formulas import gathered
from optimizer.builders.operands import clone_pad
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import widths_of
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.tensor import Array
from optimizer.ir.types import FLOATS
from optimizer.ir.windows import Window
from optimizer.phrases import listed


@rule("Pad")
def pad_by_parts(node: Node, rewriter: Rewriter) -> Outcome:
    """A Pad that the target refuses is a Concat with its filling, or a Gather of the elements it repeats."""
    x, mode = node.input(0), node.attr("mode")
    shape, widths = x.static_shape, widths_of(node, x.rank)
    if not shape or not widths or not any(widths) or 0 in shape:
        return None
    rank = len(shape)
    if min(widths) < 0:
        return Refusal("it also crops")
    axes = [axis for axis in range(rank) if widths[axis] or widths[axis + rank]]
    if 1 in axes and len(axes) > 1:  # a Pad of the others often stays on the target
        others = [0 if i % rank == 1 else width for i, width in enumerate(widths)]
        rest = clone_pad(rewriter, node, x, others)
        if not rewriter.target.refuses(rest, rewriter.view):
            x, axes = rest.output, [1]
    for axis in axes:
        margins = widths[axis], widths[axis + rank]
        if mode == "constant":
            x = _filled(rewriter, node, x, axis, margins)
        elif mode != "edge" and max(margins) >= shape[axis]:
            return Refusal(f"it pads by more than axis {axis} holds, where runtimes differ")
        else:
            x = gathered(rewriter, x, axis, np.pad(np.arange(shape[axis]), margins, mode))
    rewriter.replace(node, x)
    how = "a Concat with the filling" if mode == "constant" else "a Gather"
    return f"{how[0].upper()}{how[1:]} pads axis {listed(map(str, axes))} in place of {node.label}."


def _filled(rewriter: Rewriter, pad: Node, x: Value, axis: int, margins: tuple[int, int]) -> Value:
    filling = pad.optional(2) or rewriter.constant(pad.attr("value", 0), x.dtype)
    shape = x.static_shape or ()
    sizes = ([*shape[:axis], width, *shape[axis + 1 :]] if width else None for width in margins)
    before, after = (rewriter.add("Expand", filling, rewriter.constant(s)) if s else None for s in sizes)
    return rewriter.add("Concat", *filter(None, (before, x, after)), axis=axis)


@rule("AveragePool")
def count_pool_padding(node: Node, rewriter: Rewriter) -> Outcome:
    """An average that leaves out the padding is one that counts it, times a constant for each window."""
    x, kernel = node.input(0), node.attr("kernel_shape")
    shape, result = x.static_shape, node.output.static_shape
    if not shape or not result or x.dtype not in FLOATS:
        return None
    if max(Window(node).dilations) > 1:
        return Refusal("its window is dilated")
    if x.made_by(*DEQUANTIZE):
        return Refusal("it is quantized, and the Mul after it would not be")
    befores, afters, shares = zip(*(_windows(node, *each) for each in enumerate(result[2:])), strict=True)
    pads = [*befores, *afters]
    if not all(0 <= width < size for width, size in zip(pads, [*kernel, *kernel], strict=True)):
        return Refusal("a pool's padding must be smaller than its window")
    y = rewriter.clone(node, pads=pads, count_include_pad=1, ceil_mode=None, auto_pad=None).output
    share = functools.reduce(np.multiply.outer, shares)
    if (share != 1).any():
        y = rewriter.add("Mul", y, rewriter.constant(1 / share, x.dtype))
    rewriter.replace(node, y)
    return f"{node.label} now counts its padding of {pads}, and the averages at the border are scaled back."


def _windows(pool: Node, i: int, count: int) -> tuple[int, int, Array]:
    """On one spatial axis: the pads that all windows need, and the share of each window that counts."""
    window = Window(pool)
    size, width, starts = window.input_shape[i + 2], window.kernel[i], np.arange(count) * window.strides[i]
    before, needed = window.padding(i, max(count, 1))
    after = needed if window.is_same else window.after[i]
    if pool.attr("count_include_pad") and needed > after:
        raise Refusal("runtimes differ on whether what hangs over its padding is counted")
    low, high = (0, before + size + after) if pool.attr("count_include_pad") else (before, before + size)
    counted = np.minimum(starts + width, high) - np.maximum(starts, low)
    return before, max(needed, 0), counted / width


RULES = (pad_by_parts, count_pool_padding)
