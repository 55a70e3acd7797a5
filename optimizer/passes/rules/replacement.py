"""Builds a rule's replacement beside a match, and checks that it can take the match's place."""

from __future__ import annotations

import graphlib
import re

import onnx

from optimizer.builders.opsets import adopted, translate
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.calls import Call, constant_tensor, loose_constant
from optimizer.ir.dims import Dim, format_shape, symbols_of
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import schema_of
from optimizer.ir.tensor import proto_of
from optimizer.ir.to_proto import node_proto, type_proto
from optimizer.ir.types import type_spelling
from optimizer.passes.rules.binding import Match
from optimizer.passes.rules.pattern import Definition, PatternNode, Ref
from optimizer.passes.rules.reach import Reach

_LARGEST_ARGUMENT = 64  # elements of a constant that can decide a shape


class Replacement:
    """Nothing reads the new nodes until `install`. A refusal leaves the graph as it was."""

    def __init__(self, definition: Definition, match: Match, rewriter: Rewriter, reach: Reach) -> None:
        self.old, self.new = definition.match, definition.replacement
        self.match = match
        self.rewriter = rewriter
        self.values = {new: match[old] for old, new in zip(self.old.inputs, self.new.inputs, strict=True)}
        with rewriter.tentatively():
            self._build()
            self._check_outputs()
            self._check_order(reach)

    def install(self) -> None:
        self.rewriter.match(*self.match.nodes)
        changed = {old: new for old, new in self._pairs() if old is not new}
        for old, new in changed.items():
            while new in changed:  # an input of the match that is also one of its outputs
                new = changed[new]
            self.rewriter.replace(old, new)

    def _pairs(self) -> list[tuple[Value, Value]]:
        names = zip(self.old.outputs, self.new.outputs, strict=True)
        return [(self.match[old], self.values[new]) for old, new in names]

    def _build(self) -> None:
        for name, constant in self.new.constants.items():
            attrs = self._attributes(constant)
            if not attrs:
                raise Refusal(f"the constant {name} is made from an attribute that the model leaves out")
            self.values[name] = loose_constant(constant_tensor(attrs))
        for wanted in self.new.nodes:
            inputs = [self.values[name] if name else None for name in wanted.inputs]
            opset = self.new.opsets[wanted.domain]
            call = Call(wanted.op, opset, inputs, self._attributes(wanted), len(wanted.outputs))
            if not wanted.domain:
                call = translate(call, self.rewriter.opset)
            elif self.rewriter.graph.opsets.get(wanted.domain) != opset:
                raise Refusal(
                    f"the model does not import {wanted.domain} {opset}, which has {wanted.op_type}"
                )
            node = self._unchanged(wanted, call) or self._add(wanted, call)
            self.values.update(zip(wanted.outputs, node.outputs, strict=True))
        self.values.update({name: adopted(self.rewriter, self.values[name]) for name in self.new.outputs})

    def _attributes(self, wanted: PatternNode) -> dict[str, object]:
        bound = {k: self.match.attrs[v.name] if isinstance(v, Ref) else v for k, v in wanted.attrs.items()}
        return {name: data for name, data in bound.items() if data is not None}

    def _unchanged(self, wanted: PatternNode, call: Call) -> Node | None:
        """The matched node that the replacement merely repeats. It stays, with its name."""
        becomes = dict(zip(self.old.outputs, self.new.outputs, strict=True))
        for matched, node in self.match.placed.items():
            if node.op == call.op and call.equals(Call.of(node, self.rewriter.opset)):
                names = zip(matched.outputs, wanted.outputs, strict=False)
                if all(becomes.get(old, new) == new for old, new in names):
                    return node
        return None

    def _add(self, wanted: PatternNode, call: Call) -> Node:
        functions = self.rewriter.functions if wanted.domain else ()
        node = self.rewriter.add_node(
            wanted.op_type,
            [value and adopted(self.rewriter, value) for value in call.inputs],
            call.attrs,
            outputs=call.outputs,
            domain=wanted.domain,
            function=next((f for f in functions if f"{f.domain}::{f.name}" == wanted.op), None),
        )
        for name, value in zip(wanted.outputs, node.outputs, strict=True):
            value.name = value.name if name else ""
        if node.is_standard:
            _check_node(node, self.rewriter.opset)
        return node

    def _check_outputs(self) -> None:
        given = {s for name in self.old.inputs for d in self.match[name].shape or () for s in symbols_of(d)}

        def is_known(size: Dim) -> bool:
            """A size that inference could not trace to the inputs may still be the right one."""
            return all(symbol in given or not symbol.opaque for symbol in symbols_of(size))

        for old, new in self._pairs():
            if old.dtype and new.dtype and old.dtype != new.dtype:
                raise Refusal(
                    f"{old.name} would become {type_spelling(new.dtype)}, not {type_spelling(old.dtype)}"
                )
            if old.shape is None or new.shape is None:
                continue
            if old.rank != new.rank or any(
                a != b and is_known(a) and is_known(b) for a, b in zip(old.shape, new.shape, strict=True)
            ):
                shapes = f"{format_shape(new.shape)}, not {format_shape(old.shape)}"
                raise Refusal(f"{old.name} would get the shape {shapes}")

    def _check_order(self, reach: Reach) -> None:
        """A new output may need an input that the old one did not, and that depends on an output."""
        pairs = self._pairs()
        changed = [slot for slot, (old, new) in enumerate(pairs) if old is not new]
        needs: dict[int, dict[int, Value]] = {slot: {} for slot in changed}
        for old_name, new_name in zip(self.old.inputs, self.new.inputs, strict=True):
            readers = [slot for slot in changed if new_name in self.new.sources[slot]]
            value = self.match[old_name]
            for source in changed if readers else ():
                if old_name not in self.old.sources[source] and reach.depends(value, on=pairs[source][0]):
                    for slot in readers:
                        needs[slot][source] = value
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            source, slot = error.args[1][:2]
            through, output = needs[slot][source].name, pairs[source][0].name
            raise Refusal(
                f"replacing it would make a cycle: its input {through} needs its output {output}"
            ) from None


def _check_node(node: Node, opset: int) -> None:
    """Run ONNX's inference on a new node, since ours tolerates invalid nodes and a rule may make one."""
    schema = schema_of(node.op, opset)
    assert schema is not None
    types, data = {}, {}
    for value in present(node.inputs):
        if value.type is None and not value.dtype:
            return
        types[str(value.id)] = value.type or type_proto(value)
        if value.const and value.const.size <= _LARGEST_ARGUMENT:
            data[str(value.id)] = proto_of(value.const.numpy())
    try:
        onnx.shape_inference.infer_node_outputs(schema, node_proto(node, opset), types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        given = ", ".join(f"{type_spelling(v.dtype)}{format_shape(v.shape)}" for v in present(node.inputs))
        cause = re.sub(r"\[\w+Error\]", "", str(error)).strip().partition("\n")[0]
        raise Refusal(f"the new {node.op_type}({given}) would be invalid in opset {opset}: {cause}") from None
