"""Infers only what lies behind a change, and stops where nothing new is learnt."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from optimizer.ir.graph import Graph, Node, Scope, Value, sort_subset, within
from optimizer.shapes.inference import infer_again, infer_graph


class Propagation:
    """Keeps a scope inferred while its Ifs give way to their branches, one after another."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._places: dict[Node, tuple[int, ...]] = {}  # within one scope, producers come first

    def follow(self, gone: Node, came: Iterable[Node], readers: Iterable[Scope | Node]) -> None:
        """`came` took the place of `gone`, and `readers` were given other values."""
        if not self._places:
            return self._infer_all()
        scope = gone.scope
        copies = _sorted((node for node in came if node.scope is scope), scope)
        self._places |= {node: (*self._places[gone], index) for index, node in enumerate(copies)}
        self._spread(scope, [*(node for node in copies if node.scope is scope), *readers])

    def update(self, nodes: Iterable[Node]) -> None:
        """Infer these nodes again, producers first, and then what can learn from them."""
        self._places = {node: (-1, index) for index, node in enumerate(nodes)}
        self._spread(self._graph.main, list(self._places))

    def leave(self, body: Scope) -> None:
        """Let the rest of the graph learn from the changes in a body."""
        self._spread(self._graph.main, [body])

    def _spread(self, scope: Scope, starts: Iterable[Scope | Node]) -> None:
        queue: list[tuple[tuple[int, ...], Node]] = []
        queued: set[Node] = set()

        def visit(places: Iterable[Scope | Node]) -> None:
            for place in places:
                if (node := _holder(place, scope)) is not None and node.alive and node not in queued:
                    queued.add(node)
                    heapq.heappush(queue, ((*self._places.get(node, [node.position]), node.id), node))

        visit(starts)
        while queue:
            queued.remove(node := heapq.heappop(queue)[1])
            before = [_account(value) for value in node.outputs]
            if not infer_again(self._graph, node, _sorted([node], scope)):
                return self._infer_all()
            for value, old in zip(node.outputs, before, strict=True):
                if any(a is not b for a, b in zip(old, _account(value), strict=True)):
                    visit(reader for reader, _ in value.uses)
                    visit(body for body, _ in value.exits)

    def _infer_all(self) -> None:
        infer_graph(self._graph)
        self._places = {node: (index,) for index, node in enumerate(self._graph.sorted_nodes())}


def _account(value: Value) -> tuple[object, ...]:
    return value.dtype, value.type, value.shape, value.content


def _holder(place: Scope | Node, scope: Scope) -> Node | None:
    """The node of `scope` that is, or holds, this place."""
    node = place.owner if isinstance(place, Scope) else place
    while node is not None and node.scope is not scope:
        node = node.scope.owner
    return node


def _sorted(nodes: Iterable[Node], scope: Scope) -> list[Node]:
    """Some nodes of a scope, with all in their bodies."""
    return sort_subset((inner for node in nodes for inner in within(node)), scope.owner)
