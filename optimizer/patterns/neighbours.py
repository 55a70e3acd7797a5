"""Walks from a node to its neighbours, and a view of the graph as a back end simplifies it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.traits import RESHAPING_OPS, SIZE_READERS
from optimizer.ir.view import GraphView

_SIZED = (*RESHAPING_OPS, "Expand")  # their other inputs are sizes or axes


def operands(node: Node, view: GraphView) -> list[Value]:
    """The inputs that hold data."""
    return present(view.inputs(node)[: 1 if node.op in _SIZED else None])


def varying(node: Node, view: GraphView) -> list[Value]:
    return [value for value in operands(node, view) if not view.is_constant(value)]


def row_after(node: Node, view: GraphView, *steps: Collection[str]) -> list[Node]:
    """The chain of sole readers after the node, in this order. A step that does not match is skipped."""
    row = [node]
    for ops in steps:
        row += filter(None, [view.only_reader(row[-1].output, *ops)])
    return row[1:]


def path_back(
    value: Value, view: GraphView, through: Collection[str], to: Collection[str], reach: int
) -> list[Node]:
    """The shortest path of at most `reach` nodes from the value's producer back to one of `to`."""
    paths = [[value.producer]] if value.producer else []
    seen: set[Node] = set()
    for path in paths:  # grows, breadth first
        if path[-1].op in to:
            return path
        if path[-1].op in through and len(path) < reach and path[-1] not in seen:
            seen.add(path[-1])
            paths += [[*path, each.producer] for each in operands(path[-1], view) if each.producer]
    return []


class SimplifiedView(GraphView):
    """Another view as it will be once a back end has dropped the no-ops and folded the constants.

    It errs on the side of finding a pattern: an output or a Shape does not count as a reader.
    """

    def __init__(self, view: GraphView) -> None:
        super().__init__(view.opset, view.edges)
        self._view = view

    def inputs(self, node: Node) -> Sequence[Value | None]:
        return [value and self._source(value) for value in self._view.inputs(node)]

    def readers(self, value: Value) -> list[Node]:
        readers = [each for each in self._view.readers(value) if each.op not in SIZE_READERS]
        is_idle = len(readers) == 1 and self._passed_on(readers[0])
        return self.readers(readers[0].output) if is_idle else readers

    def is_output(self, value: Value) -> bool:
        return False

    def is_shared(self, value: Value) -> bool:
        return len(self.readers(value)) > 1

    def only_reader(self, value: Value, *ops: str) -> Node | None:
        readers = self.readers(value)
        return readers[0] if len(readers) == 1 and (not ops or readers[0].op in ops) else None

    def is_constant(self, value: Value, reach: int = 6) -> bool:
        if value.producer is None or not reach:
            return value.const is not None
        return all(self.is_constant(each, reach - 1) for each in operands(value.producer, self))

    def _source(self, value: Value) -> Value:
        while value.producer is not None and (operand := self._passed_on(value.producer)):
            value = operand
        return value

    def _passed_on(self, node: Node) -> Value | None:
        """The input of a no-op."""
        operand = self._view.input(node, 0) if node.op in ("Identity", "Dropout", "Cast") else None
        return None if operand and node.op == "Cast" and operand.dtype != node.output.dtype else operand
