"""What a model does with each input, read from the operators that the input reaches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import TensorProto

from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Node, Value
from optimizer.ir.traits import INDEXING, MOVING, RECURRENT

# Operators that pass the elements of their first input on as they are.
_MOVERS = MOVING | {"Cast", "CastLike", "Pad"}


@dataclass
class InputRole:
    limit: int | None = None  # its elements are indices below this
    is_mask: bool = False
    choices: list[int] = field(default_factory=list)  # integers that it is compared with

    def narrow(self, limit: int) -> None:
        self.limit = max(1, min(limit, self.limit or limit))


class InputRoles:
    def __init__(self, model: Snapshot) -> None:
        self._view = model.view()

    def of(self, source: Value) -> InputRole:
        role = InputRole()
        for node, slot, offset in self._reached(source):
            other = self._integer(node, 1 - slot)
            if node.op in INDEXING and slot == 1:
                role.narrow(self._indexed_size(node) - offset)
            elif node.op == "OneHot" and slot == 0:
                role.narrow((self._integer(node, 1) or 2) - offset)
            elif node.op == "Equal" and other is not None:
                role.choices.append(other - offset)
                role.is_mask |= other in (0, 1)
            elif node.op == "Cast":
                role.is_mask |= node.attr("to") == TensorProto.BOOL
            elif node.op == "Sub":
                role.is_mask |= slot == 1 and other == 1
        return role

    def fixed_sizes(self, source: Value) -> dict[int, int]:
        """Sizes that the weights next to an input dictate, by axis. Negative axes count from the end."""
        sizes = {}
        for node, slot in self._view.edges.uses(source):
            weight = self._shape(node, 1) if slot == 0 else ()
            if len(weight) < 2:
                continue
            if node.op == "Conv":
                sizes[1] = weight[1] * node.attr("group", 1)
            elif node.op == "ConvTranspose":
                sizes[1] = weight[0]
            elif node.op == "MatMul":
                sizes[-1] = weight[-2]
            elif node.op == "Gemm":
                sizes[0 if node.attr("transA") else 1] = weight[1 if node.attr("transB") else 0]
            elif node.op in RECURRENT:
                sizes[-1] = weight[-1]
        return sizes

    def _reached(self, source: Value) -> Iterator[tuple[Node, int, int]]:
        """Each use of the input's elements, and the constant that was added to them on the way."""
        seen = {source}
        stack = [(source, 0)]
        while stack:
            value, offset = stack.pop()
            for node, slot in self._view.edges.uses(value):
                yield node, slot, offset
                shift = self._shift(node, slot)
                if shift is not None and node.output not in seen:
                    seen.update(node.outputs)
                    stack += [(output, offset + shift) for output in node.outputs]

    def _shift(self, node: Node, slot: int) -> int | None:
        if (node.op in _MOVERS and slot == 0) or node.op == "Concat" or (node.op == "Where" and slot > 0):
            return 0
        if node.op == "Add":
            return self._integer(node, 1 - slot)
        if node.op == "Sub" and slot == 0 and (taken := self._integer(node, 1)) is not None:
            return -taken
        return None

    def _integer(self, node: Node, slot: int) -> int | None:
        value = self._view.input(node, slot) if slot >= 0 else None
        if value is None or value.const is None or value.const.size != 1:
            return None
        number = value.const.numpy().item()
        return int(number) if isinstance(number, int | float) and float(number).is_integer() else None

    def _shape(self, node: Node, slot: int) -> tuple[int, ...]:
        value = self._view.input(node, slot)
        return value.const.shape if value is not None and value.const else ()

    def _indexed_size(self, node: Node) -> int:
        data = self._view.input(node, 0)
        shape = data.shape if data is not None else None
        if not shape:
            return 2
        axes = shape if node.op.endswith("ND") else [shape[node.attr("axis", 0) % len(shape)]]
        return min(size if isinstance(size, int) else 2 for size in axes)
