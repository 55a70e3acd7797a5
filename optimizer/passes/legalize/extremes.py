"""Minima and maxima, for a target that has only Max and MaxPool."""

from __future__ import annotations

import math
from typing import Any

from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.types import FLOATS
from optimizer.shapes.intervals import interval_of

_CHANNELS_AS_ROWS = (0, 2, 1, 3)


@rule("Min")
def min_as_max(node: Node, rewriter: Rewriter) -> Outcome:
    """min(a, b) is -max(-a, -b)."""
    if node.output.dtype not in FLOATS:
        return None
    largest = rewriter.add("Max", *(rewriter.add("Neg", value) for value in present(node.inputs)))
    rewriter.replace(node, rewriter.add("Neg", largest))
    return f"{node.label} is the negative of a Max of negatives."


@rule("ReduceMax", "ReduceMin")
def reduce_as_max_pool(node: Node, rewriter: Rewriter) -> Outcome:
    """The maximum or minimum over rows, columns or channels is a MaxPool with a window as large."""
    x, given = node.input(0), integers(node, "axes", 1)
    shape = x.static_shape
    if not given or not shape or 0 in shape or x.dtype not in FLOATS:
        return None
    axes = sorted({axis % len(shape) for axis in given})
    if len(shape) != 4 or 0 in axes or {1, 2} <= set(axes):
        return Refusal("a MaxPool covers only two axes of an image, and not the batch")
    is_min = node.op == "ReduceMin"
    if is_min and x.made_by(*DEQUANTIZE):
        return Refusal("it is quantized, and the Negs around a MaxPool would not be")
    order = _CHANNELS_AS_ROWS if 1 in axes else range(4)
    window = [shape[axis] if axis in axes else 1 for axis in order[2:]]
    # A MaxPool may turn -inf into the lowest float. Halving before and doubling after restores -inf.
    known = interval_of(x)
    factor = (-1 if is_min else 1) * (0.5 if math.isinf(known.high if is_min else known.low) else 1)
    around: list[tuple[str, dict[str, Any]]] = [("Transpose", {"perm": order})] * (1 in axes)
    x = _scaled(rewriter, x, factor)
    for op, attrs in (*around, ("MaxPool", {"kernel_shape": window}), *around):
        x = rewriter.add(op, x, **attrs)
    x = _scaled(rewriter, x, 1 / factor)
    rewriter.replace(node, x if node.attr("keepdims") else add_with_axes(rewriter, "Squeeze", x, axes))
    return f"A MaxPool with a window of {window[0]} × {window[1]} does the work of {node.label}."


def _scaled(rewriter: Rewriter, x: Value, factor: float) -> Value:
    if abs(factor) == 1:
        return x if factor == 1 else rewriter.add("Neg", x)
    return rewriter.add("Mul", x, rewriter.constant(factor, x.dtype))


RULES = (min_as_max, reduce_as_max_pool)
