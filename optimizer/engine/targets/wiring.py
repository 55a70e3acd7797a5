"""Who reads what, in the live graph or in a snapshot, so that one condition serves both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE

if TYPE_CHECKING:
    from optimizer.engine.trace import Snapshot


class Wiring:
    """Of the live graph."""

    def __init__(self, opset: int) -> None:
        self.opset = opset

    def inputs(self, node: Node) -> Sequence[Value | None]:
        return node.inputs

    def readers(self, value: Value) -> list[Node]:
        return value.consumers

    def is_output(self, value: Value) -> bool:
        return value.is_output

    def input(self, node: Node, slot: int) -> Value | None:
        inputs = self.inputs(node)
        return inputs[slot] if slot < len(inputs) else None

    def only_reader(self, value: Value, *ops: str) -> Node | None:
        readers = self.readers(value)
        return (
            readers[0] if len(readers) == 1 and readers[0].op in ops and not self.is_output(value) else None
        )

    def is_constant(self, value: Value) -> bool:
        """Whether a compiler knows its elements: stored, quantized, or following from fixed sizes."""
        if value.const is not None:
            return True
        if value.content is not None:
            return all(isinstance(each, int | float) for each in value.content.flat)
        maker = value.made_by("Constant", *DEQUANTIZE)
        return maker is not None and all(each.const is not None for each in present(self.inputs(maker)))


class SnapshotWiring(Wiring):
    """Of a snapshot where it stands now. Make another after a `seek`."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.opset)
        self._inputs = snapshot.nodes
        self._readers: dict[Value, dict[Node, None]] = {}
        for node, inputs in snapshot.nodes.items():
            for value in present(inputs):
                self._readers.setdefault(value, {})[node] = None
        scopes = {snapshot.graph.main, *(node.scope for node in snapshot.nodes)}
        self._outputs = {value for scope in scopes for value in snapshot.outputs(scope)}

    def inputs(self, node: Node) -> Sequence[Value | None]:
        return self._inputs[node]

    def readers(self, value: Value) -> list[Node]:
        return list(self._readers.get(value, ()))

    def is_output(self, value: Value) -> bool:
        return value in self._outputs
