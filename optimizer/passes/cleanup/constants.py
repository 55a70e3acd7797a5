"""Constants as initializers, each stored once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from operator import attrgetter

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import KEPT_BYTES, Tensor
from optimizer.ir.to_proto import MOST_ARGUMENTS
from optimizer.phrases import byte_size, counted

QUANTIZING_OPS = frozenset({*QUANTIZE, *DEQUANTIZE, "DynamicQuantizeLinear"})


class _Candidates:
    """Groups constants by type, shape and first bytes, so that only likely duplicates are read in full."""

    def __init__(self) -> None:
        self._first_of_shape: dict[Hashable, Value] = {}
        self._keys: dict[Value, Hashable] = {}
        self._groups: dict[Hashable, list[Value]] = {}

    def groups(self, constants: Mapping[Value, Tensor]) -> Iterator[list[Value]]:
        """The groups of two or more that contain any of these constants, oldest member first."""
        for value, tensor in constants.items():
            if value not in self._keys and not tensor.is_derived:
                first = self._first_of_shape.setdefault((tensor.dtype, tensor.shape), value)
                if first is not value:
                    self._enter(first)
                    self._enter(value)
        for key in dict.fromkeys(filter(None, map(self._keys.get, constants))):
            group = self._groups[key] = [value for value in self._groups[key] if value.uses]
            if len(group) > 1:
                yield sorted(group, key=attrgetter("id"))

    def _enter(self, value: Value) -> None:
        if value not in self._keys and (tensor := value.const):
            start = tensor.digest() if tensor.nbytes <= KEPT_BYTES else tensor.sample()
            self._keys[value] = key = (tensor.dtype, tensor.shape, start)
            self._groups.setdefault(key, []).append(value)


_candidates = RunState(lambda _: _Candidates())


@rule()
def lift_constants(_: None, rewriter: Rewriter, nodes: list[Node]) -> Outcome:
    """A Constant node is a weight, not work: it becomes an initializer, drawn inside its consumer."""
    nodes = [
        node
        for node in nodes
        if node.op == "Constant" and node.output.const and node.output.uses and not node.output.is_output
    ]
    for node in nodes:
        rewriter.replace(node, rewriter.constant(node.output.const))
    return f"Store {counted(len(nodes), 'Constant node')} with the weights, out of the flow of the graph."


@rule()
def merge_duplicate_constants(_: None, rewriter: Rewriter, nodes: list[Node]) -> Outcome:
    """Constants with the same type, shape and bits are stored once."""
    read = {v: v.const for node in nodes for v in node.inputs if v and v.const and v.producer is None}
    copies = saved = 0
    for group in _candidates(rewriter).groups(read):
        firsts: dict[Hashable, Value] = {}
        for value in filter(_may_be_shared, group):
            assert value.const
            first = firsts.setdefault((_readers_scopes(value, value.const), value.const.digest()), value)
            if first is not value:
                rewriter.replace(value, first)
                copies, saved = copies + 1, saved + value.const.raw_bytes
    return (
        f"Store equal constants once: {counted(copies, 'duplicate')} fewer, which saves {byte_size(saved)}."
    )


def _readers_scopes(value: Value, tensor: Tensor) -> frozenset[Scope] | None:
    """ONNX's inference sees sizes, axes and the like only in the graph or body that stores them."""
    return frozenset([node.scope for node, _ in value.uses]) if tensor.size <= MOST_ARGUMENTS else None


def _may_be_shared(value: Value) -> bool:
    # Back ends requantize a layer's weights, scales and zero points in place.
    return not value.exits and QUANTIZING_OPS.isdisjoint([node.op for node, _ in value.uses])
