"""A read-only view of how nodes are connected, the same for the live graph and for a snapshot.

Code that is given a view asks it, and never `Node.inputs` or `Value.uses`, which show the latest step.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE


class Shared(NamedTuple):
    """That a value has several readers. Unlike the list of them, this seldom changes."""

    value: Value


# What an answer can depend on. A node stands for its presence and inputs, a value for its readers and exits.
Fact = Node | Value | Shared


class Edges(NamedTuple):
    """Where a view gets its answers."""

    inputs: Callable[[Node], Sequence[Value | None]]
    uses: Callable[[Value], Collection[tuple[Node, int]]]
    readers: Callable[[Value], list[Node]]
    is_output: Callable[[Value], bool]


LIVE = Edges(*map(attrgetter, ("inputs", "uses", "consumers", "is_output")))


class GraphView:
    def __init__(self, opset: int, edges: Edges = LIVE) -> None:
        self.opset, self.edges = opset, edges
        self._inputs, self._uses, self._readers, self._is_output = edges
        self._seen: set[Fact] | None = None

    def record(self) -> set[Fact]:
        """A new set, which collects the facts behind all answers until the next call. See `Tracker`."""
        self._seen = set()
        return self._seen

    def note(self, fact: Fact) -> None:
        if self._seen is not None:
            self._seen.add(fact)

    def inputs(self, node: Node) -> Sequence[Value | None]:
        if self._seen is not None:
            self._seen.add(node)
        return self._inputs(node)

    def input(self, node: Node, slot: int) -> Value | None:
        inputs = self.inputs(node)
        return inputs[slot] if slot < len(inputs) else None

    def operand(self, node: Node, slot: int) -> Value:
        """A required input."""
        value = self.inputs(node)[slot]
        assert value is not None, f"{node.label} lacks input {slot}"
        return value

    def readers(self, value: Value) -> list[Node]:
        self.note(value)
        return self._readers(value)

    def is_output(self, value: Value) -> bool:
        self.note(value)
        return self._is_output(value)

    def use_count(self, value: Value) -> int:
        self.note(value)
        return len(self._uses(value))

    def is_shared(self, value: Value) -> bool:
        """Whether several nodes read it. Takes constant time, however many do."""
        first = None
        for node, _ in self._uses(value):
            if first is not None and node is not first:
                self.note(Shared(value))
                return True
            first = node
        self.note(value)
        return False

    def only_reader(self, value: Value, *ops: str) -> Node | None:
        """The one node that reads a value which is no output, if it is one of `ops` or none are given."""
        if self.is_shared(value) or self._is_output(value):
            return None
        for node, _ in self._uses(value):
            return node if not ops or node.op in ops else None
        return None

    def ints(self, value: Value) -> list[int] | None:
        """The elements of an operand such as `axes` or `pads`, where they are known."""
        return value.ints()

    def is_constant(self, value: Value) -> bool:
        """Whether a compiler knows its elements: stored, quantized, or following from fixed sizes."""
        if value.const is not None:
            return True
        if value.content is not None:
            return all(isinstance(each, int | float) for each in value.content.flat)
        maker = value.made_by("Constant", *DEQUANTIZE)
        return maker is not None and all(each.const is not None for each in present(self.inputs(maker)))


# The default of helpers that passes call too. They ask it for connections only, never for the opset.
LIVE_VIEW = GraphView(opset=0)
