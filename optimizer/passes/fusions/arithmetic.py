"""Arithmetic that does nothing, or that fewer operators can do."""

from __future__ import annotations

import math
from itertools import accumulate

import numpy as np
from onnx import TensorProto

from optimizer.builders import growth
from optimizer.builders.operands import add_with
from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers, scalar
from optimizer.ir.tensor import Array
from optimizer.ir.types import FLOATS
from optimizer.passes.fusions.affine import AFFINE_OPS, Affine, affine_of, rounded
from optimizer.passes.fusions.fillings import filling
from optimizer.passes.fusions.matching import either_order, holds_sizes, next_node, previous_node, spans
from optimizer.passes.fusions.regrouping import check_regrouping, longest_safe
from optimizer.phrases import listed

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Xor": 0}
_ORDERED = ("Sub", "Div", "Pow")
_LONGEST_RUN = 16


@rule(*_NEUTRAL)
def drop_neutral_operand(node: Node, rewriter: Rewriter) -> Outcome:
    """Adding 0, or multiplying by, dividing by or raising to 1, does nothing unless it broadcasts."""
    for x, operand in either_order(node):
        if (node.op in _ORDERED and x is not node.input(0)) or (fill := filling(operand)) is None:
            continue
        if node.op == "Mul" and fill == 0 and x.dtype in FLOATS:
            return Refusal("0 times NaN or infinity is NaN, so the product need not be 0")
        if fill != _NEUTRAL[node.op]:
            continue
        if scalar(operand, x) is None and not spans([x.shape], node.output.shape):
            return Refusal(f"its operand of {fill.item():g} may broadcast the other to a larger shape")
        turns_zero = x.dtype in FLOATS and node.op == ("Sub" if np.signbit(fill) else "Add") and fill == 0
        if turns_zero and (divider := rewriter.sensitivity.divider_of(node.output)):
            return Refusal(f"it turns -0 into 0, and {divider.label} can tell them apart")
        rewriter.replace(node, x)
        shown = str(fill.item()).lower() if fill.dtype == bool else f"{fill.item():g}"
        return f"Drop {node.label}: {node.op} with {shown} changes nothing."
    return None


@rule("Mul", "Div", "Add", "Sub")
def merge_constant_arithmetic(node: Node, rewriter: Rewriter) -> Outcome:
    """A run of Mul, Div, Add and Sub by constants is at most one Mul and one Add."""
    x = node.input(1) if node.input(0).const else node.input(0)
    # In float16 the order of the operators is often what keeps a value in range.
    if x.dtype not in (TensorProto.FLOAT, TensorProto.DOUBLE) or x.const or holds_sizes(node):
        return None
    if not next_node(node.output, *AFFINE_OPS):
        return None
    run, steps = _affine_run(node, x)
    totals = dict(enumerate(accumulate(steps, Affine.then), 1))
    lengths = [n for n, total in totals.items() if _saves_nodes(total, x, run[:n])]
    if not lengths:
        return None
    if rewriter.target.narrows and (layer := previous_node(x, "Conv")) and layer.input(1).const:
        return Refusal(f"{layer.label} did not take these over, and the compiler would fold one Mul into it")
    length = longest_safe(lengths, lambda n: check_regrouping(rewriter, steps[:n], run[n - 1].output))
    run, needed = run[:length], _needed(totals[length])
    constants = {op: rounded(constant, x.dtype) for op, constant in needed}
    operands = (value for each in run for value in present(each.inputs))
    growth.pay(rewriter, sum(constant.nbytes for constant in constants.values()), operands, run)
    result = x
    for op, constant in constants.items():
        result = rewriter.add(op, result, rewriter.constant(constant))
    rewriter.replace(run[-1].output, result)
    outcome = f"are {listed(f'one {op}' for op, _ in needed)}" if needed else "cancel out"
    return f"{operators(run)} in a row, all by constants, {outcome}."


def _needed(total: Affine) -> list[tuple[str, Array]]:
    return [("Mul", total.scale)] * total.scales + [("Add", total.shift)] * total.shifts


def _saves_nodes(total: Affine, x: Value, run: list[Node]) -> bool:
    needed = _needed(total)
    shape = np.broadcast_shapes(*(constant.shape for _, constant in needed))
    return len(needed) < len(run) and (shape == total.shape or spans([x.shape, shape], run[-1].output.shape))


def _affine_run(first: Node, x: Value) -> tuple[list[Node], list[Affine]]:
    run: list[Node] = []
    steps: list[Affine] = []
    shape: tuple[int, ...] = ()
    largest = 1
    node: Node | None = first
    while node and len(run) < _LONGEST_RUN and (step := affine_of(node, x, x.rank)):
        largest = max(largest, step.scale.size, step.shift.size)
        shape = np.broadcast_shapes(shape, step.shape)
        if math.prod(shape) > largest:
            break
        if node.op in ("Add", "Sub") and not step.shifts:
            break  # it may be there to turn -0 into 0
        run.append(node)
        steps.append(step)
        x = node.output
        node = next_node(x, *AFFINE_OPS)
    return run, steps


@rule("Mul")
def fuse_reciprocal(node: Node, rewriter: Rewriter) -> Outcome:
    """A Mul by a reciprocal is one Div."""
    for x, factor in either_order(node):
        inverse = previous_node(factor, "Reciprocal", "Div")
        if inverse is None or x is factor or x.dtype not in FLOATS:
            continue
        if inverse.op == "Reciprocal" or scalar(inverse.input(0), inverse.input(1)) == 1:
            rewriter.sensitivity.refuse_if_digits_count(node.output)
            rewriter.replace(node, rewriter.add("Div", x, inverse.inputs[-1]))
            return f"{node.label} multiplies by the reciprocal from {inverse.label}, which is one Div."
    return None


@rule("Div", "Mul")
def fuse_mean(node: Node, rewriter: Rewriter) -> Outcome:
    """A sum divided by the number of its terms is a mean."""
    total, divisor = previous_node(node.input(0), "ReduceSum"), scalar(node.input(1), node.input(0))
    if total is None or not divisor or node.output.dtype not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        return None
    x, axes = total.input(0), integers(total, "axes", 1)
    if x.shape is None or not axes:
        return None
    terms = [size for axis in axes if isinstance(size := x.shape[axis], int)]
    count = math.prod(terms)
    if len(terms) < len(axes) or not count:
        return None
    if divisor != (count if node.op == "Div" else float(rounded(np.array(1 / count), x.dtype))):
        return None
    rewriter.sensitivity.refuse_before_step(node.output)
    operands = {"axes": axes if rewriter.opset < 18 else total.input(1), "keepdims": total.attr("keepdims")}
    rewriter.replace(node, add_with(rewriter, "ReduceMean", x, operands).output)
    return f"{total.label} sums {count:,} terms and {node.label} divides by as many, which is one ReduceMean."


@rule("Neg", "Not", "Where")
def cancel_negation(node: Node, rewriter: Rewriter) -> Outcome:
    """Two negations cancel, and a Where can swap its sides instead of negating its condition."""
    negation = node.input(0).made_by("Neg" if node.op == "Neg" else "Not")
    if negation is None:
        return None
    rewriter.match(negation)
    if node.op == "Where":
        rewriter.edit(node, [negation.input(0), node.input(2), node.input(1)])
        return f"{node.label} swaps its two sides, and so needs no Not on its condition."
    rewriter.replace(node, negation.input(0))
    return f"{node.label} undoes {negation.label}, so the original is read instead."


RULES = (drop_neutral_operand, fuse_mean, merge_constant_arithmetic, fuse_reciprocal, cancel_negation)
