"""A model without its names: what each node is, what it reads, and fingerprints of its surroundings."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from optimizer.debug.diff.fingerprints import Fingerprints
from optimizer.ir.graph import Graph, Node, Scope, Value, trimmed
from optimizer.ir.traits import FILTER_SLOT, LAYERS, SIZE_READERS

# Operators that optimizers keep, however much they change around them.
LANDMARKS = LAYERS | FILTER_SLOT.keys()


@dataclass(eq=False, slots=True)
class Item:
    """A node, or an input or output of a graph or body. Constants are part of the items that read them."""

    kind: Hashable  # only items of one kind can be counterparts
    exact: int  # the kind with its attributes and constants
    label: str
    node: Node | None = None
    value: Value | None = None  # for an input or output
    owner: Node | None = None  # whose body it is in
    operands: list[Value | None] = field(default_factory=list)  # a node's inputs, then its bodies' outputs
    sources: list[tuple[Item, int] | None] = field(default_factory=list)  # by operand: (item, its output)
    users: list[tuple[Item, int, int]] = field(default_factory=list)  # (item, its operand, our output)
    similar: int = 0  # the kind with the sizes of its first weight
    skeleton: int = 0  # the kinds and wiring of all that is upstream
    upstream: int = 0  # as `skeleton`, with attributes and constants
    downstream: int = 0
    depth: int = 0  # the most layers on a path to it, itself included

    def producers(self) -> Iterator[Item]:
        return (source[0] for source in self.sources if source)

    @property
    def is_layer(self) -> bool:
        return self.node is not None and self.node.op_type in LANDMARKS


class Outline:
    def __init__(self, graph: Graph, prints: Fingerprints, input_keys: dict[str, Hashable]) -> None:
        """`input_keys` holds, by name, what identifies each of the model's inputs in both models."""
        self.graph = graph
        self.prints = prints
        self.items: list[Item] = []  # producers first
        self.of_node: dict[Node, Item] = {}
        self.made_by: dict[Value, tuple[Item, int]] = {}
        # An input with a default counts as a weight, since exporters list those in any order.
        self.inputs = [self._input(v, ("input", input_keys[v.name])) for v in graph.fed_inputs()]
        self._places: dict[Scope, tuple[str, ...]] = {graph.main: ()}
        for node in graph.sorted_nodes():
            if not (node.op == "Constant" and node.output.const):
                self._node(node)
        self.outputs = [
            self._add(Item("output", 0, info.name, value=value), [value])
            for info, value in zip(graph.main.proto.output, graph.main.outputs, strict=True)
        ]
        for item in reversed(self.items):
            below = sorted((user.downstream, slot, output) for user, slot, output in item.users)
            item.downstream = prints.number((item.exact, *below))

    def _input(self, value: Value, kind: Hashable, owner: Node | None = None) -> Item:
        item = self._add(Item(kind, 0, value.name, value=value, owner=owner), [])
        self.made_by[value] = (item, 0)
        return item

    def _place(self, scope: Scope) -> tuple[str, ...]:
        """The path of attribute names to a body. The first call also adds the body's inputs as items."""
        if scope not in self._places:
            assert scope.owner is not None
            name = next(name for name, value in scope.owner.attrs.items() if value is scope)
            place = self._places[scope] = (*self._place(scope.owner.scope), name)
            for slot, value in enumerate(scope.inputs):
                self._input(value, ("body input", place, slot), scope.owner)
        return self._places[scope]

    def _node(self, node: Node) -> None:
        operands = trimmed(node.inputs)
        for body in bodies_of(node):
            self._place(body)
            operands += body.outputs
        item = Item((node.op, self._place(node.scope)), 0, node.label, node, owner=node.scope.owner)
        self.of_node[node] = self._add(item, operands)
        self.made_by.update((value, (item, slot)) for slot, value in enumerate(node.outputs))

    def _add(self, item: Item, operands: list[Value | None]) -> Item:
        number = self.prints.number
        item.operands = operands
        item.sources = [self.made_by.get(value) if value else None for value in operands]
        constants = [None if s else self.constant(v) for v, s in zip(operands, item.sources, strict=True)]
        settings = sorted(self.settings(item.node).items()) if item.node else []
        weight = next((v.const.shape for v in operands if v and v.const and len(v.const.shape) > 1), ())
        item.exact = number((item.kind, *settings, *constants))
        item.similar = number((item.kind, *sorted(size for size in weight if size != 1)))
        item.skeleton = number((item.kind, *(s and (s[0].skeleton, s[1]) for s in item.sources)))
        item.upstream = number((item.exact, *(s and (s[0].upstream, s[1]) for s in item.sources)))
        if item.node is None or item.node.op not in SIZE_READERS:
            item.depth = item.is_layer + max((each.depth for each in item.producers()), default=0)
        for slot, source in enumerate(item.sources):
            if source:
                source[0].users.append((item, slot, source[1]))
        self.items.append(item)
        return item

    def constant(self, value: Value | None) -> Hashable:
        return None if value is None else self.prints.constant(self.graph, value)

    def settings(self, node: Node) -> dict[str, Any]:
        return self.prints.settings(self.graph, node)


def bodies_of(node: Node) -> list[Scope]:
    return [value for _, value in sorted(node.attrs.items()) if isinstance(value, Scope)]
