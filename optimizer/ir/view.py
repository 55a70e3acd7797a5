"""Who reads what, in the live graph or in a snapshot, so that one condition serves both."""

from __future__ import annotations

from collections.abc import Sequence

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE


class GraphView:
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
