"""Caches the proposals that gained nothing, so that a later sweep retries only those that a step touched."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.tracker import Tracker, touched
from optimizer.engine.worklist import only_merges_constants
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm
from optimizer.passes.transposes.proposals import Proposal

Visit = tuple[Node, Perm]


class Dismissal(NamedTuple):
    """What a proposal recorded in its sweep."""

    asked: dict[Value, Perm]
    visits: list[Visit]
    admitted: list[bool]


class Dismissals:
    """A stale entry can lose a gain, but cannot break an export: no step is made from one."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._steps, self._refined = len(rewriter.trace.steps), len(rewriter.graph.refined)
        self._tracker: Tracker[Hashable] = Tracker()
        self._kept: dict[Hashable, Dismissal] = {}

    def add(self, key: Hashable, proposal: Proposal, visits: list[Visit], admitted: list[bool]) -> None:
        if proposal.looked_ahead:
            return
        nodes = {node for node, _ in visits}
        values = {value for node in nodes for value in (*node.inputs, *node.outputs)}
        values.update(*(family.members for family in proposal.reached))
        # A constant is shared far and wide, and its other readers are no concern of a cut.
        self._tracker.watch(key, [*nodes, *(value for value in values if value and not value.const)])
        self._kept[key] = Dismissal(proposal.asked, visits, admitted)

    def get(self, key: Hashable) -> Dismissal | None:
        """None too where anything that the proposal looked at has changed."""
        steps, refined = self._rewriter.trace.steps, self._rewriter.graph.refined
        if (self._steps, self._refined) == (len(steps), len(refined)):
            return self._kept.get(key)
        changes = (c for s in steps[self._steps :] if not only_merges_constants(s) for c in s.changes)
        facts = touched(changes, self._rewriter.view).union(refined[self._refined :])
        self._steps, self._refined = len(steps), len(refined)
        # A Transpose with another input belongs to another family.
        facts.update([each.output for each in facts if isinstance(each, Node) and each.op == "Transpose"])
        for stale in self._tracker.affected(facts):
            self._tracker.forget(stale)
            del self._kept[stale]
        return self._kept.get(key)
