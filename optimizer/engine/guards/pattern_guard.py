"""Refuses a step that takes apart a pattern which the target fuses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from optimizer.engine.guards.protocol import Draft, Update
from optimizer.engine.trace import Rebind
from optimizer.errors import Refusal
from optimizer.ir.graph import Graph, Node
from optimizer.ir.operands import integers
from optimizer.ir.view import GraphView
from optimizer.patterns.neighbours import SimplifiedView
from optimizer.targets.registry import FUSED, FusedPattern
from optimizer.targets.target import Target


class _Member(NamedTuple):
    pattern: FusedPattern
    root: Node
    sources: Mapping[int, Node]  # the members that it reads, by slot


class PatternGuard:
    """A pattern stays whole while its members keep their operators, attributes and edges to each other.

    What it reads from outside may change, such as a weight's layout or the way a Reshape gets its sizes.
    """

    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph = graph
        self._target = target
        self._view = SimplifiedView(GraphView(graph.opset))
        self._members: defaultdict[Node, list[_Member]] = defaultdict(list)
        self._heirs: dict[Node, Node] = {}

    def survey(self) -> None:
        """Find the patterns again, since the previous pass may have exposed a new one."""
        if not self._target.fuses:
            return
        self._members.clear()
        self._heirs.clear()
        patterns = [FUSED[name] for name in dict.fromkeys(self._target.fuses)]
        for root in self._graph.sorted_nodes():
            for pattern in patterns:
                nodes = dict.fromkeys(pattern.find(root, self._view)) if root.op in pattern.roots else {}
                for node in nodes:
                    sources = {slot: maker for slot, maker in _makers(node, self._view) if maker in nodes}
                    self._members[node].append(_Member(pattern, root, sources))

    def __call__(self, draft: Draft) -> Update | None:
        if not self._members or not draft.is_optional:
            return None
        came = draft.came
        pairs = [(old.producer, new.producer) for old, new in draft.replaced]
        pairs += [(old, new) for new, old in draft.successors.items()]
        heirs = {old: new for old, new in pairs if old and new and not old.alive and _is_like(old, new)}

        def now(node: Node) -> Node | None:
            while not node.alive and (heir := heirs.get(node) or self._heirs.get(node)):
                node = heir
            return node if node.alive else None

        def is_excused(member: _Member) -> bool:
            """The pattern is not needed any more, or has become one operator."""
            owner = member.root.scope.owner
            is_dead = not came or (owner is not None and not owner.alive)
            return now(member.root) is None and (
                is_dead or any(n.op == member.pattern.operator for n in came)
            )

        for node in dict.fromkeys(change.node for change in draft.changes if not isinstance(change, Rebind)):
            for member in self._members.get(node, ()):
                heir = now(node)
                makers = dict(_makers(heir, self._view)) if heir else {}
                holds = heir and all(makers.get(slot) is now(old) for slot, old in member.sources.items())
                if not holds and not is_excused(member):
                    raise Refusal(
                        f"it would change {node.label} in the {member.pattern.phrase} around "
                        f"{member.root.label}, which {self._target} fuses as it is written"
                    )
        return partial(self._accept, heirs)

    def _accept(self, heirs: Mapping[Node, Node]) -> None:
        self._heirs.update(heirs)
        for old in heirs:
            if members := self._members.pop(old, None):
                heir = old
                while heir in self._heirs:
                    heir = self._heirs[heir]
                self._members[heir] += members


def _makers(node: Node, view: GraphView) -> Iterator[tuple[int, Node]]:
    return (
        (slot, value.producer) for slot, value in enumerate(view.inputs(node)) if value and value.producer
    )


def _is_like(old: Node, new: Node) -> bool:
    if old.op != new.op or (old.op == "ReduceMean" and integers(old, "axes", 1) != integers(new, "axes", 1)):
        return False
    if old.op == "MatMul" and old.input(0).const is None and new.input(0).const is not None:
        return False  # the weight has changed sides
    return old.op == "Reshape" or old.attrs == new.attrs  # `allowzero` goes with the sizes
