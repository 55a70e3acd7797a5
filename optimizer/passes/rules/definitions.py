"""Turns the functions of a rule file into definitions, and names each mistake by its line."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto

from optimizer.ir.calls import CONSTANT_ATTRIBUTES
from optimizer.ir.graph import trimmed
from optimizer.ir.schemas import attribute_types, plain_attribute, schema_of
from optimizer.ir.tensor import Tensor, array_of
from optimizer.passes.rules.pattern import Definition, Pattern, PatternNode, Ref
from optimizer.passes.rules.syntax import Function, RuleError, read_functions
from optimizer.phrases import counted

MAX_NODES = 200
_SIDES = ("match", "replace")
_BODIES = (AttributeProto.GRAPH, AttributeProto.GRAPHS)


def read_definitions(text: str, file: str) -> list[Definition]:
    pairs: dict[str, dict[str, Function]] = {}
    for function in read_functions(text, file):
        name, side = function.proto.name, function.proto.domain
        if not name:
            raise RuleError(file, function.line, "the function has no name")
        if side not in _SIDES:
            cause = f'{name} has the domain "{side}"; its header must say domain: "match" or "replace"'
            raise RuleError(file, function.first_line, cause)
        if earlier := pairs.setdefault(name, {}).get(side):
            raise RuleError(file, function.line, f'{name} already has a "{side}" on line {earlier.line}')
        pairs[name][side] = function
    for name, pair in pairs.items():
        if len(pair) == 1:
            ((side, function),) = pair.items()
            other = "replace" if side == "match" else "match"
            cause = f'{name} has no "{other}"; add a function of that name with domain: "{other}"'
            raise RuleError(file, function.line, cause)
    return [_definition(pair["match"], pair["replace"], file) for pair in pairs.values()]


def _definition(old: Function, new: Function, file: str) -> Definition:
    name = old.proto.name
    bound: dict[str, int] = {}
    match, replacement = _Side(old, file, bound).read(), _Side(new, file, bound).read()
    for kind, before, after in (
        ("input", match.inputs, replacement.inputs),
        ("output", match.outputs, replacement.outputs),
    ):
        if len(before) != len(after):
            cause = f"{name} has {counted(len(before), kind)} in its match but {len(after)} here"
            raise RuleError(file, new.line, f"{cause}; give both functions the same signature")
        if before != after and sorted(before) == sorted(after):
            cause = f"{name} lists its {kind}s in another order than its match; they pair up by position"
            raise RuleError(file, new.line, cause)
    summary = f"Replace {match} with {replacement}." if replacement.nodes else f"Remove {match}."
    description = " ".join((old.proto.doc_string or new.proto.doc_string or summary).split())
    return Definition(name, description, match, replacement, file, old.first_line, f"{old.text}\n{new.text}")


class _Side:
    def __init__(self, function: Function, file: str, bound: dict[str, int]) -> None:
        self.function = function
        self.proto = function.proto
        self.file = file
        self.bound = bound  # the type of each attribute that the match binds
        self.is_match = self.proto.domain == "match"
        self.opsets = {_domain(o.domain): o.version for o in self.proto.opset_import}
        self.line = function.line

    def mistake(self, cause: str, line: int = 0) -> RuleError:
        return RuleError(self.file, line or self.line, f"in {self.proto.name}, {cause}")

    def read(self) -> Pattern:
        proto, newest = self.proto, onnx.defs.onnx_opset_version()
        if not 7 <= self.opsets.get("", 7) <= newest:
            raise self.mistake(f"the opset must be from 7 to {newest}", self.function.first_line)
        if len(proto.node) > MAX_NODES:
            raise self.mistake(f"there are {len(proto.node)} nodes; a rule may have {MAX_NODES}")
        known: set[str] = set()
        self.define(proto.input, known)
        nodes = []
        for node, line in zip(proto.node, self.function.node_lines, strict=True):
            self.line = line
            for name in node.input:
                if name and name not in known:
                    raise self.mistake(f"'{name}' is neither an input nor made by an earlier node")
            self.define(node.output, known)
            nodes.append(self.node(node))
        self.line = self.function.line
        if not proto.output:
            raise self.mistake("there is no output")
        for name in proto.output:
            if name not in known:
                raise self.mistake(f"nothing makes the output '{name}'")
        pattern = Pattern(
            tuple(proto.input),
            tuple(proto.output),
            tuple(node for node in nodes if node.op != "Constant"),
            {node.outputs[0]: node for node in nodes if node.op == "Constant"},
            self.opsets,
            {info.name: info.type.tensor_type for info in proto.value_info if info.name in known},
        )
        self.check_wiring(pattern)
        return pattern

    def define(self, names: Iterable[str], known: set[str]) -> None:
        for name in filter(None, names):
            if name in known:
                raise self.mistake(f"'{name}' is defined twice")
            known.add(name)

    def check_wiring(self, pattern: Pattern) -> None:
        needed = pattern.ancestors(pattern.outputs)
        unused = [node for node in pattern.nodes if node not in needed]
        read = {*pattern.use_counts, *pattern.outputs}
        for node in unused + [node for name, node in pattern.constants.items() if name not in read]:
            raise self.mistake(f"no output depends on this {node.op_type}", node.line)
        if not self.is_match:
            return
        for name in pattern.outputs:
            if name not in pattern.producers:
                raise self.mistake(f"the output '{name}' must come from an operator other than Constant")
            if pattern.outputs.count(name) > 1:
                raise self.mistake(f"the output '{name}' is listed twice")
        for name in pattern.inputs:
            if not pattern.use_counts[name]:
                raise self.mistake(f"no node reads the input '{name}', so a match could not bind it")

    def node(self, proto: onnx.NodeProto) -> PatternNode:
        domain, op = _domain(proto.domain), proto.op_type
        if domain not in self.opsets:
            raise self.mistake(f'{op} needs the header to give its opset: opset_import: ["{domain}" : …]')
        inputs, outputs = tuple(trimmed(proto.input)), tuple(trimmed(proto.output))
        if not op or not outputs or proto.overload:
            raise self.mistake("write each node as: outputs = Operator(inputs)")
        names = [attribute.name for attribute in proto.attribute]
        if len(set(names)) < len(names):
            raise self.mistake(f"{op} has the same attribute twice")
        if not domain:
            self.check_schema(op, inputs, outputs, names)
        kinds = {} if domain else attribute_types(op, self.opsets[""])
        attrs = {a.name: self.attribute(a, kinds.get(a.name, a.type)) for a in proto.attribute}
        return PatternNode(op, domain, inputs, outputs, attrs, self.line)

    def check_schema(self, op: str, inputs: Sequence[str], outputs: Sequence[str], names: list[str]) -> None:
        opset = self.opsets[""]
        schema = schema_of(op, opset)
        if schema is None or schema.deprecated:
            later = range(opset + 1, onnx.defs.onnx_opset_version() + 1) if schema is None else ()
            since = next((version for version in later if schema_of(op, version)), None)
            known = (each.name for each in onnx.defs.get_all_schemas() if each.name != op)
            hint = f"; it needs opset {since}" if since else _suggestion(op, known)
            raise self.mistake(f"opset {opset} has no operator {op}{hint}")
        if any(kind in _BODIES for kind in attribute_types(op, opset).values()):
            raise self.mistake(f"{op} has a body, which a rule cannot hold")
        for kind, given, least, most in (
            ("input", inputs, schema.min_input, schema.max_input),
            ("output", outputs, schema.min_output, schema.max_output),
        ):
            if not least <= len(given) <= most:
                limit = least if len(given) < least else most
                bound = "" if least == most else "at least " if len(given) < least else "at most "
                raise self.mistake(f"{op} has {bound}{counted(limit, kind)}, not {len(given)}")
        for slot, name in enumerate(inputs):
            formal = schema.inputs[min(slot, len(schema.inputs) - 1)]
            if not name and formal.option != formal.option.Optional:
                raise self.mistake(f"{op} cannot do without its input {formal.name}")
        for name in names:
            if name not in schema.attributes:
                is_input = any(formal.name == name for formal in schema.inputs)
                hint = "; there it is an input" if is_input else _suggestion(name, schema.attributes)
                raise self.mistake(f"{op} has no attribute {name} in opset {opset}{hint}")
        for name, attribute in sorted(schema.attributes.items()):
            if attribute.required and name not in names:
                raise self.mistake(f"{op} needs the attribute {name}; give it, or bind it with @{name}")
        if op == "Constant" and (len(names) != 1 or names[0] not in ("value", *CONSTANT_ATTRIBUTES)):
            raise self.mistake(f"a Constant needs one of value, {', '.join(CONSTANT_ATTRIBUTES)}")

    def attribute(self, proto: AttributeProto, kind: int) -> Any:
        if ref := proto.ref_attr_name:
            defaults = {default.name: default for default in self.proto.attribute_proto}
            if self.is_match or ref in self.bound:
                first = self.bound.setdefault(ref, kind)
                if first and kind and first != kind:
                    cause = f"@{ref} is bound as {_kind_name(first)}, but {proto.name} is {_kind_name(kind)}"
                    raise self.mistake(cause)
                if proto.type in (kind, AttributeProto.UNDEFINED):
                    return Ref(ref)
            elif ref in defaults and not defaults[ref].ref_attr_name:
                proto = defaults[ref]
            else:
                raise self.mistake(f"the match does not bind @{ref}{_suggestion(ref, self.bound)}")
        if proto.type in _BODIES:
            raise self.mistake(f"{proto.name} is a body, which a rule cannot hold")
        if not proto.ref_attr_name and (proto.type, kind) == (AttributeProto.INT, AttributeProto.FLOAT):
            proto = onnx.helper.make_attribute(proto.name, float(proto.i))
        if proto.ints and kind == AttributeProto.FLOATS:
            proto = onnx.helper.make_attribute(proto.name, [float(each) for each in proto.ints])
        if proto.type != kind:
            raise self.mistake(f"{proto.name} must be {_kind_name(kind)}, not {_kind_name(proto.type)}")
        if kind == AttributeProto.TENSORS:
            raise self.mistake(f"{proto.name} is a list of tensors, which a rule cannot hold")
        return self.tensor(proto.t) if kind == AttributeProto.TENSOR else plain_attribute(proto)

    def tensor(self, proto: TensorProto) -> Tensor:
        if proto.external_data or proto.data_location == TensorProto.EXTERNAL:
            raise self.mistake("a tensor names a file; write its elements in { }")
        try:
            onnx.checker.check_tensor(proto)
            return Tensor.of(array_of(proto))
        except (onnx.checker.ValidationError, ValueError, TypeError, KeyError, OverflowError):
            raise self.mistake(f"the elements do not fit a tensor of shape {list(proto.dims)}") from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _kind_name(kind: Any) -> str:
    return AttributeProto.AttributeType.Name(kind).lower()


def _suggestion(word: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), sorted(by_lower), n=1)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""
