"""Builds the graph from a protobuf message."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from typing import Any

import onnx
from onnx import AttributeProto

from optimizer import limits
from optimizer.errors import InputError
from optimizer.ir.calls import CONSTANT_ATTRIBUTES, constant_tensor
from optimizer.ir.external import TensorSource
from optimizer.ir.functions import by_key
from optimizer.ir.graph import Graph, Node, Scope, Value, link
from optimizer.ir.schemas import plain_attribute
from optimizer.ir.tensor import Tensor
from optimizer.ir.validation import (
    check_header,
    check_interface,
    check_model,
    check_names,
    check_sizes,
    malformed,
    nested_too_deep,
    node_fault,
    too_many_nodes,
)

_SHORT_ATTRIBUTES = 512  # in bytes; longer ones seldom repeat


def read_model(
    proto: onnx.ModelProto, freeze_initializers: bool = False, tensors: TensorSource | None = None
) -> Graph:
    """The graph takes ownership of `proto`."""
    check_model(proto)
    tensors = tensors or TensorSource()
    for part in (*proto.functions, *proto.training_info):
        tensors.absorb(part)
    graph = Graph(proto)
    _GraphBuilder(graph, freeze_initializers, tensors).read_scope(graph.main, ChainMap())
    graph.folder, graph.data_files, graph.aside = tensors.folder, tensors.data_files, tensors.aside
    graph.sorted_nodes()  # raises on a cycle
    return graph


def _names_read_elsewhere(model: onnx.ModelProto) -> set[str]:
    """Tensors that the model names outside its graph: for training, or as parameters of quantization."""
    names: set[str] = set()
    for annotation in model.graph.quantization_annotation:
        names.update(entry.value for entry in annotation.quant_parameter_tensor_names)
    trained: set[str] = set()
    for info in model.training_info:
        trained.update(entry.key for entry in (*info.initialization_binding, *info.update_binding))
        trained.update(entry.value for entry in info.update_binding)
        trained.update(name for node in info.algorithm.node for name in node.input)
    if trained:
        inner = {name for node in model.graph.node for name in node.output if name}
        if found := trained & inner - {output.name for output in model.graph.output}:
            raise InputError(
                f"the model's training_info reads the inner tensor '{min(found)}', which optimizing may "
                "remove; make it an output, or clear training_info"
            )
    return names | trained


class _GraphBuilder:
    def __init__(self, graph: Graph, freeze: bool, tensors: TensorSource) -> None:
        self.graph = graph
        self.tensors = tensors
        self.functions = by_key(graph.proto.functions)
        self.freeze = freeze
        self.read_elsewhere = _names_read_elsewhere(graph.proto)
        self.node_count = 0
        # Exporters repeat a few kinds of node thousands of times, so each kind is checked and decoded once.
        self.kinds: dict[Hashable, tuple[dict[str, Any], Tensor | None]] = {}

    def read_scope(self, scope: Scope, outer: ChainMap[str, Value]) -> None:
        graph, proto = self.graph, scope.proto
        self.node_count += len(proto.node)
        if self.node_count > limits.NODES:
            raise too_many_nodes()
        if len(outer.maps) > limits.BODY_NESTING + 1:
            raise nested_too_deep()
        for info in (*proto.input, *proto.output):
            check_interface(info)
        values = self.sources(scope)
        inputs: dict[Node, list[str]] = {}
        for each in proto.node[:]:  # a list is quicker to go through
            names = each.input[:]
            inputs[self.declare(each, names, scope, values)] = names
        visible = outer.new_child(values)

        def lookup(name: str) -> Value:
            if (value := values.get(name) or visible.get(name)) is None:
                raise malformed(f"nothing in the model makes the tensor '{name}'")
            if scope.is_sealed and value.const:
                self.hold(value)
            return value

        for node, names in inputs.items():
            node.inputs = [lookup(name) if name else None for name in names]
            link(node)
            for body in node.bodies:
                self.read_scope(body, visible)
        for slot, info in enumerate(proto.output):
            scope.outputs.append(lookup(info.name))
            scope.outputs[slot].exits.append((scope, slot))
        for info in (*proto.value_info, *proto.output, *proto.input):
            if info.name in values:
                graph.declared[values[info.name]] = info

    def hold(self, value: Value) -> None:
        """Stop the passes from treating a value as a constant."""
        if value.const and value.producer is None:
            self.graph.held[value] = value.const
        value.const = None

    def sources(self, scope: Scope) -> dict[str, Value]:
        """The values that no node makes: inputs and initializers."""
        graph, proto, is_main = self.graph, scope.proto, scope.owner is None
        values: dict[str, Value] = {}
        for dense in proto.initializer:
            value = Value(graph.next_id(), dense.name, const=self.tensors.tensor(dense, dense.name))
            _define(values, value)
            if scope.is_sealed or (is_main and value.name in self.read_elsewhere):
                self.hold(value)
        for sparse in proto.sparse_initializer:
            value = Value(graph.next_id(), sparse.values.name)
            _define(values, value)
            check_header(sparse.values, value.name)
            check_sizes(sparse.dims[:], value.name)
            self.tensors.absorb(sparse)
            value.dtype, value.shape = sparse.values.data_type, tuple(sparse.dims)
            graph.held[value] = sparse
        # Before IR version 4 every initializer had to be listed as an input, and was constant.
        frozen = graph.proto.ir_version < 4 or (self.freeze and is_main)
        listed: dict[str, Value] = {}
        for info in proto.input:
            value = Value(graph.next_id(), info.name)
            _define(listed, value)
            if (stored := values.get(info.name)) is not None:
                if stored.const is None:
                    graph.held[value] = graph.held.pop(stored)
                elif frozen:
                    continue
                else:
                    graph.overridable[value] = stored.const
            values[info.name] = value
            scope.inputs.append(value)
        if scope.is_sealed:
            graph.held_in.update((value, proto) for value in values.values() if value in graph.held)
        return values

    def declare(
        self, proto: onnx.NodeProto, inputs: list[str], scope: Scope, values: dict[str, Value]
    ) -> Node:
        graph = self.graph
        name, op_type, domain, outputs = proto.name, proto.op_type, proto.domain, proto.output[:]
        check_names(name, op_type, domain)
        function = self.functions.get((domain, op_type, proto.overload)) if self.functions else None
        node = Node(graph, scope, op_type, "" if domain == "ai.onnx" else domain, {}, function)
        node.proto, node.name = proto, name
        node.label = graph.unique_label(name or f"{op_type}_{node.id}")
        kind = _kind_of(node.op, inputs, outputs, proto.attribute[:])
        if known := self.kinds.get(kind):
            node.attrs.update(known[0])
            const = known[1]
        else:
            self.decode(node, proto)
            const = _constant_of(node) if node.op == "Constant" else None
            if kind:
                self.kinds[kind] = node.attrs, const
        for output in outputs:
            node.outputs.append(value := Value(graph.next_id(), output, node, const))
            if output:
                _define(values, value)
        return node

    def decode(self, node: Node, proto: onnx.NodeProto) -> None:
        """Read the attributes of a node, and check it against its schema."""
        if not node.op_type:
            raise malformed(f"node '{node.label}' names no operator")
        for attribute in proto.attribute:
            check_names(key := attribute.name)
            if not key or key in node.attrs:
                raise malformed(f"node '{node.label}' has the attribute '{key}' twice, or one without a name")
            node.attrs[key] = self.attribute(attribute, node)
        if node.is_standard and (fault := node_fault(proto, self.graph.opset)):
            raise malformed(f"the {node.op_type} node '{node.label}' {fault}")

    def attribute(self, proto: AttributeProto, owner: Node) -> Any:
        kind = proto.type
        if kind == AttributeProto.TENSOR:
            return self.tensors.tensor(proto.t, owner.label)
        if kind == AttributeProto.GRAPH:
            return owner.add_body(proto.name, proto.g)
        if kind == AttributeProto.GRAPHS:
            raise InputError(
                f"node '{owner.label}' has a list of graphs as an attribute, which passlens cannot follow; "
                "give each graph an attribute of its own"
            )
        value = plain_attribute(proto)
        if value is proto:
            self.tensors.absorb(proto)
        return value


def _kind_of(op: str, inputs: list[str], outputs: list[str], attributes: list[AttributeProto]) -> Hashable:
    """Equal for nodes that differ in names alone. None with a body, long attributes or an omitted slot."""
    kind = [op, len(inputs), len(outputs)]
    for each in attributes:
        if each.type == AttributeProto.GRAPH or len(data := each.SerializeToString()) > _SHORT_ATTRIBUTES:
            return None
        kind.append(data)
    return None if "" in inputs or "" in outputs else tuple(kind)


def _define(values: dict[str, Value], value: Value) -> None:
    if type(value.name) is not str or not value.name:
        check_names(value.name)
        raise malformed("an initializer has no name")
    if values.setdefault(value.name, value) is not value:
        raise malformed(f"the tensor '{value.name}' is defined twice")


def _constant_of(node: Node) -> Tensor | None:
    for name, value in node.attrs.items():
        if isinstance(value, Tensor):
            return value
        if name in CONSTANT_ATTRIBUTES and not isinstance(value, AttributeProto):
            return constant_tensor({name: value})
    return None
