"""Tells another pass whether a node is about to run permuted, which a fusion could prevent."""

from __future__ import annotations

from collections import deque
from itertools import islice

from optimizer.engine.rewriter import Rewriter
from optimizer.ir.graph import Node, Role, Value, present
from optimizer.passes.transposes.families import Families
from optimizer.passes.transposes.placement import best_subset, connected_parts
from optimizer.passes.transposes.plans import Context, Fixed
from optimizer.passes.transposes.proposals import Proposal
from optimizer.passes.transposes.regions import pays
from optimizer.passes.transposes.table import TABLE

# How far it looks, so that each question takes constant time.
_MOST_ABOVE = 16
_MOST_STEPS = 128


def _transposes_above(value: Value) -> list[Node]:
    """The nearest ones, through operators that keep the rank and that a permutation may cross."""
    found: list[Node] = []
    seen, pending = {value}, deque([value])
    while pending and len(seen) < _MOST_ABOVE:
        if (node := pending.popleft().producer) is None:
            continue
        if node.op == "Transpose":
            found.append(node)
        elif not isinstance(TABLE.get(node.op, Fixed()), Fixed):
            for operand in present(node.inputs[:_MOST_ABOVE]):
                if operand not in seen and operand.rank == value.rank and not operand.const:
                    seen.add(operand)
                    pending.append(operand)
    return found


def will_run_permuted(rewriter: Rewriter, node: Node, source: Value) -> bool:
    """Whether a Transpose above `source` would gain by crossing a region that holds `node`."""
    if not rewriter.trace.passes_for(Role.PLACEMENT):
        return False
    families = Families(node.scope, rewriter.options)
    context = Context(rewriter.opset, rewriter.options, may_change_operators=False)
    for transpose in _transposes_above(source):
        if families.perm_of_link(transpose) is None:
            continue
        family = families.of(transpose.output)
        proposal = Proposal(families, context, admits=lambda *_: True)
        deque(islice(proposal.steps(family, family.layout(family.root)), _MOST_STEPS), maxlen=0)
        if node in proposal.plans:
            parts = connected_parts(best_subset(proposal.plans, families, rewriter.rank_limit), families)
            if any(node in part and pays(part, touched) for part, touched in parts):
                return True
    return False
