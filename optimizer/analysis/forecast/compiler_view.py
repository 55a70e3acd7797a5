"""A view of a snapshot that also tells what a compiler knows of each tensor."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import Perm
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.view import GraphView
from optimizer.shapes.inputs import open_inputs


class PendingPerm(NamedTuple):
    """The value is `transpose(root, perm)`, and the compiler defers that Transpose as long as it can."""

    root: Value
    perm: Perm = ()  # empty if none is pending
    origin: Node | None = None  # the file's Transpose that the pending one stands for
    is_folded: bool = False
    is_open: bool = False  # its sizes depend on the data


class CompilerView(GraphView):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.opset, snapshot.edges)
        self.snapshot = snapshot
        self.known: dict[Value, PendingPerm] = {}

    @cached_property
    def unwritable(self) -> dict[int, str]:
        """Why the run could not lower a node to TFLite, by its key. Open sizes would stop every node."""
        from optimizer.passes.litert.leftovers import refused

        if open_inputs(self.snapshot.graph):
            return {}
        return {node.key: reason for node, reason in refused(self.snapshot.trace).items()}

    def pending(self, value: Value) -> PendingPerm:
        if value.producer is None:
            return PendingPerm(value, is_folded=value.const is not None)
        self.note(value.producer)
        return self.known.get(value) or PendingPerm(value)

    def is_constant(self, value: Value) -> bool:
        maker = value.made_by(*DEQUANTIZE)
        return all(self.pending(v).is_folded for v in (present(self.inputs(maker)) if maker else [value]))

    def ints(self, value: Value) -> list[int] | None:
        """A compiler folds constants before it judges a node."""
        if value.const or value.content is None:
            return value.ints()
        elements = value.content.ravel().tolist()
        return elements if all(isinstance(each, int) for each in elements) else None
