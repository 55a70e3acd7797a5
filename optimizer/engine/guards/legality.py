"""Tracks the nodes that the target refuses, and refuses a step that increases their number."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from optimizer.engine.guards.protocol import Draft, Update
from optimizer.engine.trace import Change, Presence, Rewire
from optimizer.engine.tracker import Tracker, nodes_at
from optimizer.errors import Refusal
from optimizer.ir.graph import Graph, Node, present
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.view import Fact, GraphView
from optimizer.targets.target import Target


class Verdict(NamedTuple):
    objection: str | None
    seen: set[Fact]  # only a change in one of these can change the objection
    is_revealed: bool = False  # refused only since an input was folded, which the compiler would do too


Verdicts = dict[Node, Verdict]


class LegalityGuard:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.refused: dict[Node, str] = {}  # after the last step, each with the reason
        self._graph, self._target = graph, target
        self._view = GraphView(graph.opset)
        self._tracker: Tracker[Node] = Tracker()
        self.refresh()

    def refresh(self) -> None:
        """Examine all nodes again, since inference may have found more ranks and types."""
        if self._target.name:
            self._accept({node: self._examine(node) for node in self._graph.nodes()})

    def __call__(self, draft: Draft) -> Update | None:
        if not self._target.name:
            return None
        verdicts = self.review(draft.changes, draft.touched)
        if draft.is_optional:
            self.check(verdicts)
        return partial(self._accept, verdicts)

    def review(self, changes: Sequence[Change], facts: set[Fact]) -> Verdicts:
        """The verdicts that these changes may have altered. The graph shows the changes already."""
        if not self._target.name:
            return {}
        nodes = nodes_at(facts) | self._tracker.affected(facts)
        learned = {c.node for c in changes if type(c) is Rewire and c.new is not None and c.new.const}
        if learned and not any(type(c) is Presence and c.added for c in changes):
            learned = set(nodes)  # a folded constant can also decide on a node further off
        learned -= {c.node for c in changes if type(c) is Presence}
        return {
            node: self._examine(node)._replace(is_revealed=node in learned and node not in self.refused)
            for node in sorted(nodes, key=lambda node: node.id)
        }

    def growth(self, verdicts: Verdicts) -> int:
        """How many more nodes are refused now."""
        return sum(bool(v.objection) - (n in self.refused) for n, v in verdicts.items() if not v.is_revealed)

    def newly_refused(self, verdicts: Verdicts) -> dict[Node, str]:
        return {n: v.objection for n, v in verdicts.items() if v.objection and n not in self.refused}

    def check(self, verdicts: Verdicts, most: int = 0) -> None:
        """Refuse a step whose `growth` is above `most`."""
        if self.growth(verdicts) > most:
            # Blame last a node that merely replaces a refused one of the same operator.
            gone = {node.op for node, each in verdicts.items() if node in self.refused and not each.objection}
            for node, objection in sorted(
                self.newly_refused(verdicts).items(), key=lambda p: p[0].op in gone
            ):
                raise Refusal(f"it would leave a {node.op_type} that {self._target} refuses: {objection}")
            raise Refusal(f"{self._target} would refuse as many nodes as before")

    def _accept(self, verdicts: Verdicts) -> None:
        for node, (objection, seen, _) in verdicts.items():
            if objection:
                self.refused[node] = objection
            else:
                self.refused.pop(node, None)
            self._tracker.watch(node, seen)

    def _examine(self, node: Node) -> Verdict:
        view = self._view
        view.opset, seen = self._graph.opset, view.record()
        is_run = node.alive and not _is_folded(node)
        return Verdict(self._target.refuses(node, view) if is_run else None, seen)


def _is_folded(node: Node) -> bool:
    """Whether a compiler computes it beforehand, once sizes are fixed."""
    if node.op in DEQUANTIZE or node.bodies or not node.outputs or not node.inputs:
        return False
    return node.output.content is not None or all(value.const for value in present(node.inputs))
