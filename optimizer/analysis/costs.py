"""Multiply-adds, parameters and memory of the graph after any step, from its sizes alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from onnx import TensorProto

from optimizer import limits
from optimizer.engine.trace import Snapshot, Trace
from optimizer.export.schedule import written_order
from optimizer.ir.dims import Dim, Symbol, as_factor, evaluate, nominal_bytes, symbols_of, typical_size
from optimizer.ir.einsum import terms_of
from optimizer.ir.graph import Graph, Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.tensor import is_known_type, stored_bits
from optimizer.ir.to_proto import node_proto
from optimizer.ir.traits import CONVOLUTIONS, FILTER_SLOT, PRODUCTS, QLINEAR, RECURRENT
from optimizer.shapes.inference import Inference
from optimizer.targets.litert.builtins import builtin_of

Inputs = Sequence[Value | None]
Shapes = Mapping[str, Sequence[int]]  # of the model's inputs, by name
Sizes = Callable[[Value | None], list[int]]  # raises `_UnknownSize`

_HEAVY_BYTES = 10**9
_NO_WEIGHTS = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)  # shapes, indices and masks


class NodeCost(NamedTuple):
    macs: int
    parameters: int  # a shared weight counts at its first reader
    output_bytes: int | None  # None where an unknown operator hides a size
    live_bytes: int | None  # all activations that are held while it runs


@dataclass(frozen=True)
class Costs:
    nodes: dict[Node, NodeCost]  # in the order of the export
    peak_bytes: int | None
    uncounted: list[Node]  # unknown operators, and layers of unknown size

    @property
    def totals(self) -> dict[str, int | None]:
        return {
            "macs": sum(cost.macs for cost in self.nodes.values()),
            "parameters": sum(cost.parameters for cost in self.nodes.values()),
            "peak_bytes": self.peak_bytes,
        }

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"node": node.label, "op": node.op_type, **cost._asdict()} for node, cost in self.nodes.items()
        ]


class _UnknownSize(Exception):
    pass


def is_heavy(trace: Trace) -> bool:
    """Whether running the model takes so much memory that it is done only on request."""
    values = {value for node, inputs in trace.first_nodes.items() for value in (*inputs, *node.outputs)}
    sizes = [(value, nominal_bytes(value.dtype, value.shape)) for value in present(values)]
    weights = sum(size for value, size in sizes if value.producer is None or value.const)
    return weights + max((size for _, size in sizes), default=0) > _HEAVY_BYTES


def costs_at(snapshot: Snapshot, shapes: Shapes | None = None) -> Costs:
    """Nodes run one at a time in the export's order, a body once, and each output takes new memory.

    Dynamic sizes count as in `shapes`, whose axes are in the order of the file, or else at a nominal value.
    """
    graph, order = snapshot.graph, written_order(snapshot)
    weights = {**graph.held, **graph.overridable}
    given, hidden = _symbol_sizes(snapshot, shapes or {}), _hidden_sizes(snapshot, order)

    @cache
    def number(dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        return max(0 if given else 1, evaluate(dim, lambda symbol: given.get(symbol, typical_size(symbol))))

    def sizes(value: Value | None) -> list[int]:
        if value is None or value.shape is None or value in hidden:
            raise _UnknownSize
        return list(map(number, value.shape))

    def size_of(value: Value) -> int:
        if value.const or value in weights or value in hidden or not (value.name and _is_inferred(value)):
            return 0
        return (math.prod(sizes(value)) * stored_bits(value.dtype) + 7) // 8

    last_reader = {value: node for node in order for value in (*node.outputs, *snapshot.nodes[node])}
    last_reader |= {value: node for node in order for body in node.bodies for value in snapshot.outputs(body)}
    kept = set(snapshot.outputs(graph.main))
    freed: dict[Node, int] = dict.fromkeys(order, 0)
    freed_hidden = dict.fromkeys(order, 0)
    for value, node in last_reader.items():
        if value and value not in kept and (value.producer or value in snapshot.inputs):
            freed[node] += size_of(value)
            freed_hidden[node] += value in hidden

    live = peak = sum(size_of(value) for value in snapshot.inputs)
    counter, seen = _MacCounter(graph, snapshot.opset, sizes), set[Value]()
    nodes, uncounted, held_hidden = {}, [], 0
    for node in order:
        inputs = snapshot.nodes[node]
        read = {v for v in present(inputs) if (v.const or v in weights) and _is_weight(v, node)} - seen
        seen |= read
        parameters = sum(math.prod(value.static_shape or ()) for value in read)
        written = sum(map(size_of, node.outputs))
        try:
            macs = counter.count(node, inputs)
        except (_UnknownSize, IndexError, ValueError):  # or its operands do not fit, and it cannot run
            macs = 0
            uncounted.append(node)
        held_hidden += (hides := len(hidden.intersection(node.outputs)))
        nodes[node] = NodeCost(
            macs, parameters, None if hides else written, None if held_hidden else live + written
        )
        held_hidden -= freed_hidden[node]
        peak = max(peak, live + written)
        live += written - freed[node]
    return Costs(nodes, None if hidden else peak, uncounted)


def _symbol_sizes(snapshot: Snapshot, shapes: Shapes) -> dict[Symbol, int]:
    found, io = {}, snapshot.io()
    for value in snapshot.inputs:
        if (shape := shapes.get(value.name)) is not None:
            for dim, axis in zip(value.shape or (), io.get(value.name, range(len(shape))), strict=False):
                if isinstance(symbol := as_factor(dim), Symbol):
                    found[symbol] = shape[axis]
    return found


def _hidden_sizes(snapshot: Snapshot, order: Sequence[Node]) -> set[Value]:
    """The tensors downstream of an unknown operator whose size could not be inferred."""
    behind: set[Value | None] = set()
    for node in order:
        reads = (*snapshot.nodes[node], *(value for body in node.bodies for value in snapshot.outputs(body)))
        if not node.is_standard or not behind.isdisjoint(reads):
            behind.update(node.outputs)
    computed = (value for value in present(behind) if value.name and value.type is None and not value.const)
    return {
        value
        for value in computed
        if not _is_inferred(value) or any(s.opaque for dim in value.shape or () for s in symbols_of(dim))
    }


def _is_inferred(value: Value) -> bool:
    return value.shape is not None and is_known_type(value.dtype)


def _is_weight(value: Value, reader: Node) -> bool:
    if value.dtype == TensorProto.INT32:  # a quantized bias, or else indices
        if name := builtin_of(reader):
            return name.endswith(("CONV_2D", "FULLY_CONNECTED"))
        return reader.op in DEQUANTIZE or reader.op in QLINEAR or reader.function is not None
    return value.dtype not in _NO_WEIGHTS


def _convolution(node: Node, inputs: Inputs, sizes: Sizes) -> int:
    # One filter is applied per output element; in a ConvTranspose, per input element.
    features = inputs[0] if node.op == "ConvTranspose" else node.output
    return math.prod(sizes(features)) * math.prod(sizes(inputs[FILTER_SLOT[node.op]])[1:])


def _product(node: Node, inputs: Inputs, sizes: Sizes) -> int:
    return math.prod(sizes(node.output)) * sizes(inputs[0])[0 if node.attr("transA") else -1]


def _recurrence(node: Node, inputs: Inputs, sizes: Sizes) -> int:
    """Each time step of each sequence multiplies by W and R, which hold all gates and directions."""
    return math.prod(sizes(inputs[0])[:2]) * sum(math.prod(sizes(weight)) for weight in inputs[1:3])


def _attention(node: Node, inputs: Inputs, sizes: Sizes) -> int:
    past = sizes(inputs[4])[2] if len(inputs) > 4 and inputs[4] else 0
    return (math.prod(sizes(inputs[0])) + math.prod(sizes(node.output))) * (sizes(inputs[1])[-2] + past)


def _einsum(node: Node, inputs: Inputs, sizes: Sizes) -> int:
    """From left to right: each product runs over all the indices that its two operands have."""
    shapes = list(map(sizes, inputs))
    labels, result = terms_of(node, list(map(len, shapes)))
    terms = [dict(zip(term, shape, strict=False)) for term, shape in zip(labels, shapes, strict=True)]
    total, held = 0, terms[0]
    for place, term in enumerate(terms[1:], 2):
        both = held | {index: max(size, held.get(index, 0)) for index, size in term.items()}
        total += math.prod(both.values())
        needed = result + "".join(labels[place:])
        held = {index: size for index, size in both.items() if index in needed or not index.isalpha()}
    return total


_MACS: dict[str, Callable[[Node, Inputs, Sizes], int]] = {
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys(RECURRENT, _recurrence),
    "Attention": _attention,
    "Einsum": _einsum,
}


class _MacCounter:
    """A call of a local function costs what its body does at the sizes of that call."""

    def __init__(self, graph: Graph, opset: int, sizes: Sizes) -> None:
        self._sizes = sizes
        self._inference, self._opset = Inference(graph, learns_bounds=False), opset
        self._calls: dict[Hashable, int] = {}

    def count(self, node: Node, inputs: Inputs, depth: int = 0) -> int:
        if node.function is None or depth > limits.FOLLOWED_CALLS:
            if not node.is_standard:
                raise _UnknownSize
            return _MACS[node.op](node, inputs, self._sizes) if node.op in _MACS else 0
        for value in present(inputs):
            self._sizes(value)  # raises, or the body would treat a guessed size as real
        call = node_proto(node, self._opset)
        attributes = tuple(attribute.SerializeToString() for attribute in call.attribute)
        key = (id(node.function), attributes, tuple(value and value.shape for value in inputs))
        if key not in self._calls:
            body = self._inference.calls.body_of(self._inference, node, call).graph
            self._calls[key] = sum(self.count(inner, inner.inputs, depth + 1) for inner in body.nodes())
        return self._calls[key]
