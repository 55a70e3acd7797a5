"""Pools, ArgMax, ArgMin and Hardmax in other operators."""

from __future__ import annotations

import functools
import math

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import cast, formula, gathered, known_shape, widened
from optimizer.builders.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.windows import Window

_LONGEST_WINDOW = 8


def _size(node: Node, axis: int) -> int:
    if not isinstance(size := known_shape(node.input(0))[axis], int):
        raise Refusal(f"the size of axis {axis} is open")
    return size


@rule("AveragePool", "MaxPool")
def pool_by_taps(node: Node, rewriter: Rewriter) -> Outcome:
    """A pool is, on each axis, the maximum or mean of one Gather for each place in its window."""
    add, kernel, result = formula(rewriter), node.attr("kernel_shape"), node.output.static_shape
    if result is None or any(value.is_used for value in node.outputs[1:]):
        return None
    is_max, window = node.op == "MaxPool", Window(node)
    if node.attr("auto_pad") != "NOTSET" or max(kernel) > _LONGEST_WINDOW:
        return Refusal(f"it pads by itself, or its window is longer than {_LONGEST_WINDOW}")
    y = node.input(0) if is_max else widened(rewriter, node.input(0))
    for i, (stride, gap) in enumerate(zip(window.strides, window.dilations, strict=True)):
        axis, size = 2 + i, _size(node, 2 + i)
        taps = np.arange(kernel[i])[:, None] * gap + np.arange(result[axis]) * stride - window.before[i]
        inside = (taps >= 0) & (taps < size)
        if not inside.any(axis=0).all():
            return Refusal("one of its windows holds only padding")
        if is_max:  # an element that is read twice changes no maximum
            places = np.where(inside, taps, np.where(inside, taps, -1).max(axis=0))
        else:
            places = np.where(inside, taps, size)
            if not inside.all():
                widths = [int(each == len(result) + axis) for each in range(2 * len(result))]
                y = add_with(rewriter, "Pad", y, {"pads": widths}).output
        parts = [gathered(rewriter, y, axis, each) for each in places]
        y = functools.reduce(functools.partial(add, "Max" if is_max else "Add"), parts)
        if not is_max:
            if node.attr("count_include_pad") and taps.max() >= size + window.after[i]:
                return Refusal("its last window overhangs the padding, which runtimes count differently")
            counted = np.ones_like(inside) if node.attr("count_include_pad") else inside
            counts = counted.sum(axis=0).reshape(-1, *[1] * (len(kernel) - i - 1))
            y = add("Div", y, rewriter.constant(counts, y.dtype))
    rewriter.replace(node, cast(rewriter, y, node.output.dtype))
    return "Gathers fetch the elements of its windows, axis by axis."


@rule("LpPool")
def lp_pool_by_average(node: Node, rewriter: Rewriter) -> Outcome:
    """An LpPool is the root of an AveragePool of powers, times the size of the window."""
    add, power = formula(rewriter), node.attr("p")
    if node.attr("ceil_mode") or node.attr("auto_pad") != "NOTSET":
        return Refusal("it rounds or pads by itself")
    y = add("Pow", add("Abs", widened(rewriter, node.input(0))), power)
    y = rewriter.add("AveragePool", y, **node.attrs | {"p": None, "count_include_pad": 1})
    y = add("Pow", add("Mul", y, math.prod(node.attr("kernel_shape"))), 1 / power)
    rewriter.replace(node, cast(rewriter, y, node.output.dtype))
    return "An AveragePool adds up the powers."


@rule("ArgMax", "ArgMin")
def last_index_from_first(node: Node, rewriter: Rewriter) -> Outcome:
    """The last index of an extreme is its first index on the reversed axis, counted from the end."""
    if not node.attr("select_last_index"):
        return None
    size = _size(node, axis := node.attr("axis"))
    turned = gathered(rewriter, node.input(0), axis, np.arange(size)[::-1].copy())
    first = rewriter.clone(node, [turned], select_last_index=None).output
    rewriter.replace(node, formula(rewriter)("Sub", size - 1, first))
    return "It looks for the first on the reversed axis."


@rule("Hardmax")
def hardmax_by_argmax(node: Node, rewriter: Rewriter) -> Outcome:
    """A Hardmax marks the place that ArgMax finds."""
    x, rank = node.input(0), len(known_shape(node.input(0)))
    axis = node.attr("axis") % rank
    if rewriter.opset < 13 and axis != rank - 1:
        return Refusal("before opset 13 it works on several axes at once")
    places = np.arange(_size(node, axis), dtype=np.int32).reshape(-1, *[1] * (rank - axis - 1))
    best = cast(rewriter, rewriter.add("ArgMax", x, axis=axis), TensorProto.INT32)
    rewriter.replace(node, cast(rewriter, rewriter.add("Equal", best, rewriter.constant(places)), x.dtype))
    return "An Equal marks the place that ArgMax finds."
