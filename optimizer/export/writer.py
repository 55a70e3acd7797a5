"""Turns the graph after any step back into a protobuf message."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper

from optimizer.algorithms import grouped
from optimizer.engine.trace import Snapshot
from optimizer.export.annotations import Annotations
from optimizer.export.schedule import adapted_to, written_order
from optimizer.export.value_info import SizeWriter, keep_if_valid
from optimizer.export.versions import state_opset
from optimizer.ir.functions import by_key, key_of
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.schemas import attribute_types
from optimizer.ir.tensor import Tensor
from optimizer.ir.to_proto import (
    MOST_ARGUMENTS,
    Store,
    as_text,
    store_header,
    store_inline,
    write_attribute,
)

_REBUILT_FIELDS = (
    "node", "initializer", "sparse_initializer", "input", "output", "value_info", "quantization_annotation",
)  # fmt: skip
_REBUILT_NODE_FIELDS = ("input", "output", "attribute", "name", "domain", "overload", "device_configurations")


def write_model(
    snapshot: Snapshot, store: Store = store_inline, names: dict[Value, str] | None = None
) -> onnx.ModelProto:
    """`names` receives the name under which each value is written."""
    writer = _Writer(snapshot, store)
    model = writer.model()
    if names is not None:
        names.update(writer.names)
    return model


def _copy_fields(source: Any, target: Any, skipped: tuple[str, ...]) -> None:
    for field, value in source.ListFields():
        if field.name in skipped:
            continue
        if isinstance(value, str | bytes | int | float):
            setattr(target, field.name, as_text(value))
        else:
            getattr(target, field.name).MergeFrom(value)


class _Writer:
    def __init__(self, snapshot: Snapshot, store: Store) -> None:
        self.snapshot = snapshot
        self.graph = graph = snapshot.graph
        self.store_now = store
        self.large: list[tuple[Tensor, TensorProto]] = []  # stored last, once the sizes are checked
        self.annotations = Annotations(snapshot)
        self.io = snapshot.io()
        target = adapted_to(snapshot)
        self.sizes = SizeWriter(snapshot, target.unstated_rank if target else None)
        self.types_integers = target is not None and target.typed_integers
        self.is_converted = snapshot.conversion is not None
        self.lists_weights = graph.proto.ir_version < 4 and not self.is_converted
        self.members: dict[Scope, list[Node]] = {}
        self.homes: dict[Value, Scope] = {}
        self.functions = by_key(snapshot.functions)
        self.domains: dict[str, None] = {}  # of the foreign operators that steps added
        self.names = {value: value.name for value in snapshot.inputs}
        self.taken = set(self.names.values())
        for value, info in zip(snapshot.outputs(graph.main), snapshot.interface.proto.output, strict=True):
            if info.name not in self.taken:  # else it is an input too, or is listed twice
                self.names[value] = info.name
                self.taken.add(info.name)
        # By the identity of the sealed body's message, or None for the main graph.
        self.held = grouped(graph.held, lambda v: id(graph.held_in[v]) if v in graph.held_in else None)
        for value in self.held.get(None, ()):
            self.name(value)
        for training in graph.proto.training_info:
            self.taken.update(name for node in training.algorithm.node for name in node.output)
        self.exits = set(snapshot.outputs(graph.main))
        for value in snapshot.outputs(graph.main):
            self.assign_scope(value, graph.main)
        for node in written_order(snapshot):
            self.members.setdefault(node.scope, []).append(node)
            for used in snapshot.nodes[node]:
                self.assign_scope(used, node.scope)
            for body in node.bodies:
                if body.is_sealed:
                    self.keep_names(*body.inputs, *self.held.get(id(body.proto), ()))
                self.exits.update(snapshot.outputs(body))
                for value in snapshot.outputs(body):
                    self.assign_scope(value, body)
            if node.scope.is_sealed:
                self.keep_names(*node.outputs)
            if (function := node.function) is not None:
                self.functions.setdefault(key_of(function), function)
            if node.domain and node.pass_name:
                self.domains[node.domain] = None
        self.weights = grouped(self.homes, self.homes.__getitem__)

    def assign_scope(self, value: Value | None, scope: Scope) -> None:
        """An initializer lives in the one scope that reads it, or else in the main graph."""
        if value is not None and value.const and value.producer is None:
            alone = self.homes.get(value, scope) is scope and not self.lists_weights
            self.homes[value] = scope if alone else self.graph.main

    def keep_names(self, *values: Value) -> None:
        """The operator that owns a sealed body may look its tensors up by name."""
        self.names.update((value, value.name) for value in values)
        self.taken.update(value.name for value in values)

    def store(self, tensor: Tensor, target: TensorProto) -> None:
        if tensor.size > MOST_ARGUMENTS:
            store_header(tensor, target)
            self.large.append((tensor, target))
        elif self.types_integers and tensor.dtype == TensorProto.INT64:
            store_header(tensor, target)
            target.int64_data.extend(tensor.numpy().ravel().tolist())
        else:
            self.store_now(tensor, target)

    def name(self, value: Value | None) -> str:
        if value is None or not value.name:
            return ""
        if (name := self.names.get(value)) is None:
            name = self.names[value] = _unique(value.name, value.id, self.taken)
        return name

    def model(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        _copy_fields(self.graph.proto, model, ("graph", "functions", "opset_import"))
        imports = {"" if o.domain == "ai.onnx" else o.domain: o for o in self.graph.proto.opset_import}
        model.opset_import.extend(imports.values())
        if len(imports) < len(self.graph.proto.opset_import):
            for entry, domain in zip(model.opset_import, imports, strict=True):
                entry.domain = domain
        self.scope(self.graph.main, model.graph)
        model.functions.extend(self.functions.values())
        if self.functions:
            model.ir_version = max(model.ir_version, 8)
        for domain in self.domains:
            if domain not in self.graph.opsets:
                model.opset_import.add(domain=domain, version=1)
        if self.is_converted:
            state_opset(model, self.snapshot.opset, {value.dtype for value in self.names})
        keep_if_valid(model, self.sizes.written)
        for tensor, target in self.large:
            name = target.name
            target.Clear()
            self.store_now(tensor, target)
            if name:
                target.name = name
        return model

    def scope(self, scope: Scope, target: onnx.GraphProto) -> None:
        graph, is_main = self.graph, scope.owner is None
        proto = self.snapshot.interface.proto if is_main else scope.proto
        _copy_fields(proto, target, _REBUILT_FIELDS)
        declared = {info.name: info for info in proto.input}
        for value in self.snapshot.inputs if is_main else scope.inputs:
            self.interface(target.input.add(), declared[value.name], value, is_main)
            if value in graph.overridable:
                self.initializer(target, value, graph.overridable[value])
        for value in self.weights.get(scope, ()):
            self.weight(target, value)
        for value in self.held.get(None if is_main else id(scope.proto), ()):
            if isinstance(held := graph.held[value], Tensor):
                self.initializer(target, value, held)
                if not scope.is_sealed and value not in self.snapshot.inputs:
                    self.list_as_input(target, value, held)
            else:
                target.sparse_initializer.append(held)
                target.sparse_initializer[-1].values.name = self.name(value)
        node_names: set[str] = set()
        for node in self.members.get(scope, ()):
            self.node(node, target, node_names)
        inner = [v for node in self.members.get(scope, ()) for v in node.outputs]
        self.sizes.write(target, {self.name(v): v for v in inner if v.name and v not in self.exits})
        for value, info in zip(self.snapshot.outputs(scope), proto.output, strict=True):
            if value.const and value.producer is None and self.homes[value] is not scope:
                # A body cannot output a tensor of another graph, so it gets a copy.
                value = Value(value.id, value.name, const=value.const)
                self.weight(target, value)
            self.interface(target.output.add(), info, value, is_main)
            if not scope.is_sealed:
                _correct_shape(target.output[-1].type.tensor_type, value)
            if is_main:
                target.output[-1].name = info.name
        target.quantization_annotation.extend(self.annotations.quantization(proto, self.names))

    def weight(self, target: onnx.GraphProto, value: Value) -> None:
        assert value.const
        self.initializer(target, value, value.const)
        self.list_as_input(target, value, value.const)

    def list_as_input(self, target: onnx.GraphProto, value: Value, tensor: Tensor) -> None:
        if self.lists_weights and not self.functions:
            target.input.append(helper.make_tensor_value_info(self.name(value), tensor.dtype, tensor.shape))

    def initializer(self, target: onnx.GraphProto, value: Value, tensor: Tensor) -> None:
        stored = target.initializer.add()
        self.store(tensor, stored)
        stored.name = self.name(value)

    def interface(
        self, target: onnx.ValueInfoProto, info: onnx.ValueInfoProto, value: Value, is_main: bool
    ) -> None:
        target.CopyFrom(info)
        target.name = self.name(value)
        dims = target.type.tensor_type.shape.dim
        if is_main and info.name in self.io and len(dims) == len(self.io[info.name]):
            for dim, axis in zip(dims, self.io[info.name], strict=True):
                dim.CopyFrom(info.type.tensor_type.shape.dim[axis])
        if is_main and self.graph.pinned and value.shape is not None and info.type.HasField("tensor_type"):
            if not dims:
                dims.extend(onnx.TensorShapeProto.Dimension() for _ in value.shape)
            for dim, size in zip(dims, value.shape, strict=False):
                if isinstance(size, int):
                    dim.dim_value = size

    def node(self, node: Node, parent: onnx.GraphProto, node_names: set[str]) -> None:
        target = parent.node.add()
        if node.proto is not None:
            _copy_fields(node.proto, target, _REBUILT_NODE_FIELDS)
        target.op_type = node.function.name if node.function else node.op_type
        if node.domain:
            target.domain = node.domain
        if node.function is not None and node.function.overload:
            target.overload = node.function.overload
        if node.name:
            target.name = _unique(node.name, node.id, node_names)
        target.input.extend(map(self.name, self.snapshot.nodes[node]))
        target.output.extend(map(self.name, node.outputs))
        kinds = attribute_types(node.op, self.snapshot.opset)
        for name, value in node.attrs.items():
            if isinstance(value, Scope):
                self.scope(value, target.attribute.add(name=name, type=AttributeProto.GRAPH).g)
            else:
                write_attribute(target.attribute.add(), name, value, kinds.get(name), self.store)
        if node.proto is not None:
            self.annotations.devices(node, target)
            notes = {a.name: a.doc_string for a in node.proto.attribute[:] if a.doc_string}
            for attribute in target.attribute if notes and node.proto.op_type == node.op_type else ():
                if attribute.name in notes:
                    attribute.doc_string = as_text(notes[attribute.name])
        if not node.is_standard:
            # A runtime may have no other way to learn the types of a foreign operator.
            for value in filter(self.graph.declared.__contains__, node.outputs):
                if value not in self.exits and self.sizes.shape_of(value) is None:
                    parent.value_info.append(self.graph.declared[value])
                    parent.value_info[-1].name = self.name(value)


def _correct_shape(declared: onnx.TypeProto.Tensor, value: Value) -> None:
    """A wrong declared size passes the checker only while shape arithmetic hides it, and we fold that."""
    if value.shape is None or not declared.HasField("shape"):
        return
    dims = declared.shape.dim
    is_other_rank = len(dims) != len(value.shape)
    if is_other_rank:
        del dims[:]
        dims.extend(onnx.TensorShapeProto.Dimension() for _ in value.shape)
    for dim, size in zip(dims, value.shape, strict=True):
        # A negative size is some exporters' way to say "dynamic".
        if isinstance(size, int) and (is_other_rank or (dim.HasField("dim_value") and dim.dim_value >= 0)):
            dim.dim_value = size


def _unique(wish: str, id: int, taken: set[str]) -> str:
    while wish in taken:
        wish = f"{wish}_{id}"
    taken.add(wish)
    return wish
