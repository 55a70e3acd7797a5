"""Constants as initializers, each stored once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from optimizer.builders.growth import constants_of
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.ir.graph import Scope, Value
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import KEPT_BYTES, Tensor
from optimizer.ir.to_proto import MOST_ARGUMENTS
from optimizer.phrases import byte_size, counted

QUANTIZING_OPS = frozenset({*QUANTIZE, *DEQUANTIZE, "DynamicQuantizeLinear"})
_samples: RunState[dict[Tensor, bytes]] = RunState(lambda _: {})


def _sample(rewriter: Rewriter, tensor: Tensor) -> bytes:
    if tensor.nbytes <= KEPT_BYTES:
        return b""
    known = _samples(rewriter)
    if tensor not in known:
        known[tensor] = tensor.sample()
    return known[tensor]


@rule()
def lift_constants(_: None, rewriter: Rewriter) -> Outcome:
    """A Constant node is a weight, not work: it becomes an initializer, drawn inside its consumer."""
    nodes = [
        node
        for node in rewriter.graph.nodes()
        if node.op == "Constant" and node.output.const and node.output.uses and not node.output.is_output
    ]
    for node in nodes:
        rewriter.replace(node, rewriter.constant(node.output.const))
    return f"Store {counted(len(nodes), 'Constant node')} with the weights, out of the flow of the graph."


@rule()
def merge_duplicate_constants(_: None, rewriter: Rewriter) -> Outcome:
    """Constants with the same type, shape and bits are stored once."""
    tensors = {v: t for v, t in constants_of(rewriter.graph).items() if _may_be_shared(v, t)}
    groups = [list(tensors)]
    # From cheap to dear, so that a weight is read in full only if it is likely to have a twin.
    groups = _split(groups, lambda value: (value.dtype, value.shape))
    groups = _split(groups, lambda value: _readers_scopes(value, tensors[value]))
    groups = _split(groups, lambda value: _sample(rewriter, tensors[value]))
    groups = _split(groups, lambda value: tensors[value].digest())
    copies = saved = 0
    for group in groups:
        first, *others = sorted(group, key=lambda value: value.id)
        for other in others:
            rewriter.replace(other, first)
        copies += len(others)
        saved += len(others) * tensors[first].raw_bytes
    return (
        f"Store equal constants once: {counted(copies, 'duplicate')} fewer, which saves {byte_size(saved)}."
    )


def _readers_scopes(value: Value, tensor: Tensor) -> frozenset[Scope] | None:
    """ONNX's inference sees sizes, axes and the like only in the graph or body that stores them."""
    return frozenset(node.scope for node, _ in value.uses) if tensor.size <= MOST_ARGUMENTS else None


def _may_be_shared(value: Value, tensor: Tensor) -> bool:
    if value.producer is not None or value.is_output or tensor.is_derived:
        return False
    # Back ends requantize a layer's weights, scales and zero points in place.
    return not any(node.op in QUANTIZING_OPS for node, _ in value.uses)


def _split(groups: Iterable[list[Value]], key: Callable[[Value], Hashable]) -> list[list[Value]]:
    """Finer groups, without those of one member."""
    finer: list[list[Value]] = []
    for group in groups:
        by_key: dict[Hashable, list[Value]] = {}
        for value in group:
            by_key.setdefault(key(value), []).append(value)
        finer += (members for members in by_key.values() if len(members) > 1)
    return finer
