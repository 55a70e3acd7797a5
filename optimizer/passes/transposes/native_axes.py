"""Operators that a target runs along certain axes only. Elsewhere its compiler transposes, or refuses."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.permutation import Perm, identity, inverse
from optimizer.passes.transposes.plans import Context
from optimizer.passes.transposes.table import plan_for


@rule("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def work_along_last_axis(node: Node, rewriter: Rewriter) -> Outcome:
    """Where the target would transpose around an operator to make its axis the last, the graph shows that."""
    rank = node.input(0).rank
    flattens = rewriter.opset < 13 and node.op != "LpNormalization"
    if node.op not in rewriter.target.last_axis or not rank or flattens:
        return None
    axis = node.attr("axis") % rank
    if axis == rank - 1 or rewriter.target.cannot_size(node, rewriter.graph):
        return None
    _run_permuted(node, rewriter, (*(each for each in range(rank) if each != axis), axis))
    return f"{rewriter.target} runs {node.label} along the last axis only, so axis {axis} moves there."


@rule("Resize", "Upsample")
def resize_channels_first(node: Node, rewriter: Rewriter) -> Outcome:
    """A target that takes a Resize for channels-first gets one that leaves the first two axes alone."""
    before, after = node.input(0).shape, node.output.shape
    if not rewriter.target.wraps(node.op) or not before or not after or before[:2] == after[:2]:
        return None
    kept = [axis for axis in identity(len(before)) if before[axis] == after[axis]]
    if len(kept) < 2:
        return None
    ends = (kept[0], kept[-1])
    _run_permuted(node, rewriter, (*ends, *(axis for axis in range(len(before)) if axis not in ends)))
    return f"{rewriter.target} resizes no channels, and takes axis 1 for them: run {node.label} permuted."


def _run_permuted(node: Node, rewriter: Rewriter, perm: Perm) -> None:
    try:
        plan = plan_for(node, 0, perm, Context(rewriter.opset, rewriter.options, False), for_target=False)
    except Refusal as refusal:
        raise Refusal(f"it {refusal.reason}") from None
    inputs = [rewriter.add("Transpose", node.input(0), perm=perm), *node.inputs[1:]]
    for slot, operand in plan.operands.items():
        inputs[slot] = operand(rewriter)
    result = rewriter.clone(node, inputs, **plan.attrs).output
    rewriter.replace(node, rewriter.add("Transpose", result, perm=inverse(perm)))


RULES = (work_along_last_axis, resize_channels_first)
