"""Reductions, normalizations and running sums in terms of others."""

from __future__ import annotations

import functools

import numpy as np

from optimizer.builders.decompositions.norms import GLOBAL_POOLS, deviation, per_channel
from optimizer.builders.formulas import END, cast, formula, known_shape, sliced, widened
from optimizer.builders.operands import add_with, add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import product
from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import integers
from optimizer.ir.tensor import numpy_type
from optimizer.ir.types import FLOATS

_MOST_FACTORS = 16


def _axes(node: Node) -> list[int]:
    rank, given = len(known_shape(node.input(0))), integers(node, "axes", 1)
    if given is None or (not given and node.attr("noop_with_empty_axes")) or not rank:
        raise Refusal("it is not known to reduce any axis")
    return sorted({axis % rank for axis in given or range(rank)})


@rule("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMean", "ReduceSumSquare")
def reduce_by_sum(node: Node, rewriter: Rewriter) -> Outcome:
    """A norm, a mean or the logarithm of a sum is a ReduceSum with a step before or after."""
    add, x, axes = formula(rewriter), node.input(0), _axes(node)
    if x.dtype not in FLOATS and node.op not in ("ReduceL1", "ReduceSumSquare"):
        return None
    y = x if node.op in ("ReduceL1", "ReduceSumSquare") else widened(rewriter, x)
    if node.op in ("ReduceL1", "ReduceL2", "ReduceSumSquare"):
        y = add("Abs", y) if node.op == "ReduceL1" else add("Mul", y, y)
    y = add_with(rewriter, "ReduceSum", y, {"axes": axes, "keepdims": node.attr("keepdims")}).output
    if node.op == "ReduceMean":
        count = product(known_shape(x)[axis] for axis in axes)
        if not isinstance(count, int) or not count:
            return Refusal("the number of elements in each mean is open")
        y = add("Div", y, count)
    elif node.op in ("ReduceL2", "ReduceLogSum"):
        y = add("Sqrt" if node.op == "ReduceL2" else "Log", y)
    rewriter.replace(node, cast(rewriter, y, x.dtype))
    return "A ReduceSum does the adding."


@rule("ReduceProd")
def product_by_factors(node: Node, rewriter: Rewriter) -> Outcome:
    """A product over short axes multiplies their slices."""
    x, axes = node.input(0), _axes(node)
    y = widened(rewriter, x)
    for axis in axes:
        size = known_shape(x)[axis]
        if not isinstance(size, int) or not 0 < size <= _MOST_FACTORS:
            return Refusal(f"axis {axis} is not known to have 1 to {_MOST_FACTORS} elements")
        factors = [sliced(rewriter, y, axis, i, i + 1) for i in range(size)]
        y = functools.reduce(functools.partial(rewriter.add, "Mul"), factors)
    y = y if node.attr("keepdims") else add_with_axes(rewriter, "Squeeze", y, axes)
    rewriter.replace(node, cast(rewriter, y, x.dtype))
    return "Its factors are sliced out and multiplied."


@rule(*GLOBAL_POOLS)
def global_pool_as_reduction(node: Node, rewriter: Rewriter) -> Outcome:
    """A global pool is a reduction of all axes behind the channels."""
    x, op = node.input(0), GLOBAL_POOLS[node.op]
    rewriter.replace(node, add_with_axes(rewriter, op, x, range(2, len(known_shape(x)))))
    return f"A {op} does the same."


@rule("BatchNormalization")
def batch_norm_by_arithmetic(node: Node, rewriter: Rewriter) -> Outcome:
    """A BatchNormalization for inference is (x - mean) * factor + bias."""
    add, x = formula(rewriter), node.input(0)
    if node.attr("training_mode") or len(node.outputs) > 1 or not node.attr("spatial", 1):
        return Refusal("it is not the plain form for inference")
    scale, bias, mean, variance = (widened(rewriter, node.input(slot)) for slot in range(1, 5))
    factor = add("Div", scale, cast(rewriter, deviation(rewriter, node, variance), scale.dtype))
    y = widened(rewriter, x)
    for op, vector in (("Sub", mean), ("Mul", factor), ("Add", bias)):
        y = add(op, y, per_channel(rewriter, cast(rewriter, vector, y.dtype), len(known_shape(x))))
    rewriter.replace(node, cast(rewriter, y, x.dtype))
    return "It is a Sub, a Mul and an Add for each channel."


@rule("LpNormalization")
def divide_by_norm(node: Node, rewriter: Rewriter) -> Outcome:
    """An LpNormalization divides by the norm, wherever that is not 0."""
    add, x = formula(rewriter), widened(rewriter, node.input(0))
    norm = add_with_axes(rewriter, f"ReduceL{node.attr('p')}", x, [node.attr("axis")])
    y = add("Div", x, add("Where", add("Equal", norm, 0), 1, norm))
    rewriter.replace(node, cast(rewriter, y, node.output.dtype))
    return "It divides by the norm, or by 1 where all elements are 0."


@rule("CumSum")
def plain_running_sum(node: Node, rewriter: Rewriter) -> Outcome:
    """A CumSum that runs backwards is one on the reversed axis, and an exclusive one is shifted by one."""
    x, given = node.input(0), node.input(1).ints()
    if given is None or not (node.attr("reverse") or node.attr("exclusive")):
        return None
    axis, shape = given[0] % len(known_shape(x)), x.static_shape

    def turned(value: Value) -> Value:
        return sliced(rewriter, value, axis, -1, -END, -1) if node.attr("reverse") else value

    y = rewriter.add("CumSum", turned(x), node.input(1))
    if node.attr("exclusive"):
        if shape is None or shape[axis] < 2:
            return Refusal("its sizes are open, or its axis is too short to shift")
        zeros = rewriter.constant(np.zeros((*shape[:axis], 1, *shape[axis + 1 :]), numpy_type(x.dtype)))
        y = rewriter.add("Concat", zeros, sliced(rewriter, y, axis, 0, -1), axis=axis)
    rewriter.replace(node, turned(y))
    return "A plain CumSum does the adding, and Slices turn or shift its axis."
