"""The order in which nodes are written. Some compilers run them as the file lists them."""

from __future__ import annotations

from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Node, present
from optimizer.targets.target import Target


def adapted_to(snapshot: Snapshot) -> Target | None:
    """Step 0 is the original, so it is not adapted to the target."""
    return snapshot.trace.target if snapshot.position or not snapshot.trace.steps else None


def written_order(snapshot: Snapshot) -> list[Node]:
    target = adapted_to(snapshot)
    return _scheduled(snapshot, target) if target and target.runs_in_order else snapshot.sorted_nodes()


def _scheduled(snapshot: Snapshot, target: Target) -> list[Node]:
    """Alternates between all nodes ready for the CPU and all ready for the target, for the fewest pieces.

    The target's nodes keep the file's order. The CPU's go breadth first, since a compiler may put a node that
    it rebuilds straight after its producer.
    """
    nodes = snapshot.sorted_nodes()
    if any(node.bodies for node in nodes):
        return nodes
    view = snapshot.view()
    places: dict[Node, tuple[int, int]] = {}  # the turn, which is even on the CPU, and the depth within it
    for node in nodes:
        makers = (value.producer for value in present(view.inputs(node)))
        turn, depth = max((places[maker] for maker in makers if maker), default=(0, -1))
        on_cpu = target.refuses(node, view) is not None
        places[node] = (turn + 1, 0) if turn % 2 == on_cpu else (turn, depth + 1 if on_cpu else 0)
    return sorted(nodes, key=places.__getitem__)
