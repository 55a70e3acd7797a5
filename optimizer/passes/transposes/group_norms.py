"""Group normalization written so that a permutation can cross.

PyTorch exports it as an InstanceNormalization of [batch, groups, rest], which mixes channels and positions
in one axis. With [batch, groups, channels of a group, positions] the channels can go last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from optimizer.builders.decompositions.norms import scale_and_shift, standardize
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import product
from optimizer.ir.graph import Node, present
from optimizer.ir.permutation import perm_of
from optimizer.passes.transposes.behaviours.elementwise import broadcasting, indifferent
from optimizer.passes.transposes.rearranging import rearrange
from optimizer.passes.transposes.table import TABLE
from optimizer.patterns.norms import group_norm

_MOST_LOOKED_AT = 16


@rule("InstanceNormalization", "GroupNormalization")
def write_out_group_norm(node: Node, rewriter: Rewriter, lowering: bool = False) -> Outcome:
    """With --aggressive, a group norm becomes reductions and arithmetic, which can run channels-last."""
    found = group_norm(node, rewriter.view)
    if not found or found.first.op not in ("Reshape", "GroupNormalization"):
        return None
    first, last, x, channels, groups = found
    if (result := last.output.shape) is None or (node.input(0).rank or 0) < 3 or not x.dtype:
        return None
    if not (lowering or _lies_between_transposes(first, last)):
        return None
    batch, _, *spatial = x.shape or ()
    if any(map(rewriter.options.keeps_layout, (first, node, last))):
        return Refusal("--keep-layout keeps it channels-first")
    if rewriter.rank_limit < 4:
        return Refusal("to keep its channels and positions apart it needs rank 4")
    # From opset 21 a GroupNormalization has a scale for each channel, and before that for each group.
    per_channel = node.op == "GroupNormalization" and rewriter.opset >= 21
    each = (channels, *[1] * len(spatial)) if per_channel else (groups, 1, 1)
    scale, bias = (rearrange(rewriter, node.input(slot), each) for slot in (1, 2))
    apart = rearrange(rewriter, x, (batch, groups, channels // groups, product(spatial)))
    y = standardize(rewriter, node, apart, [2, 3])
    if per_channel:
        y = scale_and_shift(rewriter, node, rearrange(rewriter, y, result), scale, bias)
    else:
        y = rearrange(rewriter, scale_and_shift(rewriter, node, y, scale, bias), result)
    rewriter.match(first, last)
    rewriter.replace(last, y)
    return f"{node.label} normalizes {groups} groups of channels. Written out, it can run in any layout."


def _lies_between_transposes(first: Node, last: Node) -> bool:
    """Whether the channels are moved to it and away again, with only elementwise operators in between."""
    above = _nearest_perms(first, lambda node: (v.producer for v in present(node.inputs) if v.producer))
    below = _nearest_perms(last, lambda node: node.output.consumers)
    return any(perm[1] != 1 for perm in above) and any(perm[1] != 1 for perm in below)


def _nearest_perms(start: Node, beside: Callable[[Node], Iterable[Node]]) -> list[tuple[int, ...]]:
    seen, perms = [start], []
    for node in seen:
        for other in beside(node):
            if other.op == "Transpose" and len(perm := perm_of(other) or ()) > 2:
                perms.append(perm)
            elif TABLE.get(other.op) in (indifferent, broadcasting) and other not in seen:
                seen += [other] * (len(seen) < _MOST_LOOKED_AT)
    return perms
