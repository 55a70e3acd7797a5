"""Infers only what lies behind a change, and stops where nothing new is learnt."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from optimizer.ir.graph import Graph, Node, Scope, Value, sort_nodes, within
from optimizer.sizes.inference import infer_graph, infer_top_node


class Propagation:
    """Keeps a graph inferred while its Ifs give way to their branches, one after another."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._places: dict[Node, tuple[int, ...]] = {}  # of the main graph's nodes, producers first

    def follow(self, gone: Node, came: Iterable[Node], readers: Iterable[Scope | Node]) -> None:
        """`came` took the place of `gone`, and `readers` were given other values."""
        main = self._graph.main
        if gone not in self._places:  # the first change, or one in a body
            return self._infer_all()
        # With their bodies, since what those read orders the owners too.
        copies = _sorted(inner for node in came if node.scope is main for inner in within(node))
        own = [node for node in copies if node.scope is main]
        for index, node in enumerate(own):
            self._places[node] = (*self._places[gone], index)
        queue: list[tuple[tuple[int, ...], Node]] = []
        queued: set[Node] = set()

        def visit(place: Scope | Node) -> None:
            if (node := _top(place)) is not None and node.alive and node not in queued:
                queued.add(node)
                heapq.heappush(queue, (self._places[node], node))

        for each in (*own, *readers):
            visit(each)
        while queue:
            queued.remove(node := heapq.heappop(queue)[1])
            before = [_account(value) for value in node.outputs]
            if not infer_top_node(self._graph, node, _sorted(within(node))):
                return self._infer_all()
            for value, old in zip(node.outputs, before, strict=True):
                if any(a is not b for a, b in zip(old, _account(value), strict=True)):
                    for reader, _ in (*value.uses, *value.exits):
                        visit(reader)

    def _infer_all(self) -> None:
        infer_graph(self._graph)
        nodes = (node for node in self._graph.sorted_nodes() if node.scope.owner is None)
        self._places = {node: (index,) for index, node in enumerate(nodes)}


def _account(value: Value) -> tuple[object, ...]:
    return value.dtype, value.type, value.shape, value.content


def _top(place: Scope | Node) -> Node | None:
    """The node of the main graph that is, or holds, this place."""
    node = place.owner if isinstance(place, Scope) else place
    while node is not None and node.scope.owner is not None:
        node = node.scope.owner
    return node


def _sorted(nodes: Iterable[Node]) -> list[Node]:
    among = dict.fromkeys(nodes)
    return sort_nodes({node: [v for v in node.inputs if v and v.producer in among] for node in among})
