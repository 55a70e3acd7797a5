"""Turns a comparison into a trace from the first model to the second, one place a step, for the page.

The models in between only serve the picture. The second model is built producers first, and a node that
is done reads only nodes that are done, so no step can close a cycle.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from optimizer.algorithms import reachable
from optimizer.debug.diff.differences import Diff, tally, titled
from optimizer.debug.diff.outline import Item, bodies_of
from optimizer.engine.journal import Journal
from optimizer.engine.rule import Fidelity, Pass, Rule
from optimizer.engine.trace import Presence, Step, Trace
from optimizer.ir.dims import contradict, format_shape
from optimizer.ir.graph import Node, Scope, Value, present
from optimizer.ir.tensor import Tensor
from optimizer.shapes.inference import infer_graph

PASS_NAME = "differences"
_KINDS = {
    "removed": "Only the first model has these nodes.",
    "added": "Only the second model has these nodes.",
    "replaced": "The two models have different nodes in this place.",
    "changed": "Both models have these nodes, with other attributes, weights or sizes.",
    "rewired": "Both models have these nodes, but they read other tensors.",
}


@dataclass
class _Place:
    """The changes collected for the current step."""

    removed: list[Node] = field(default_factory=list)
    added: list[Node] = field(default_factory=list)
    edited: list[tuple[Node, Node]] = field(default_factory=list)
    rewired: list[Node] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    items: set[Item] = field(default_factory=set)  # of either model; their neighbours join this step


def replay(diff: Diff) -> Trace:
    """Changes the first model's graph."""
    return _Replay(diff).run()


