"""An If whose condition is known."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.operands import number
from optimizer.phrases import counted


@rule("If")
def inline_constant_if(node: Node, rewriter: Rewriter) -> Outcome:
    """An If on a constant always takes one branch, whose nodes take its place."""
    condition = number(node.input(0))
    if condition is None:
        return None
    taken, other = ("then", "else") if condition else ("else", "then")
    branch = node.attrs[f"{taken}_branch"]
    if any(body.proto.sparse_initializer for body in node.bodies):
        return Refusal("a branch has sparse weights, which cannot be moved")
    size = counted(len(branch.nodes), "node")
    results = rewriter.inline(branch)
    for old, new in zip(node.outputs, results, strict=True):
        if old.is_used:
            rewriter.replace(old, new)
    rewriter.shapes_are_stale = True
    return (
        f"The condition of {node.label} is always {str(bool(condition)).lower()}: "
        f"its {taken} branch ({size}) takes its place, and the {other} branch goes."
    )
