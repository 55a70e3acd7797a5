"""Rewrites one Transpose of high rank, and the Reshapes around it."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.permutation import perm_of
from optimizer.passes.rank.planning import Move, plan
from optimizer.passes.rank.views import before_reshapes, bypass_reshapes, view


@rule("Transpose")
def lower_transpose_rank(node: Node, rewriter: Rewriter) -> Outcome:
    """Axes of size 1 go and axes that travel together merge. A Transpose that is still too high is split."""
    limit = rewriter.rank_limit
    perm = perm_of(node)
    if perm is None:
        return Refusal("it has no perm, and the rank of its input is unknown")
    if len(perm) <= limit:
        return None
    whole = node.input(0)
    ones = [axis for axis, size in enumerate(whole.shape or ()) if size == 1]
    moves = plan(perm, ones, limit)
    if moves is None:
        return Refusal(f"no sequence of Transposes of rank {limit} does {list(perm)}")

    value = before_reshapes(whole, limit)
    for move in moves:
        merged = view(rewriter, value, move.groups, whole)
        succeeds = node if move is moves[-1] else None
        value = rewriter.add_node("Transpose", [merged], {"perm": move.perm}, succeeds=succeeds).output
    bypass_reshapes(rewriter, node.output, value, limit)
    rewriter.replace(node, view(rewriter, value, [(axis,) for axis in perm], whole))
    rewriter.describe(moves=[{"axes": [list(g) for g in m.groups], "perm": list(m.perm)} for m in moves])
    return f"{node.label} {list(perm)} is above rank {limit}: {_sentence(moves, ones)}."


def _sentence(moves: list[Move], ones: list[int]) -> str:
    if not moves:
        return "it moves no data, so a Reshape does the same"
    perms = " then ".join(str(list(move.perm)) for move in moves)
    if len(moves) > 1:
        return f"split it into {len(moves)} Transposes, {perms}"
    means = [f"axes {list(group)} merged" for group in moves[0].groups if len(group) > 1]
    means += [f"the size-1 axes {ones} dropped"] if ones else []
    return f"with {' and '.join(means)} it becomes {perms}"
