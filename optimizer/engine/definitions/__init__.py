"""An operator written in simpler ones, by its definition."""

from __future__ import annotations

from optimizer.engine.definitions.bodies import inline_body
from optimizer.engine.definitions.stable import STABLE
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value


def expand(node: Node, rewriter: Rewriter, opset: int | None = None) -> list[Value | None]:
    """New nodes of the rewriter's opset that compute the node's outputs. Nothing reads them yet.

    `opset` is the one that gives the node its meaning, if that is another. Raises `Refusal`.
    """
    opset = opset or rewriter.opset
    if node.op in STABLE:
        return STABLE[node.op](node, rewriter, opset)
    if node.op in ("LogCumSumExp", "ReduceLogSumExp"):
        raise Refusal(f"the definition of {node.op} overflows where the operator does not")
    if node.op == "DynamicQuantizeLinear":
        raise Refusal("the definition of DynamicQuantizeLinear divides by 0 where all elements are 0")
    return inline_body(node, rewriter, opset)
