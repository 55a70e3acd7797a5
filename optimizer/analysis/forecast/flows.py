"""What a compiler knows of each tensor, and a view of the graph that notes who asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import Perm
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.view import GraphView


class Flow(NamedTuple):
    """The value is `transpose(root, perm)`, and the compiler puts that Transpose off as long as it can."""

    root: Value
    perm: Perm = ()  # empty if none is pending
    origin: Node | None = None  # the file's Transpose that the pending one stands for
    is_folded: bool = False
    is_open: bool = False  # its sizes depend on the data


class WatchedView(GraphView):
    """Of a snapshot that moves. A node that read something here is judged again when that changes."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.opset)
        self.snapshot = snapshot
        self.flows: dict[Value, Flow] = {}
        self.uses: defaultdict[Value, dict[Node, None]] = defaultdict(dict)
        self.asker: Node | None = None
        self.watchers: defaultdict[Node | Value, set[Node | None]] = defaultdict(set)  # of inputs, of uses
        self.flow_watchers: defaultdict[Value, set[Node | None]] = defaultdict(set)

    def inputs(self, node: Node) -> Sequence[Value | None]:
        if node is not self.asker:
            self.watchers[node].add(self.asker)
        return self.snapshot.nodes[node]

    def readers(self, value: Value) -> list[Node]:
        self.watchers[value].add(self.asker)
        return sorted(self.uses[value], key=lambda node: node.id)

    def is_output(self, value: Value) -> bool:
        self.watchers[value].add(self.asker)
        scope = value.producer.scope if value.producer else self.snapshot.graph.main
        return value in self.snapshot.outputs(scope)

    def only_reader(self, value: Value, *ops: str) -> Node | None:
        first, *others = self.readers(value) or [None]
        return first if first and not others and first.op in ops and not self.is_output(value) else None

    def flow(self, value: Value) -> Flow:
        if value.producer is None:
            return Flow(value, is_folded=value.const is not None)
        self.flow_watchers[value].add(self.asker)
        return self.flows.get(value) or Flow(value)

    def is_constant(self, value: Value) -> bool:
        maker = value.made_by(*DEQUANTIZE)
        return all(self.flow(each).is_folded for each in (present(self.inputs(maker)) if maker else [value]))
