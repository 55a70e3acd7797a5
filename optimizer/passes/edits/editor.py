"""The rewriter for edits, which may change types, shapes and the interface.

What is known of a value never changes back, since earlier steps show it. So after an edit the whole graph is
inferred from scratch, and each node of which anything else is known now gives way to a successor.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import onnx

from optimizer.engine.copying import copy_body
from optimizer.engine.guards.structure import check_avoided, check_structure
from optimizer.engine.options import Options, flag_of
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Rule
from optimizer.engine.trace import Interface, Step, Trace
from optimizer.errors import InputError
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Scope, Value, defined_by, present, within
from optimizer.passes.edits import PASS
from optimizer.passes.edits.declarations import declare, header_of, without_sizes
from optimizer.shapes.inference import infer_anew

Edit = tuple[str, str]  # an option, and one value of it


def spelled(edits: Iterable[Sequence[str]]) -> str:
    """As on the command line."""
    return " ".join(f"{flag_of(option)} {shlex.quote(text)}" for option, text in edits)


class Knowledge(NamedTuple):
    dtype: int
    shape: Shape | None
    content: Any
    type: onnx.TypeProto | None

    @staticmethod
    def of(value: Value) -> Knowledge:
        return Knowledge(value.dtype, value.shape, None if value.const else value.content, value.type)

    def give(self, value: Value) -> None:
        value.dtype, value.shape, value.content, value.type = self

    @property
    def gist(self) -> Hashable:
        """Equal for two inferences that found the same, though each numbers the opaque sizes anew."""
        elements = None if self.content is None else self.content.tolist()
        return self.dtype, re.sub(r"\?\d+", "?", f"{self.shape} {elements} {self.type}")


class HandEditor(Rewriter):
    def __init__(self, trace: Trace, options: Options) -> None:
        # No option holds an edit back. Types are checked after the last one, as two may need each other.
        plain = Options(avoid_ops=options.avoid_ops)
        super().__init__(trace, plain)
        self._guards = [check_structure, partial(check_avoided, plain)]
        self.pass_name = PASS.name
        self.before: dict[Value, Knowledge] = {}  # when the edit in progress began
        self._wiring: dict[Node, list[Value]] = {}
        self._outputs: list[Value] = []
        self.header = header_of(self.graph.main.proto)  # the interface that this edit leaves

    def make(self, rule: Rule, edits: Sequence[Edit], node: Node | None, *arguments: Any) -> Step | None:
        """The step that makes these edits, if they change anything. Raises `InputError` for a refusal."""
        main = self.graph.main
        self._wiring = {each: _reads(each) for each in self.graph.nodes()}
        self._outputs = list(main.outputs)
        values = [*main.inputs, *main.outputs]
        for each, reads in self._wiring.items():
            values += *reads, *defined_by(each)
        self.before = {value: Knowledge.of(value) for value in values}
        self.header = header_of(main.proto)
        told = len(self.trace.remarks)
        if (step := self.attempt(rule, node, *arguments)) is None:
            if self.trace.remarks[told:]:
                raise InputError(f"{spelled(edits)}: {self.trace.remarks[-1].reason}")
            self.remark("", f"{spelled(edits)} changes nothing: the model is so already", notice=True)
            return None
        main.proto = self.header
        details = step.details | {"edits": [list(edit) for edit in edits]}
        interface = Interface(self.header, tuple(main.inputs), tuple(main.outputs))
        self.trace.steps[-1] = step = replace(step, details=details, interface=interface)
        self.trace.edits += 1
        return step

    def append_output(self, value: Value) -> None:
        self._journal.append_output(self.graph.main, value)

    def redirect(self, old: Value, new: Value) -> None:
        """As `replace`, for a value that need not be equal."""
        if new.id > self._first_id and new.producer and not new.is_used:
            new.name = old.name
        feeding = self._new_ancestors(new) if any(node.id > self._first_id for node, _ in old.uses) else ()
        for node, slot in list(old.uses):
            if node not in feeding:
                self.set_input(node, slot, new)
        for scope, slot in list(old.exits):
            self.set_output(scope, slot, new)

    def renew_input(self, slot: int) -> Value:
        """A successor of an input, of which the same is known."""
        graph, old = self.graph, self.graph.main.inputs[slot]
        new = Value(graph.next_id(), old.name)
        Knowledge.of(old).give(new)
        tables: list[dict[Value, Any]] = [graph.declared, graph.overridable]
        for table in tables:
            if old in table:
                table[new] = table[old]
        self._journal.rebind(graph.main, True, slot, new)
        self._move_uses(old, new)
        return new

    def renew(self, nodes: Iterable[Node]) -> dict[Node, Node]:
        """Successors of nodes of the main graph and of all in their bodies, of which the same is known."""
        chosen = Scope(self.graph.main.proto, None)
        chosen.nodes = dict.fromkeys(nodes)
        copies, _ = copy_body(self.graph, chosen, self.graph.main)
        for old, new in copies.items():
            self._draft.successors[new] = old
            self._journal.add(new)
            self.trace.first_outputs.update((body, tuple(body.outputs)) for body in new.bodies)
        for node in chosen.nodes:
            self.remove(node)
        for node in chosen.nodes:
            for value, successor in zip(node.outputs, copies[node].outputs, strict=True):
                self._move_uses(value, successor)
        return copies

    def keep_equal(self, old: Value, new: Value) -> None:
        """Record that a successor has the same elements."""
        self._draft.replaced.append((old, new))

    def _move_uses(self, old: Value, new: Value) -> None:
        for node, slot in list(old.uses):
            self.set_input(node, slot, new)
        for scope, slot in list(old.exits):
            self._journal.rebind(scope, False, slot, new)

    def infer_with(self, shapes: Mapping[str, Shape]) -> None:
        """Infer all from scratch, with these shapes for some inputs. A rule ends with `conclude`."""
        self._journal.sweep()
        infer_anew(self.graph, shapes)

    def conclude(self, keeps_shapes: bool = False) -> None:
        """Makes the successors that the last inference calls for, and declares the outputs anew.

        Behind an unknown operator, the file's sizes hold only if the edit `keeps_shapes` in any case.
        """
        graph, main = self.graph, self.graph.main
        doubted: set[Value] = set()  # of unknown shape, and perhaps of another than the file states

        def differs(old: Value, new: Value) -> bool:
            is_unsure = new.shape is None and (new is not old or new in doubted) and not keeps_shapes
            return is_unsure or self.before[old].gist != Knowledge.of(new).gist

        def is_stale(node: Node) -> bool:
            pairs = zip(self._wiring.get(node, ()), _reads(node), strict=False)
            is_unknown = [value for value in node.outputs if value.shape is None]
            if (is_unknown or node.bodies) and any(differs(*pair) for pair in pairs):
                doubted.update(is_unknown)
                return True
            return any(value in self.before and differs(value, value) for value in defined_by(node))

        stale = {node for node in graph.sorted_nodes() if is_stale(node)}
        changed = [
            slot for slot, pair in enumerate(zip(self._outputs, main.outputs, strict=False)) if differs(*pair)
        ]
        for slot, value in enumerate(main.inputs):
            if differs(value, value):
                self.renew_input(slot)
        for old, new in self.renew(n for n in main.nodes if not stale.isdisjoint(within(n))).items():
            if old in stale:
                self._loosen(new)
        for slot in changed:
            declare(
                self.header.output[slot],
                main.outputs[slot],
                self.before[self._outputs[slot]].shape,
                self.header,
            )
        self._journal.sweep()
        inputs = {
            *main.inputs,
            *(value for node in graph.nodes() for body in node.bodies for value in body.inputs),
        }
        for value, knowledge in self.before.items():
            if not (value.producer.alive if value.producer else value in inputs):
                knowledge.give(value)

    def _loosen(self, node: Node) -> None:
        """The sizes that the file states for its outputs and bodies no longer hold."""
        declared = self.graph.declared
        for value in filter(declared.__contains__, node.outputs):
            declared[value] = without_sizes(declared[value], value)
        for body in node.bodies:
            if not body.is_sealed:
                body.proto = header_of(body.proto)
                named = {value.name: value for value in body.inputs}
                ports = [(info, named[info.name]) for info in body.proto.input if info.name in named]
                for info, value in (*ports, *zip(body.proto.output, body.outputs, strict=True)):
                    info.CopyFrom(without_sizes(info, value))


def _reads(node: Node) -> list[Value]:
    return [*present(node.inputs), *(value for body in node.bodies for value in body.outputs)]
