"""The order of nodes, for a compiler that runs them as the file lists them."""

from __future__ import annotations

from optimizer.engine.targets.target import Target
from optimizer.engine.targets.wiring import SnapshotWiring
from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Node, present


def scheduled(snapshot: Snapshot, target: Target) -> list[Node]:
    """All that is ready for the CPU, then all that is ready for the target, and so on, for the fewest pieces.

    Within each turn, nodes keep the file's order.
    """
    nodes = snapshot.sorted_nodes()
    if any(node.bodies for node in nodes):
        return nodes
    wiring = SnapshotWiring(snapshot)
    turns: dict[Node, int] = {}  # even on the CPU
    for node in nodes:
        makers = (value.producer for value in present(wiring.inputs(node)))
        turn = max((turns[maker] for maker in makers if maker), default=0)
        turns[node] = turn + (turn % 2 == bool(target.refuses(node, wiring)))
    return sorted(nodes, key=turns.__getitem__)
