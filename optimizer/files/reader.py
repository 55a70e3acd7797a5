"""Builds the graph from a protobuf message."""

from __future__ import annotations

from collections import ChainMap
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from optimizer.errors import InputError
from optimizer.graph import Graph, Node, Scope, Value
from optimizer.journal import link
from optimizer.options import Options
from optimizer.schemas import plain_attribute
from optimizer.tensor import Tensor

_CONSTANT_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


def read_model(proto: onnx.ModelProto, options: Options) -> Graph:
    graph = Graph(proto)
    _Reader(graph, options).read_scope(graph.main, ChainMap())
    graph.sorted_nodes()  # raises on a cycle
    return graph


class _Reader:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        self.functions = {(f.domain, f.name, f.overload): f for f in graph.proto.functions}
        # Before IR version 4 every initializer had to be listed as an input, and was constant.
        self.frozen = options.freeze_initializers or graph.proto.ir_version < 4

    def read_scope(self, scope: Scope, outer: ChainMap[str, Value]) -> None:
        graph, proto = self.graph, scope.proto
        values = {
            t.name: Value(graph.next_id(), t.name, const=Tensor.from_proto(t)) for t in proto.initializer
        }
        for info in proto.input:
            default = values[info.name].const if info.name in values else None
            if default and self.frozen:
                continue
            values[info.name] = value = Value(graph.next_id(), info.name)
            scope.inputs.append(value)
            if default:
                graph.overridable[value] = default
        nodes = [self.declare(node, scope, values) for node in proto.node]
        visible = outer.new_child(values)

        def lookup(name: str) -> Value:
            if (value := values.get(name) or visible.get(name)) is None:
                raise InputError(f"nothing in the model makes the tensor '{name}'; export it again")
            return value

        for node, node_proto in zip(nodes, proto.node, strict=True):
            node.inputs = [lookup(name) if name else None for name in node_proto.input]
            link(node)
            for body in node.bodies:
                self.read_scope(body, visible)
        for slot, info in enumerate(proto.output):
            scope.outputs.append(lookup(info.name))
            scope.outputs[slot].exits.append((scope, slot))
        for info in (*proto.value_info, *proto.output, *proto.input):
            if info.name in values:
                graph.declared[values[info.name]] = info

    def declare(self, proto: onnx.NodeProto, scope: Scope, values: dict[str, Value]) -> Node:
        graph = self.graph
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        function = self.functions.get((proto.domain, proto.op_type, proto.overload))
        node = Node(graph, scope, proto.op_type, domain, {}, function)
        node.proto, node.name = proto, proto.name
        node.label = graph.unique_label(proto.name or f"{proto.op_type}_{node.id}")
        node.attrs = {a.name: self.attribute(a, node) for a in proto.attribute}
        const = _constant_of(node) if node.op == "Constant" else None
        node.outputs = [Value(graph.next_id(), name, node, const) for name in proto.output]
        values.update((value.name, value) for value in node.outputs if value.name)
        return node

    def attribute(self, proto: AttributeProto, owner: Node) -> Any:
        if proto.type == AttributeProto.TENSOR:
            return Tensor.from_proto(proto.t)
        if proto.type == AttributeProto.GRAPH:
            return Scope(proto.g, owner)
        return plain_attribute(proto)


def _constant_of(node: Node) -> Tensor | None:
    for name, value in node.attrs.items():
        if isinstance(value, Tensor):
            return value
        if name in _CONSTANT_TYPES and not isinstance(value, AttributeProto):
            return Tensor.of(np.array(value, _CONSTANT_TYPES[name]))
    return None
