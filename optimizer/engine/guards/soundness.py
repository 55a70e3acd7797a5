"""Checks that a step by a user's rule leaves a well-formed graph, in time near the step's size."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from functools import partial

from optimizer.engine.guards.protocol import Draft, Update
from optimizer.engine.trace import Rebind
from optimizer.ir.graph import Graph, Node, Value, present
from optimizer.ir.to_proto import node_proto
from optimizer.ir.validation import node_fault

_GAP = 1 << 20  # room for new nodes between two levels, so that a step seldom moves any other node

Levels = MutableMapping[Node, int]


class Unsound(Exception):
    """What a step would do to the graph, to follow "it would" in a sentence."""


class SoundnessGuard:
    """Maintains a topological level for each node incrementally, which detects cycles."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._levels: dict[Node, int] | None = None  # kept only while users' rules make the steps

    def prepare(self) -> None:
        """Call this before a user's rule changes the graph."""
        if self._levels is None:
            levels: dict[Node, int] = {}
            for node in self._graph.sorted_nodes():
                above = levels.setdefault(node, 0) + _GAP
                for other in _dependents(node):
                    levels[other] = max(levels.get(other, 0), above)
            self._levels = levels

    def _forget(self) -> None:
        self._levels = None

    def __call__(self, draft: Draft) -> Update | None:
        """Raises `Unsound`, which counts as a fault of the rule."""
        if self._levels is None:
            return None
        if draft.is_built_in:
            return self._forget
        changes = draft.changes
        changed = list(dict.fromkeys(c.node for c in changes if not isinstance(c, Rebind) and c.node.alive))
        for node in changed:
            for value in present(node.inputs):
                self._check_visible(value, node)
            self._check_signature(node)
        for node in draft.came:
            if node.scope.owner is not None and not node.scope.owner.alive:
                raise Unsound(f"put {node.label} into a body that is gone")
        raised: dict[Node, int] = {}
        levels = ChainMap(raised, self._levels)
        for node in changed:
            levels.setdefault(node, 0)
        for node in changed:
            for value in present(node.inputs):
                if value.producer is not None:
                    _lift(node, value.producer, levels)
            if node.scope.owner is not None:
                _lift(node.scope.owner, node, levels)
        return partial(self._levels.update, raised)

    def _check_visible(self, value: Value, reader: Node) -> None:
        if (producer := value.producer) is not None:
            visible = producer.alive and bool(value.name) and producer.scope.encloses(reader.scope)
        else:
            scope = reader.scope
            visible = value.const is not None or value in self._graph.held or value in scope.inputs
            while not visible and scope.owner is not None:
                scope = scope.owner.scope
                visible = value in scope.inputs
        if not visible:
            raise Unsound(f"let {reader.label} read '{value.name}', which does not exist at that place")

    def _check_signature(self, node: Node) -> None:
        if node.bodies:
            return
        proto = node_proto(node, self._graph.opset)  # raises on an attribute that cannot be written
        if node.is_standard and (fault := node_fault(proto, self._graph.opset)):
            raise Unsound(f"make a {node.op} that {fault}")


def _dependents(node: Node) -> Iterator[Node]:
    for value in node.outputs:
        for reader, _ in value.uses:
            yield reader
    if node.scope.owner is not None:
        yield node.scope.owner


def _lift(node: Node, needed: Node, levels: Levels) -> None:
    """Raise the level of `node` above that of `needed`, and propagate to its dependents."""
    path = {needed}
    stack = [(needed, iter([node]))]
    while stack:
        below, above = stack[-1]
        if (other := next(above, None)) is None:
            path.remove(stack.pop()[0])
        elif other in path:
            raise Unsound(f"make a cycle through {other.label}")
        elif levels[other] <= levels[below]:
            levels[other] = levels[below] + 1
            path.add(other)
            stack.append((other, _dependents(other)))
