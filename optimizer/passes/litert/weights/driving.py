"""Stores float32 weights as float16. LiteRT widens them when it loads the file, and computes in float32."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import Array, Tensor
from optimizer.passes.litert.quantized.nodes import emit_widening
from optimizer.phrases import byte_size, counted
from optimizer.targets.litert.builtins import builtin_of

# The slot of the weight of each layer, and its axis of output channels. The bias stays: it is small.
_LAYERS = {"CONV_2D": 0, "CONV_3D": -1, "DEPTHWISE_CONV_2D": -1, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
_OTHER_READERS = {
    "GATHER": (0,),
    "BATCH_MATMUL": (0, 1),
    "ADD": (0, 1),
    "MUL": (0, 1),
    "CONCATENATION": (0, 1),
}
_LEAST_BYTES = 1024  # below that, the DEQUANTIZE takes as much room as it saves
# Of the largest weight of a channel. Rounding a normal float16 stays within half of this.
_GREATEST_ERROR = 2.0**-10


def _weights(node: Node) -> Iterator[tuple[Value, int]]:
    """Each with the axis along which its parts lead to different outputs."""
    name = builtin_of(node) or ""
    for slot in (1,) if name in _LAYERS else _OTHER_READERS.get(name, ()):
        value = node.optional(slot)
        if value and value.const and value.dtype == TensorProto.FLOAT and value.const.nbytes >= _LEAST_BYTES:
            yield value, _LAYERS.get(name, 0 if name == "GATHER" else -1)


def _halved(array: Array) -> Array:
    with np.errstate(over="ignore"):
        return array.astype(np.float16)


def _objection(weight: Tensor, axis: int, is_factor: bool) -> str | None:
    """Why float16 cannot hold the weight."""
    array = weight.numpy()
    narrow = _halved(array)
    if (np.isinf(narrow) & np.isfinite(array)).any():
        return "has values beyond 65,504, the largest float16"
    others = () if is_factor else tuple(each for each in range(array.ndim) if each != axis % array.ndim)
    finite = np.where(np.isfinite(array), array, 0)
    errors = abs(np.where(np.isfinite(array), narrow, 0) - finite).max(others)
    if (errors > _GREATEST_ERROR * abs(finite).max(others)).any():
        return "has a channel so near to zero that float16 would lose its digits"
    return None


def _store(rewriter: Rewriter, node: Node, weights: list[Value]) -> str:
    for value in weights:
        assert value.const
        halves = rewriter.constant(value.const.mapped(_halved, dtype=TensorProto.FLOAT16), name=value.name)
        widened = emit_widening(rewriter, halves)
        for reader, slot in list(value.uses):
            if any(each is value for each, _ in _weights(reader)) and not _is_kept(rewriter, reader):
                rewriter.set_input(reader, slot, widened)
    saved = sum(value.const.nbytes // 2 for value in weights if value.const)
    return f"The weight of {node.label} is stored as float16, which saves {byte_size(saved)}."


def _is_kept(rewriter: Rewriter, node: Node) -> bool:
    kept = rewriter.options.keep_float32
    original = node.proto.op_type if node.proto else ""
    return any(name in kept for name in (node.op_type, node.label, node.name, original))


@rule()
def store_weight_as_float16(node: Node, rewriter: Rewriter) -> Outcome:
    """With --precision float16, a weight is rounded to float16, unless that type cannot hold it."""
    weights = dict(_weights(node))
    if not weights:
        return None
    if _is_kept(rewriter, node):
        return Refusal("--keep-float32 keeps its weight")
    for value, axis in weights.items():
        if value.const and (reason := _objection(value.const, axis, node.op_type == "MUL")):
            return Refusal(f"its weight {reason}, so it stays float32")
    return _store(rewriter, node, list(weights))


@rule()
def keep_weight_in_float16(node: Node, rewriter: Rewriter) -> Outcome:
    """In a float16 model, a weight that was only widened is stored as float16 again."""
    arrays = ((value, value.numpy()) for value in dict(_weights(node)))
    weights = [v for v, array in arrays if array is not None and np.array_equal(_halved(array), array)]
    return _store(rewriter, node, weights) if weights else None


def keep_float16_weights(rewriter: Rewriter) -> None:
    """The end of the pass `litert`, since it loses nothing."""
    values = (value for inputs in rewriter.trace.first_nodes.values() for value in present(inputs))
    if any(value.dtype == TensorProto.FLOAT16 for value in values):
        for node in rewriter.graph.sorted_nodes():
            rewriter.attempt(keep_weight_in_float16, node)


def _conclude(rewriter: Rewriter) -> None:
    trace, before = rewriter.trace, _weight_bytes(rewriter)
    start = len(trace.steps)
    for node in rewriter.graph.sorted_nodes():
        rewriter.attempt(store_weight_as_float16, node)
    if start in trace.remaining:  # no Transpose has changed, and neither has the reason why it stays
        trace.remaining[len(trace.steps)] = trace.remaining[start]
    text = f"Weights go from {byte_size(before)} to {byte_size(_weight_bytes(rewriter))} as float16."
    text = text if len(trace.steps) > start else "No weight is stored as float16."
    if kept := sum(each.rule == store_weight_as_float16.name for each in trace.remarks):
        text += f" Those of {counted(kept, 'node')} stay float32; each has a remark."
    rewriter.remark("", text, notice=True)


def _weight_bytes(rewriter: Rewriter) -> int:
    values = {value for node in rewriter.graph.nodes() for value in present(node.inputs)}
    return sum(value.const.raw_bytes for value in values if value.const)


WORK = Work([store_weight_as_float16], lambda _: None, _conclude)
