"""Attention, and the rotary embedding of its queries and keys."""

from __future__ import annotations

from optimizer.ir.graph import Node, present
from optimizer.ir.traits import PRODUCTS, REARRANGING
from optimizer.ir.view import GraphView
from optimizer.patterns.matcher import ANY, Add, Mul, Op, Var
from optimizer.patterns.neighbours import path_back, row_after, varying

_ON_SCORES = ("Add", "Sub", "Mul", "Div", "Where", "Cast", "Reshape")
_ON_HEADS = (*REARRANGING, "Add", "Mul", "Div", "Cast", "Split", "Slice", "Gather", "Concat", "Expand")

# PyTorch zeroes the rows that are masked throughout.
NAN_GUARD = Op("Where", Op("IsNaN", Op("Softmax").named("weights")), ANY, Var("weights"))

# x · cos + concat(-x₂, x₁) · sin
_HALF = Op("Slice Split")
ROTARY_EMBEDDING = Add(Mul(), Mul(Op("Concat", Op("Neg", _HALF).named("negated"), _HALF)))


def attention(softmax: Node, view: GraphView) -> list[Node]:
    """The nodes from the product with the values back to that of queries and keys."""
    scores = path_back(view.operand(softmax, 0), view, _ON_SCORES, ["MatMul"], 8)
    if not scores or len(varying(scores[-1], view)) < 2:
        return []
    weights = [softmax, *[each for each in view.readers(softmax.output) if each.op == "Where"][:1]]
    weights += row_after(weights[-1], view, ["Cast"], ["Cast"], ["Mul"], ["Reshape"], ["Reshape"], ["MatMul"])
    return [*reversed(weights), *scores] if weights[-1].op == "MatMul" else []


def heads(core: list[Node], view: GraphView) -> list[list[Node]]:
    """For an `attention`, the paths from its queries, keys and values back to their dense layers, if any."""
    inputs = present([*view.inputs(core[-1]), view.input(core[0], 1)])
    return [path_back(value, view, _ON_HEADS, PRODUCTS, 16) for value in inputs]


def joint_split(gemm: Node, view: GraphView) -> Node | None:
    """The Split into queries, keys and values, behind a Gemm of rows with a bias, as GPT-2 has it."""
    reshape = view.only_reader(gemm.output, "Reshape") if view.input(gemm, 2) else None
    split = reshape and view.only_reader(reshape.output, "Split")
    if not reshape or not split or len(split.outputs) != 3 or (rank := reshape.output.rank or 0) < 3:
        return None
    keeps_columns = (reshape.output.shape or ())[-1:] == (gemm.output.shape or ())[-1:]
    return split if keeps_columns and split.attr("axis") % rank == rank - 1 else None
