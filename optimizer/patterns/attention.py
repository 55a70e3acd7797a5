"""Attention, and the rotary embedding of its queries and keys."""

from __future__ import annotations

from optimizer.ir.graph import Node, present
from optimizer.ir.traits import PRODUCTS, REARRANGING
from optimizer.ir.view import GraphView
from optimizer.patterns.matcher import ANY, Add, Mul, Op, Var
from optimizer.patterns.neighbours import operands, path_back, row_after, varying

_ON_SCORES = ("Add", "Sub", "Mul", "Div", "Where", "Cast", "Reshape")
_ON_HEADS = (*REARRANGING, "Add", "Mul", "Div", "Cast", "Split", "Slice", "Gather", "Concat", "Expand")

# PyTorch zeroes the rows that are masked throughout.
NAN_GUARD = Op("Where", Op("IsNaN", Op("Softmax").named("weights")), ANY, Var("weights"))

# x · cos + concat(-x₂, x₁) · sin
_HALF = Op("Slice Split")
ROTARY_EMBEDDING = Add(Mul(), Mul(Op("Concat", Op("Neg", _HALF).named("negated"), _HALF)))


def attention(softmax: Node, view: GraphView) -> list[Node]:
    """The nodes from the product with the values back to that of queries and keys."""
    scores = path_back(operands(softmax, view)[0], view, _ON_SCORES, ["MatMul"], 8)
    if not scores or len(varying(scores[-1], view)) < 2:
        return []
    weights = [softmax, *[each for each in view.readers(softmax.output) if each.op == "Where"][:1]]
    weights += row_after(weights[-1], view, ["Cast"], ["Cast"], ["Mul"], ["Reshape"], ["Reshape"], ["MatMul"])
    return [*reversed(weights), *scores] if weights[-1].op == "MatMul" else []


def heads(core: list[Node], view: GraphView) -> list[list[Node]]:
    """For an `attention`, the paths from its queries, keys and values back to their dense layers, if any."""
    inputs = present([*view.inputs(core[-1]), view.input(core[0], 1)])
    return [path_back(value, view, _ON_HEADS, PRODUCTS, 16) for value in inputs]
