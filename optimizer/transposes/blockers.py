"""Why each remaining Transpose is still there."""

from __future__ import annotations

from dataclasses import dataclass

from optimizer.graph import Graph, Node
from optimizer.options import Options
from optimizer.trace import bytes_moved


@dataclass(frozen=True)
class Remaining:
    node: Node
    bytes: int
    reason: str
    region: tuple[Node, ...]  # the operators around it that a permutation can cross
    above: tuple[Node | str, ...]  # what holds it on the side of its input: nodes, or names of inputs
    below: tuple[Node | str, ...]  # and on the side of its output: nodes, or names of outputs


def remaining_transposes(graph: Graph, options: Options) -> list[Remaining]:
    """The Transposes of the graph as it is now, most bytes first."""
    found = []
    for node in graph.sorted_nodes():
        if node.op == "Transpose":
            above = node.input(0).producer or node.input(0).name
            reason = f"it lies behind `{above if isinstance(above, str) else above.label}`"
            found.append(
                Remaining(node, bytes_moved(node), reason, (), (above,), tuple(node.output.consumers))
            )
    return sorted(found, key=lambda entry: -entry.bytes)
