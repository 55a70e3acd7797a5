"""Sizes through calls of model-local functions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx

from optimizer import limits
from optimizer.ir.dims import Expr, Symbol, symbols_of
from optimizer.ir.from_proto import read_model
from optimizer.ir.functions import by_key, key_of
from optimizer.ir.graph import Graph, Node, Value
from optimizer.ir.tensor import Array
from optimizer.ir.to_proto import node_proto
from optimizer.shapes.arguments import LONGEST_CONTENT, content_of, objects
from optimizer.shapes.ratios import Ratio

if TYPE_CHECKING:
    from optimizer.shapes.inference import Inference

_MOST_NODES = 200_000  # inferred inside functions; nested calls can multiply without end


class _Output(NamedTuple):
    dtype: int
    shape: list[Any] | None
    content: Array | None


class Calls:
    """Infers the body of a function once for each distinct call. Shared by all levels of nesting."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.outputs: dict[Hashable, list[_Output]] = {}
        self.depth = 0
        self.spent = 0

    def infer(self, inference: Inference, node: Node) -> None:
        assert node.function is not None
        call = node_proto(node, inference.graph.opset)
        key = (
            key_of(node.function),
            tuple(attribute.SerializeToString() for attribute in call.attribute),
            tuple(value and _signature(value) for value in node.inputs),
        )
        if key not in self.outputs:
            if self.depth >= limits.FOLLOWED_CALLS or self.spent > _MOST_NODES:
                return
            self.depth += 1
            try:
                nested = self.body_of(inference, node, call)
                self.outputs[key] = [_outside(value, set(nested.made)) for value in nested.graph.main.outputs]
            finally:
                self.depth -= 1
        for value, output in zip(node.outputs, self.outputs[key], strict=False):
            inference.learn(value, output.dtype, output.shape)
            inference.learn_content(value, output.content)

    def body_of(self, inference: Inference, node: Node, call: onnx.NodeProto) -> Inference:
        """The body as this call runs it, with its types and sizes."""
        assert node.function is not None
        body = self._instance(node.function, call)
        self.spent += len(body.main.nodes)
        functions = by_key(self.model.functions)
        for inner in body.nodes():
            if inner.proto and (called := functions.get((inner.domain, inner.op_type, inner.proto.overload))):
                inner.function, inner.op = called, f"{inner.domain}::{inner.op_type}"
        arguments = [value for value in node.inputs if value is not None]
        for formal, actual in zip(body.main.inputs, arguments, strict=True):
            formal.dtype, formal.shape, formal.type = actual.dtype, actual.shape, actual.type
            formal.content = content_of(actual)
        nested = inference.nested(body)
        nested.infer_all()
        return nested

    def _instance(self, function: onnx.FunctionProto, call: onnx.NodeProto) -> Graph:
        """The body as a graph of its own, with the attributes and omitted inputs of this call."""
        model = onnx.ModelProto(ir_version=max(8, self.model.ir_version), opset_import=function.opset_import)
        given = [formal for formal, actual in zip(function.input, call.input, strict=False) if actual]
        omitted = set(function.input) - set(given)
        attributes = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        model.graph.input.extend(onnx.ValueInfoProto(name=name) for name in given)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in function.output)
        model.graph.node.extend(function.node)
        pending = list(model.graph.node)
        while pending:
            inner = pending.pop()
            inner.input[:] = ["" if name in omitted else name for name in inner.input]
            for attribute in list(inner.attribute):
                if not attribute.ref_attr_name:
                    pending += attribute.g.node
                elif attribute.ref_attr_name in attributes:
                    name = attribute.name
                    attribute.CopyFrom(attributes[attribute.ref_attr_name])
                    attribute.name = name
                else:
                    inner.attribute.remove(attribute)
        return read_model(model)


def _signature(value: Value) -> Hashable:
    content = content_of(value)
    return value.dtype, value.shape, None if content is None else tuple(content.flat)


def _outside(value: Value, local: set[Symbol]) -> _Output:
    """What a caller may know of an output. Symbols made in the body differ from call to call."""

    def visible(element: Any) -> Any:
        dim = element.above if isinstance(element, Ratio) else element
        return None if isinstance(dim, Expr) and not local.isdisjoint(symbols_of(dim)) else element

    content = content_of(value)
    if content is not None and content.size <= LONGEST_CONTENT:
        content = objects([visible(element) for element in content.flat], content.shape)
    return _Output(value.dtype, None if value.shape is None else [visible(d) for d in value.shape], content)
