"""Local functions in another opset. Their bodies have no sizes, and may take attributes from the caller."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, helper

from optimizer.builders.opsets import only_adds, translate
from optimizer.errors import Refusal
from optimizer.export.versions import set_opset
from optimizer.ir.calls import CONSTANT_ATTRIBUTES, Call, constant_tensor
from optimizer.ir.external import TensorSource
from optimizer.ir.functions import FunctionKey, by_key, callee_key, key_of, nodes_in
from optimizer.ir.graph import Value
from optimizer.ir.schemas import attribute_types, plain_attribute, schema_of
from optimizer.ir.to_proto import store_inline, write_attribute
from optimizer.passes.layout.functions import DOMAIN


class Functions:
    def __init__(self, functions: Iterable[FunctionProto], goal: int) -> None:
        self._loaded = by_key(functions)
        self._goal = goal
        self._done: dict[FunctionKey, FunctionProto | Refusal] = {}

    def converted(self, function: FunctionProto) -> FunctionProto:
        if (key := key_of(function)) not in self._done:
            try:
                self._done[key] = self._convert(function)
            except Refusal as why:
                self._done[key] = why
        if isinstance(done := self._done[key], Refusal):
            raise Refusal(done.reason)
        return done

    def replace(self, function: FunctionProto, new: FunctionProto) -> None:
        self._done[key_of(function)] = new

    def all(self) -> tuple[FunctionProto, ...]:
        """Without those that cannot be converted, which nothing calls any more."""
        kept = []
        for function in self._loaded.values():
            with suppress(Refusal):
                kept.append(self.converted(function))
        return tuple(kept)

    def _convert(self, function: FunctionProto) -> FunctionProto:
        new = FunctionProto()
        new.CopyFrom(function)
        source = next((each.version for each in new.opset_import if each.domain in ("", "ai.onnx")), 0)
        names = {*new.input, *(name for node in nodes_in(new.node) for name in node.output)}
        self._translate(new, source, {}, names)
        set_opset(new, self._goal)
        return new

    def _translate(self, body: Any, source: int, outer: dict[str, Value], names: set[str]) -> None:
        values, nodes = dict(outer), []
        for node in body.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._translate(attribute.g, source, values, names)
            if callee := self._loaded.get(callee_key(node)):
                if callee.domain == DOMAIN:
                    raise Refusal(f"it calls {callee.name}, whose attributes depend on the opset")
                self.converted(callee)
            elif node.domain in ("", "ai.onnx"):
                nodes += self._translate_node(node, source, values, names)
            nodes.append(node)
        copies = [NodeProto.FromString(node.SerializeToString()) for node in nodes]
        del body.node[:]
        body.node.extend(copies)

    def _translate_node(
        self, node: NodeProto, source: int, values: dict[str, Value], names: set[str]
    ) -> list[NodeProto]:
        """Changes the node in place. Returns the Constants that it needs now."""
        op, goal = node.op_type, self._goal
        if any(attribute.ref_attr_name for attribute in node.attribute):
            if not only_adds(op, [attribute.name for attribute in node.attribute], source, goal):
                raise Refusal(f"its {op} takes an attribute from the caller, and differs in opset {goal}")
            return []
        if schema_of(op, source) is None and schema_of(op, goal) is None:
            return []
        attrs = {attribute.name: _plain(attribute) for attribute in node.attribute}
        if op == "Constant" and attrs.keys() <= {"value", *CONSTANT_ATTRIBUTES}:
            values[node.output[0]] = Value(0, node.output[0], const=constant_tensor(attrs))
        inputs = [(values.get(name) or Value(0, name)) if name else None for name in node.input]
        call = translate(Call(op, source, inputs, attrs, len(node.output)), goal)
        constants = []
        for value in call.inputs:
            if value is not None and value.const and not value.name:
                value.name = _fresh(f"{node.output[0]}_operand", names)
                constants.append(helper.make_node("Constant", [], [value.name]))
                write_attribute(constants[-1].attribute.add(), "value", value.const, None, store_inline)
        if call.attrs != attrs:
            written = [AttributeProto() for _ in call.attrs]
            for target, (name, data) in zip(written, call.attrs.items(), strict=True):
                write_attribute(target, name, data, attribute_types(call.op, goal).get(name), store_inline)
            del node.attribute[:]
            node.attribute.extend(written)
        node.op_type, node.input[:] = call.op, [value.name if value else "" for value in call.inputs]
        return constants


def _plain(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return TensorSource().tensor(attribute.t, attribute.name)
    return plain_attribute(attribute)


def _fresh(wish: str, names: set[str]) -> str:
    while wish in names:
        wish += "_"
    names.add(wish)
    return wish
