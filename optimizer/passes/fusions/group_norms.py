"""A group norm as PyTorch exports it: Reshape, InstanceNormalization, Reshape, Mul and Add."""

from __future__ import annotations

import numpy as np

from optimizer.builders import growth
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.fusions.affine import Affine, affine_of, rounded
from optimizer.passes.fusions.matching import next_node, refuse_if_taken_apart
from optimizer.patterns.norms import group_norm

_PER_CHANNEL_SINCE = 21  # the opset from which a GroupNormalization has a scale for each channel


@rule("InstanceNormalization", on_request=True)
def fuse_group_norm(node: Node, rewriter: Rewriter) -> Outcome:
    """An InstanceNormalization of regrouped channels, with the gain and bias after it, is one operator."""
    gain, bias = node.input(1).numpy(), node.input(2).numpy()
    if gain is None or bias is None or (gain != 1).any() or bias.any():
        return None
    if not (found := group_norm(node, rewriter.view)) or found.x.shape != found.last.output.shape:
        return None
    _, last, x, channels, groups = found
    followers, affine = _gain_and_bias(last.output)
    if not followers and last is node:
        return None
    refuse_if_taken_apart(rewriter, node)
    if groups != channels and rewriter.opset < _PER_CHANNEL_SINCE:
        return Refusal(f"a GroupNormalization with a gain for each channel needs opset {_PER_CHANNEL_SINCE}")
    result = (followers[-1] if followers else last).output
    rewriter.sensitivity.refuse_if_digits_count(result)
    arrays = [rounded(np.broadcast_to(each.ravel(), channels), x.dtype) for each in affine[:2]]
    leaving = [node, *followers]
    old = (value for each in leaving for value in present(each.inputs))
    growth.pay(rewriter, sum(array.nbytes for array in arrays), old, leaving)
    op = "InstanceNormalization" if groups == channels else "GroupNormalization"
    attrs = {"epsilon": node.attr("epsilon"), "num_groups": None if groups == channels else groups}
    fused = rewriter.add_node(op, [x, *map(rewriter.constant, arrays)], attrs, succeeds=node)
    if objection := rewriter.target.refuses(fused, rewriter.view):
        return Refusal(f"as one operator, {objection}")
    rewriter.replace(result, fused.output)
    return f"{node.label} and the operators around it are one {op} of {groups} groups."


def _gain_and_bias(value: Value) -> tuple[list[Node], Affine]:
    """A Mul and then an Add, in the order in which the operator itself applies them."""
    nodes, total, shape = [], Affine(), value.shape or ()
    for op in ("Mul", "Add"):
        node = next_node(value, op)
        step = affine_of(node, value, len(shape)) if node else None
        if node and step and node.output.shape == shape and step.is_per_channel(len(shape)):
            nodes.append(node)
            total, value = total.then(step.flattened()), node.output
    return nodes, total
