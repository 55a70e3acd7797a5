"""Input sizes of one name that must be equal, since a node that always runs would fail otherwise."""

from __future__ import annotations

from collections.abc import Iterator

from optimizer.ir.dims import Dim
from optimizer.ir.graph import Graph, Node, Value, present
from optimizer.shapes.bounds import at_least
from optimizer.shapes.inputs import shared_names


def forced_equal(graph: Graph) -> dict[Dim, Dim]:
    """From each such size to the first of those that it equals. Needs an inferred graph."""
    shapes = {value.name: value.shape for value in graph.main.inputs}
    names: dict[Dim, str] = {
        shape[axis]: name
        for name, places in shared_names(graph).items()
        for each, axis in places
        if (shape := shapes.get(each)) and not isinstance(shape[axis], int)
    }
    order = {dim: place for place, dim in enumerate(names)}
    first = {dim: dim for dim in names}
    for node in graph.main.nodes if names else ():
        for a, b in _equal_sizes(node):
            if a in names and names[a] == names.get(b) and first[a] != first[b]:
                kept, merged = sorted((first[a], first[b]), key=order.__getitem__)
                first = {dim: kept if other == merged else other for dim, other in first.items()}
    return {dim: other for dim, other in first.items() if dim != other}


def _equal_sizes(node: Node) -> Iterator[tuple[Dim, Dim]]:
    """What broadcasts forces nothing, since either size may be 1."""
    if node.op == "MatMul" and (left := node.input(0).shape) and (right := node.input(1).shape):
        yield left[-1], right[-2:][0]
    elif node.op == "Concat" and (rank := node.output.rank):
        operands = [value for value in present(node.inputs) if value.rank == rank]
        for axis in set(range(rank)) - {node.attr("axis") % rank}:
            sizes = [value.shape[axis] for value in operands if value.shape and _is_filled(value, axis)]
            yield from zip(sizes, sizes[1:], strict=False)


def _is_filled(value: Value, but_for: int) -> bool:
    """onnxruntime overlooks the sizes of an empty operand, such as a cache before the first token."""
    return all(at_least(dim, 1) for axis, dim in enumerate(value.shape or ()) if axis != but_for)
