"""Chooses the nodes to convert: each layer that may be, and the rest so that Casts are fewest."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

from optimizer.engine.rewriter import Rewriter
from optimizer.ir import traits
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.precision.operators import (
    Slots,
    is_large_weight,
    is_single,
    narrows,
    operator_of,
    widens,
)
from optimizer.passes.transposes.mincut import SINK, SOURCE, Network
from optimizer.patterns.neighbours import SimplifiedView
from optimizer.targets.registry import FUSED


def is_layer(node: Node) -> bool:
    """Whether float16 saves much on it, in arithmetic or in weights."""
    return operator_of(node) in traits.COMPUTE or any(map(is_large_weight, present(node.inputs)))


def placed(rewriter: Rewriter, slots: Mapping[Node, Slots], kept: Container[Node]) -> list[Node]:
    """A minimum cut with float32 at the source. A tensor costs one Cast if its ends are on both sides."""
    network, nodes = Network(), rewriter.graph.sorted_nodes()
    vertices = {node: network.vertex() for node in slots if node not in kept}
    values = dict.fromkeys(value for node in nodes for value in (*present(node.inputs), *node.outputs))
    gain = len(values) + 1  # a layer is worth any number of Casts
    endless = gain * (len(nodes) + 1)

    def ends(value: Value) -> Iterator[int]:
        maker = value.producer
        if maker in vertices and maker.outputs.index(value) in slots[maker].outputs:
            yield vertices[maker]
        else:
            yield SINK if maker and widens(maker) else SOURCE
        for node, slot in value.uses:
            if node in vertices and slot in slots[node].inputs:
                yield vertices[node]
            elif node.op not in traits.SIZE_READERS:
                yield SINK if narrows(node) else SOURCE
        if value.is_output:
            yield SOURCE

    for value in values:
        if is_single(value) and not value.const and len(sides := dict.fromkeys(ends(value))) > 1:
            entry, exit = network.vertex(), network.vertex()
            network.edge(entry, exit, 1)
            for side in sides:
                network.edge(side, entry, endless)
                network.edge(exit, side, endless)
    has_layers = any(map(is_layer, nodes))
    for node, vertex in vertices.items():
        if is_layer(node) or (not has_layers and node.op not in traits.MOVING | {"Cast"}):
            network.edge(vertex, SINK, gain)
    for first, second in _fused_pairs(rewriter, nodes):
        if first in slots and second in slots:
            network.edge(vertices.get(first, SOURCE), vertices.get(second, SOURCE), endless)
            network.edge(vertices.get(second, SOURCE), vertices.get(first, SOURCE), endless)
    singles = network.source_side()
    return [node for node, vertex in vertices.items() if vertex not in singles]


def _fused_pairs(rewriter: Rewriter, nodes: list[Node]) -> Iterator[tuple[Node, Node]]:
    """A Cast inside a pattern would keep the target from fusing it."""
    view = SimplifiedView(rewriter.view)
    for pattern in (FUSED[name] for name in rewriter.target.fuses):
        for root in (node for node in nodes if node.op in pattern.roots):
            yield from ((root, member) for member in pattern.find(root, view))
