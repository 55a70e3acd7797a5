"""Activations that exporters write out as arithmetic."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from optimizer.builders.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import scalar
from optimizer.ir.types import FLOATS
from optimizer.ir.view import GraphView
from optimizer.passes.fusions.affine import Affine, affine_of
from optimizer.passes.fusions.matching import are_private, clip_bounds, either_order, previous_node, require
from optimizer.passes.fusions.polynomials import Polynomial, computes, is_close, term
from optimizer.passes.fusions.regrouping import check_regrouping
from optimizer.patterns.activations import Gated, arithmetic, endings, gated

_TANH_SLOPE = math.sqrt(2 / math.pi)
_TANH_CUBE = 0.044715


def _is_gelu(gate: Node, found: Gated) -> bool:
    x = found.x
    argument: Polynomial = {(x,): 0.5**0.5}
    if gate.op == "Tanh":
        argument = {(x,): _TANH_SLOPE, (x, x, x): _TANH_SLOPE * _TANH_CUBE}
    return (
        are_private([*found.head, gate, *found.tail[1:]])
        and computes(gate.input(0), found.head, argument)
        and computes(found.result, found.tail, {(x,): 0.5, term(x, gate.output): 0.5})
    )


@rule("Erf", "Tanh")
def fuse_gelu(node: Node, rewriter: Rewriter) -> Outcome:
    """x · (1 + erf(x / √2)) / 2, or its approximation with tanh, is one Gelu."""
    found = next((each for each in gated(node, rewriter.view) if _is_gelu(node, each)), None)
    if found is None or found.x.dtype not in FLOATS:
        return None
    exact = node.op == "Erf"
    require(rewriter, "Gelu", 20)
    rewriter.sensitivity.refuse_if_digits_count(found.result)
    rewriter.replace(found.result, rewriter.add("Gelu", found.x, approximate=None if exact else "tanh"))
    formula = "x · (1 + erf(x / √2)) / 2" if exact else "the tanh approximation of Gelu"
    return f"The nodes around {node.label} compute {formula}, which is one Gelu."


class _Ramp(NamedTuple):
    """clip(slope · x + offset, 0, top)"""

    x: Value
    slope: float
    offset: float
    top: float
    steps: list[Affine]  # from x to the Clip, as the model has them


def _ramp(gate: Node) -> _Ramp | None:
    x = gate.input(0)
    if x.dtype not in FLOATS:
        return None
    if gate.op == "HardSigmoid":
        return _Ramp(x, gate.attr("alpha"), gate.attr("beta"), 1.0, [])
    bounds = clip_bounds(gate)
    if bounds is None or bounds[0] != 0 or not 0 < bounds[1] < math.inf:
        return None
    steps: list[Affine] = []
    for _ in range(2):
        if not (node := previous_node(x, "Add", "Mul", "Div")):
            break
        source, constant = next(((a, c) for a, b in either_order(node) if (c := scalar(b, a))), (x, 0.0))
        if not constant or (node.op == "Div" and source is not node.input(0)):
            break
        if not (step := affine_of(node, source, source.rank)):
            break
        steps.insert(0, step.flattened())
        x = source
    total = reduce(Affine.then, steps, Affine())
    slope, offset = total.scale.item(), total.shift.item()
    return _Ramp(x, slope, offset, bounds[1], steps) if offset and math.isfinite(slope + offset) else None


def _ending(gate: Node, view: GraphView, factors: list[Value], scale: float) -> Node | None:
    """The node after the gate that computes the product of the gate, these factors and the scale."""
    for last in endings(gate, view):
        nodes = arithmetic(last.output, [gate.output, *factors], view)
        if nodes and computes(last.output, nodes, {term(gate.output, *factors): scale}):
            return last if are_private([gate, *nodes[1:]]) else None
    return None


@rule("Clip", "HardSigmoid")
def fuse_hard_swish(node: Node, rewriter: Rewriter) -> Outcome:
    """x · clip(x + 3, 0, 6) / 6 is one HardSwish."""
    if not (ramp := _ramp(node)):
        return None
    x, slope, offset, top, _ = ramp
    if not is_close(slope / top, 1 / 6, x.dtype) or not is_close(offset / top, 0.5, x.dtype):
        return None
    if not (last := _ending(node, rewriter.view, [x], 1 / top)):
        return None
    require(rewriter, "HardSwish", 14)
    rewriter.sensitivity.refuse_if_digits_count(last.output)
    rewriter.replace(last, rewriter.add("HardSwish", x))
    return f"The nodes around {node.label} compute x · clip(x + 3, 0, 6) / 6, which is one HardSwish."


@rule("Clip", on_request=True)  # OpenVINO fuses the formula into a Conv, and not the operator
def fuse_hard_sigmoid(node: Node, rewriter: Rewriter) -> Outcome:
    """For a target that asks, clip(x + 3, 0, 6) / 6 or any other ramp from 0 to 1 is one HardSigmoid."""
    if not (ramp := _ramp(node)):
        return None
    x, slope, offset, top, steps = ramp
    product = None
    last = node if top == 1 else _ending(node, rewriter.view, [], 1 / top)
    if last is None:
        last = product = _ending(node, rewriter.view, [x], 1 / top)
    if last is None:
        return None
    require(rewriter, "HardSigmoid", 1)
    check_regrouping(rewriter, [*steps, Affine(np.array(1 / top), divisor=np.array(top))], last.output)
    result = rewriter.add("HardSigmoid", x, alpha=slope / top, beta=offset / top)
    rewriter.replace(last, rewriter.add("Mul", x, result) if product else result)
    formula = f"{'x · ' if product else ''}clip({slope / top:.4g} · x + {offset / top:.4g}, 0, 1)"
    rest = " and a Mul" if product else ""
    return f"The nodes around {node.label} compute {formula}: one HardSigmoid{rest}."


def _lacks_bound(node: Node, name: str, slot: int) -> bool:
    return node.op == "Clip" and name not in node.attrs and node.optional(slot) is None


@rule("Clip", "Relu")
def merge_clips(node: Node, rewriter: Rewriter) -> Outcome:
    """Two Clips or Relus in a row become one, which clips to the intersection of their ranges."""
    first = previous_node(node.input(0), "Clip", "Relu")
    if first is None or node.output.dtype not in FLOATS:
        return None
    inner, outer = clip_bounds(first), clip_bounds(node)
    if inner is None or outer is None:
        return None
    low, high = max(inner[0], outer[0]), min(inner[1], outer[1])
    if low > high:
        return None
    x = first.input(0)
    # A bound that is left out is the largest finite number, which infinity is not.
    bounds = {
        name: bound
        for slot, (name, bound) in enumerate((("min", low), ("max", high)), 1)
        if math.isfinite(bound) or not any(_lacks_bound(each, name, slot) for each in (first, node))
    }
    only_relus = first.op == node.op == "Relu"
    result = first.output if only_relus else add_with(rewriter, "Clip", x, bounds, node.output.dtype).output
    rewriter.match(first)
    rewriter.replace(node, result)
    return f"{first.label} and {node.label} are one node that keeps values from {low:g} to {high:g}."


RULES = (fuse_gelu, fuse_hard_swish, fuse_hard_sigmoid, merge_clips)
