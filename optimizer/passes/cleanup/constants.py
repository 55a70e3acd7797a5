"""Constants as initializers, each stored once."""

from __future__ import annotations

from collections.abc import Hashable

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import KEPT_BYTES, Tensor
from optimizer.ir.to_proto import MOST_ARGUMENTS
from optimizer.phrases import byte_size, counted

QUANTIZING_OPS = frozenset({*QUANTIZE, *DEQUANTIZE, "DynamicQuantizeLinear"})
# For each constant, all those that have its type, shape and first bytes.
_likes: RunState[dict[Hashable, list[Value]]] = RunState(lambda _: {})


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
    likes = _likes(rewriter)
    read = {v: v.const for node in nodes for v in node.inputs if v and v.const and v.producer is None}
    for value, tensor in read.items():
        if value not in likes and not tensor.is_derived:
            # A weight is read in full only if it is likely to have a twin.
            start = tensor.digest() if tensor.nbytes <= KEPT_BYTES else tensor.sample()
            likes[value] = likes.setdefault((tensor.dtype, tensor.shape, start), [])
            likes[value].append(value)
    copies = saved = 0
    for group in {id(group): group for group in map(likes.get, read) if group and len(group) > 1}.values():
        for value in group:
            if not value.uses:
                del likes[value]
        group[:] = sorted((value for value in group if value.uses), key=lambda value: value.id)
        firsts: dict[Hashable, Value] = {}
        for value in filter(_may_be_shared, group) if len(group) > 1 else ():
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
