"""Groups nodes that belong in one step."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from optimizer.ir.graph import Node


def clusters(nodes: Sequence[Node], ties: Callable[[Node], Iterable[Hashable]]) -> list[list[Node]]:
    """Nodes that share a tie, directly or through others, each group in the order given."""
    parent = {node: node for node in nodes}

    def root(node: Node) -> Node:
        while parent[node] is not node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    holders: dict[Hashable, Node] = {}
    for node in nodes:
        for tie in ties(node):
            parent[root(node)] = root(holders.setdefault(tie, node))
    groups: dict[Node, list[Node]] = {}
    for node in nodes:
        groups.setdefault(root(node), []).append(node)
    return list(groups.values())