class _Replay:
    def __init__(self, diff: Diff) -> None:
        self.diff = diff
        self.graph = diff.a.graph
        for graph in (self.graph, diff.b.graph):
            infer_graph(graph)
        self.values: dict[Value, Value] = {}  # the second model's, and what stands for them
        self.nodes: dict[Node, Node] = {}
        self.scopes = {diff.b.graph.main: self.graph.main}
        self.order = {item: place for place, item in enumerate(diff.b.items)}
        self.missing = {item: None for item in diff.b.of_node.values() if item not in diff.partner}
        self.doomed = set(diff.removed)
        self.edits = {change.before: change.edits for change in diff.changed}
        for item in diff.b.inputs:
            if item.value and item not in diff.partner:
                self.graph.main.inputs.append(self.copied(item.value, None))
                self.graph.declared[self.graph.main.inputs[-1]] = diff.b.graph.declared[item.value]
        self.trace = Trace(self.graph, passes={PASS_NAME: Pass(PASS_NAME, "", fidelity=Fidelity.FOREIGN)})
        self.journal = Journal(self.graph)
        self.place = _Place()

    def run(self) -> Trace:
        for y in self.diff.b.items:
            if x := self.diff.partner.get(y):
                self.follow(x, y)
        self.close()
        for slot, item in enumerate(self.diff.a.outputs):
            if item not in self.diff.partner:
                self.drop_output(self.graph.main, slot)
                self.place.remarks.append(f"The output `{item.label}` is gone.")
        self.add(list(self.missing))
        self.sweep(self.diff.removed)
        self.close()
        return self.trace

    def follow(self, x: Item, y: Item) -> None:
        """Rewrite an item of the first model to match its counterpart."""
        if y.value and not y.operands:
            assert x.value
            self.follow_input(x.value, y.value)
            return
        is_edited = bool(
            x.node and y.node and (x.node in self.edits or _resized(x.node.outputs, y.node.outputs))
        )
        moved = [slot for slot in range(len(y.operands)) if not self.reads_alike(x, y, slot)]
        if is_edited or moved:
            around = [*x.producers(), *y.producers()]
            unpaired = [item for item in around if item not in self.diff.partner]
            above = [producer for item in unpaired for producer in item.producers()]
            if y.is_layer or self.place.items.isdisjoint(around + above):
                self.close()
            self.place.items.update(unpaired)
            self.add(y.producers())
        start = len(self.journal.changes)
        if x.node is None or y.node is None:
            if moved:
                slot = self.diff.a.outputs.index(x)
                self.journal.rebind(self.graph.main, False, slot, self.value(present(y.operands)[0]))
        elif (is_edited or len(y.operands) > len(x.operands)) and not x.node.bodies:
            self.succeed(x.node, y.node)
            self.place.items.update((x, y))
        else:
            self.rewire(x.node, y, moved)
        if len(self.journal.changes) > start:
            self.sweep(value.producer for value in present(x.operands) if value.producer)

    def follow_input(self, old: Value, theirs: Value) -> None:
        self.values[theirs] = old
        if old in self.graph.main.inputs and _resized([old], [theirs]):
            self.close()
            new = self.copied(theirs, None)
            new.name = old.name
            self.journal.rebind(self.graph.main, True, self.graph.main.inputs.index(old), new)
            self.redirect(old, new)
            self.place.remarks.append(f"The input `{old.name}` is now {format_shape(new.shape)}.")

    def reads_alike(self, x: Item, y: Item, slot: int) -> bool:
        ours, theirs = x.sources[slot] if slot < len(x.sources) else None, y.sources[slot]
        if ours is None or theirs is None:
            return ours is theirs
        return (self.diff.partner.get(ours[0]), ours[1]) == theirs

    def rewire(self, node: Node, y: Item, moved: list[int]) -> None:
        assert y.node
        self.nodes[y.node] = node
        for slot, value in enumerate(y.node.outputs):
            self.values[value] = node.outputs[slot] if slot < len(node.outputs) else self.copied(value, node)
        if not moved and node not in self.edits:
            return
        for slot, operand in enumerate(y.node.inputs[: len(node.inputs)]):
            if slot in moved:
                self.journal.rewire(node, slot, operand and self.value(operand))
        for ours, theirs in zip(bodies_of(node), bodies_of(y.node), strict=False):
            for slot, value in enumerate(theirs.outputs[: len(ours.outputs)]):
                if not value.const and ours.outputs[slot] is not self.value(value):
                    self.journal.rebind(ours, False, slot, self.value(value))
            for slot in range(len(theirs.outputs), len(ours.outputs)):
                self.drop_output(ours, slot)
        self.place.rewired.append(node)
        self.place.remarks += [f"{titled(node)}: {edit}." for edit in self.edits.get(node, ())]

    def succeed(self, old: Node, theirs: Node) -> None:
        new = self.twin(theirs)
        new.key, new.label, new.position = old.key, old.label, old.position
        self.enter(theirs)
        for slot, value in enumerate(old.outputs):
            self.redirect(value, new.outputs[min(slot, len(new.outputs) - 1)])
        self.journal.remove(old)
        self.place.edited.append((old, new))
        edits = self.edits.get(old) or [f"its output is now {format_shape(new.output.shape)}"]
        self.place.remarks.append(f"{titled(old)}: {'; '.join(edits)}.")

    def drop_output(self, scope: Scope, slot: int) -> None:
        """A trace cannot take an output away, so it gets an empty constant."""
        nothing = Value(self.graph.next_id(), scope.outputs[slot].name, const=Tensor.of(np.zeros(0)))
        self.journal.rebind(scope, False, slot, nothing)

    def redirect(self, old: Value, new: Value) -> None:
        for node, slot in list(old.uses):
            self.journal.rewire(node, slot, new)
        for scope, slot in list(old.exits):
            self.journal.rebind(scope, False, slot, new)

    def add(self, wanted: Iterable[Item]) -> None:
        """Add the items that only the second model has, among these and upstream of them."""
        is_missing = self.missing.__contains__
        found = reachable(filter(is_missing, wanted), lambda item: filter(is_missing, item.producers()))
        for item in sorted(found, key=self.order.__getitem__):
            del self.missing[item]
            assert item.node
            node = self.enter(item.node)
            node.label = self.graph.unique_label(node.label)
            self.place.added.append(node)

    def enter(self, theirs: Node) -> Node:
        node = self.twin(theirs)
        node.inputs = [value and self.value(value) for value in theirs.inputs]
        for body in theirs.bodies:
            scope = self.scope(body)
            scope.outputs = [self.value(value) for value in body.outputs]
            self.trace.first_outputs[scope] = tuple(scope.outputs)
            for slot, value in enumerate(scope.outputs):
                value.exits.append((scope, slot))
        self.journal.add(node)
        return node

    def twin(self, theirs: Node) -> Node:
        """A copy of a node of the second model, not yet wired."""
        if theirs not in self.nodes:
            attrs = dict(theirs.attrs)
            node = Node(
                self.graph, self.scope(theirs.scope), theirs.op_type, theirs.domain, attrs, theirs.function
            )
            self.nodes[theirs] = node
            node.name, node.label, node.proto = theirs.name, theirs.label, theirs.proto
            node.defaults, node.pass_name = theirs.defaults, PASS_NAME
            node.outputs = [self.copied(value, node) for value in theirs.outputs]
            for name, body in theirs.attrs.items():
                if isinstance(body, Scope):
                    self.scopes[body] = scope = node.add_body(name, body.proto)
                    scope.inputs = [self.copied(value, None) for value in body.inputs]
        return self.nodes[theirs]

    def scope(self, theirs: Scope) -> Scope:
        if theirs not in self.scopes and (owner := theirs.owner):
            x = self.diff.partner.get(self.diff.b.of_node[owner])
            if x and x.node:
                self.scopes.update(zip(bodies_of(owner), bodies_of(x.node), strict=False))
            else:
                self.twin(owner)
        return self.scopes[theirs]

    def value(self, theirs: Value) -> Value:
        if theirs not in self.values and (source := self.diff.b.made_by.get(theirs)) and source[0].owner:
            self.twin(source[0].owner)  # an input of a new body
        return self.values.get(theirs) or self.copied(theirs, None)

    def copied(self, theirs: Value, producer: Node | None) -> Value:
        const = theirs.const or self.diff.b.graph.overridable.get(theirs)
        self.values[theirs] = value = Value(self.graph.next_id(), theirs.name, producer, const)
        value.dtype, value.shape = theirs.dtype, theirs.shape
        return value

    def sweep(self, suspects: Iterable[Node]) -> None:
        """Remove the first model's own nodes once nothing reads them."""
        stack = list(suspects)
        while stack:
            node = stack.pop()
            is_spare = node in self.doomed or node.op == "Constant"
            if node.alive and is_spare and not any(value.is_used for value in node.outputs):
                start = len(self.journal.changes)
                self.journal.remove(node)
                for change in self.journal.changes[start:]:
                    assert isinstance(change, Presence)
                    self.place.removed += [change.node] if change.node in self.doomed else []
                    stack += [value.producer for value in present(change.inputs) if value.producer]

    def close(self) -> None:
        place, self.place = self.place, _Place()
        if not self.journal.changes and not place.remarks:
            return
        kind = _kind(place)
        self.trace.rules.setdefault(kind, Rule(kind, _KINDS[kind], (), lambda: None, text=_KINDS[kind]))
        index = len(self.trace.steps) + 1
        step = Step(
            index=index,
            ordinal=index,
            pass_name=PASS_NAME,
            rule=kind,
            summary=_summary(place),
            matched=(*place.removed, *(old for old, _ in place.edited), *place.rewired),
            removed=tuple(place.removed),
            added=tuple(place.added),
            edited=tuple(place.edited),
            replaced=(),
            changes=tuple(self.journal.changes),
            details={},
            io={},
            fidelity=Fidelity.FOREIGN,
        )
        self.trace.steps.append(step)
        self.journal.clear()


def _resized(ours: list[Value], theirs: list[Value]) -> bool:
    pairs = ((a.shape, b.shape) for a, b in zip(ours, theirs, strict=False))
    return any(a is not None and b is not None and contradict(a, b) for a, b in pairs)


def _kind(place: _Place) -> str:
    if place.removed or place.added:
        return "replaced" if place.removed and place.added else "removed" if place.removed else "added"
    return "changed" if place.edited or not place.rewired else "rewired"


def _summary(place: _Place) -> str:
    def named(nodes: list[Node]) -> str:
        return titled(nodes[0]) if len(nodes) == 1 else tally(nodes)

    sentences = [f"Removed: {named(place.removed)}."] if place.removed else []
    sentences += [f"Added: {named(place.added)}."] if place.added else []
    sentences += place.remarks[:2]
    if len(place.remarks) > 2:
        sentences.append(f"And {len(place.remarks) - 2} more changes.")
    readers = named(place.rewired) if place.rewired else "An output"
    return " ".join(sentences) or f"{readers}: another tensor is read."
