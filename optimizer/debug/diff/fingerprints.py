"""Hashable keys for weights, attributes and functions, equal exactly where those are equal."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import onnx

from optimizer.ir.calls import exact_key
from optimizer.ir.functions import FunctionKey, by_key, callee_key, key_of
from optimizer.ir.graph import Graph, Node, Scope, Value

DEFINITION = "(definition)"  # a pseudo-attribute for the body of a node's local function
OUTPUTS = "(outputs)"  # and one for the output slots that it writes


class Fingerprints:
    """Shared by the two models of a comparison."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._functions: dict[tuple[Graph, FunctionKey], int] = {}
        self._definitions: dict[Graph, dict[FunctionKey, onnx.FunctionProto]] = {}

    def number(self, key: Hashable) -> int:
        """Interns a key as a small integer. Unlike a hash, it never collides."""
        return self._numbers.setdefault(key, len(self._numbers))

    def constant(self, graph: Graph, value: Value) -> Hashable:
        stored = graph.stored(value)
        if isinstance(stored, onnx.SparseTensorProto):
            return tuple(stored.dims), _unnamed(stored.values), _unnamed(stored.indices)
        return stored and (*stored.fingerprint(), value in graph.overridable)

    def settings(self, graph: Graph, node: Node) -> dict[str, Any]:
        """An omitted attribute counts as its default."""
        settings = {name: _attribute(value) for name, value in {**node.defaults, **node.attrs}.items()}
        settings[OUTPUTS] = tuple(slot for slot, value in enumerate(node.outputs) if value.name)
        if (function := node.function) is not None:
            settings[DEFINITION] = self._function(graph, key_of(function))
        return settings

    def _function(self, graph: Graph, name: FunctionKey) -> int | None:
        if graph not in self._definitions:
            self._definitions[graph] = by_key(graph.proto.functions)
        function = self._definitions[graph].get(name)
        key = (graph, name)
        if function is not None and key not in self._functions:
            self._functions[key] = -1  # ends a function that calls itself
            body = self._body(graph, function.input, function.node, function.output, ChainMap())
            defaults = sorted(each.SerializeToString() for each in function.attribute_proto)
            self._functions[key] = self.number((body, *defaults))
        return self._functions.get(key)

    def _body(
        self,
        graph: Graph,
        inputs: Iterable[str],
        nodes: Iterable[onnx.NodeProto],
        outputs: Iterable[str],
        outer: ChainMap[str, Hashable],
    ) -> int:
        """Value numbering: what a function computes, whatever its tensors are called."""
        known = outer.new_child({name: (len(outer.maps), slot) for slot, name in enumerate(inputs)})
        for node in nodes:
            attributes = sorted(node.attribute, key=lambda attribute: attribute.name)
            operator = node.domain, node.op_type, self._function(graph, callee_key(node))
            settings = tuple((each.name, self._inner(graph, each, known)) for each in attributes)
            expression = self.number((operator, tuple(map(known.get, node.input)), settings))
            known.update((name, ("made", expression, slot)) for slot, name in enumerate(node.output) if name)
        return self.number(tuple(known.get(name) for name in outputs))

    def _inner(
        self, graph: Graph, attribute: onnx.AttributeProto, known: ChainMap[str, Hashable]
    ) -> Hashable:
        if attribute.HasField("g"):
            body = attribute.g
            known = known.new_child({tensor.name: _unnamed(tensor) for tensor in body.initializer})
            return self._body(graph, _names(body.input), body.node, _names(body.output), known)
        return _unnamed(attribute.t) if attribute.HasField("t") else attribute.SerializeToString()


def _attribute(value: Any) -> Hashable:
    # The nodes of a body are compared like any others.
    return (len(value.inputs), len(value.outputs)) if isinstance(value, Scope) else exact_key(value)


def _names(infos: Sequence[onnx.ValueInfoProto]) -> list[str]:
    return [info.name for info in infos]


def _unnamed(tensor: onnx.TensorProto) -> bytes:
    copy = deepcopy(tensor)
    copy.ClearField("name")
    return hashlib.sha256(copy.SerializeToString()).digest()
