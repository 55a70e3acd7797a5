"""A trace as compact JSON: entry 0 is the graph as loaded, and entry k is what step k changed.

`assets/js/trace.js` reads it. Constants are values without a node; inputs and outputs are nodes.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from optimizer.engine.rule import Rule
from optimizer.engine.trace import Rebind, Step, Trace
from optimizer.ir.graph import Node, Scope, Value, present
from optimizer.ir.schemas import schema_of
from optimizer.targets.litert.builtins import BUILTINS, builtin_of
from viewer.payloads.captions import attribute_text, constant_text, family_of, note_of, shape_text, type_text
from viewer.payloads.groups import Grouping, module_path

Entry = dict[str, Any]

MOST_LOOSE_ENDS = 12


class NodeRow(NamedTuple):
    id: int
    key: int
    kind: str  # "op", "input" or "output"
    op: str
    label: str
    group: int
    inputs: list[int]  # 0 is an omitted input
    outputs: list[int]
    note: str = ""
    attrs: Sequence[tuple[str, str]] = ()
    owner: int = 0  # for the output of a body, the node that it is handed to
    module: str = ""  # such as `layers.2.mlp`, where only the exporter's metadata tells it
    family: str = ""


def is_drawn(node: Node) -> bool:
    return node.op != "Constant" or node.output.const is None


class Feed:
    """Each entry is written once, when it is first asked for. The trace may still be growing."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.values: dict[int, Value] = {}
        self._entries: list[Entry] = []
        self._lock = threading.Lock()
        self._snapshot = trace.at(0)
        order = [node for node in self._snapshot.sorted_nodes() if is_drawn(node)]
        self._grouping = Grouping(trace.graph.main, order, self._snapshot.nodes)
        self._group_of = {node.key: group for node, group in self._grouping.of_node.items()}
        self._first_readers = {v: node for node in reversed(order) for v in self._snapshot.nodes[node]}
        self._drawn: set[Node] = set()
        self._shapes: dict[int, str] = {}
        self._ops: set[str] = set()
        self._rules: set[str] = set()
        self._ends: dict[tuple[Scope, str, int], NodeRow] = {}
        self._ends_of: dict[Node | None, list[int]] = {}
        self._last_end = 0
        self._entries.append(self._first_entry(order))

    def entries(self, start: int, stop: int) -> list[Entry]:
        with self._lock:
            for step in self.trace.steps[len(self._entries) - 1 : max(stop - 1, 0)]:
                self._entries.append(self._step_entry(step))
            return self._entries[start:stop]

    def later_shapes(self) -> list[tuple[int, str]]:
        """The shapes that became known only after their value was written."""
        with self._lock:
            now = ((id, shape_text(value)) for id, value in self.values.items())
            return [(id, text) for id, text in now if text != self._shapes[id]]

    def _first_entry(self, order: list[Node]) -> Entry:
        entry: Entry = {"groups": self._grouping.groups, "nodes": [], "values": [], "ops": {}}
        scopes = self._grouping.of_scope
        for scope in scopes:
            inputs = self.trace.first_inputs if scope.owner is None else scope.inputs
            for slot, value in enumerate(inputs):
                if value not in self.trace.graph.overridable:
                    self._write_end(entry, scope, "input", slot, value)
        for node in order:
            self._write_node(entry, node)
        for scope in scopes:
            for slot, value in enumerate(self._snapshot.outputs(scope)):
                self._write_end(entry, scope, "output", slot, value)
        return entry

    def _step_entry(self, step: Step) -> Entry:
        self._snapshot.seek(step.index)
        entry: Entry = {
            "pass": step.pass_name,
            "rule": step.rule,
            "summary": step.summary,
            "ordinal": step.ordinal,
            "details": step.details,
            "matched": _keys(step.matched),
            "removed": _keys(step.removed),
            "added": _keys(step.added),
            "edited": _keys(after for _, after in step.edited),
            "nodes": [],
            "values": [],
            "ops": {},
            "gone": [],
            "rewired": [],
        }
        if step.rule not in self._rules and step.rule in self.trace.rules:
            self._rules.add(step.rule)
            entry["about"] = _about(self.trace.rules[step.rule])
        touched = dict.fromkeys(
            c.node for c in step.changes if not isinstance(c, Rebind) and is_drawn(c.node)
        )
        self._place_new_nodes(step, [node for node in touched if node in self._snapshot.nodes])
        for node in touched:
            if node not in self._snapshot.nodes:
                if node in self._drawn:
                    self._drawn.remove(node)
                    entry["gone"] += [node.id, *self._ends_of.get(node, ())]
            elif node in self._drawn:
                entry["rewired"].append((node.id, self._write_values(entry, self._snapshot.nodes[node])))
            else:
                self._write_node(entry, node)
        if step.interface:
            self._write_edited_ends(entry, step)
        for change in step.changes:
            if isinstance(change, Rebind) and not (step.interface and change.scope.owner is None):
                self._write_rebind(entry, change)
        return {name: part for name, part in entry.items() if part}

    def _place_new_nodes(self, step: Step, nodes: list[Node]) -> None:
        """A new node joins the group of the one that it replaces, else that of a neighbour."""
        groups, wiring = self._group_of, self._snapshot.nodes

        def join(node: Node | None, other: Node | None) -> None:
            if node and other and node.scope is other.scope and other.key in groups:
                groups.setdefault(node.key, groups[other.key])

        for old, new in step.replaced:
            join(new.producer, old.producer)
        for node in sorted(nodes, key=lambda node: (node.key not in groups, -node.id)):
            for value in present(wiring[node]):
                join(value.producer, node)
        for node in nodes:
            for other in (*(value.producer for value in present(wiring[node])), *step.matched[:1]):
                join(node, other)
            groups.setdefault(node.key, self._grouping.of_scope.get(node.scope, 0))

    def _write_node(self, entry: Entry, node: Node) -> None:
        self._drawn.add(node)
        if node.op not in self._ops:
            self._ops.add(node.op)
            # A run may change the opset, and later versions of an operator mostly add inputs at the end.
            if schema := schema_of(node.op_type, max(self.trace.first_opset, self.trace.graph.opset)):
                entry["ops"][node.op_type] = [each.name for each in schema.inputs]
            elif (builtin := BUILTINS.get(builtin_of(node) or "")) and "$" not in builtin.inputs:
                entry["ops"][node.op_type] = builtin.inputs.split(", ")
        row = NodeRow(
            node.id,
            node.key,
            "op" if node.is_standard else "foreign",
            node.op_type,
            node.label,
            self._group_of[node.key],
            self._write_values(entry, self._snapshot.nodes[node]),
            self._write_values(entry, [value if value.name else None for value in node.outputs]),
            note_of(node),
            [(name, attribute_text(value)) for name, value in node.attrs.items()],
            module="" if "/" in node.name else ".".join(module_path(node)),
            family=family_of(node.op_type),
        )
        entry["nodes"].append(row)

    def _write_end(self, entry: Entry, scope: Scope, kind: str, slot: int, value: Value) -> None:
        """An input or output. One that is written again keeps its key, as an edited node does."""
        self._last_end -= 1
        earlier = self._ends.get((scope, kind, slot))
        ids = self._write_values(entry, [value])
        declared = (scope.proto if scope.owner else self._snapshot.interface.proto).output
        row = NodeRow(
            id=self._last_end,
            key=earlier.key if earlier else self._last_end,
            kind=kind,
            op=kind,
            label=declared[slot].name if kind == "output" and slot < len(declared) else value.name,
            group=earlier.group if earlier else self._group_of_end(scope, kind, value),
            inputs=ids if kind == "output" else [],
            outputs=ids if kind == "input" else [],
            owner=scope.owner.id if scope.owner and kind == "output" else 0,
        )
        self._ends[scope, kind, slot] = row
        self._ends_of.setdefault(scope.owner, []).append(row.id)
        entry["nodes"].append(row)

    def _group_of_end(self, scope: Scope, kind: str, value: Value) -> int:
        """Where there are many, such as a cache for each layer, each folds away with the node beside it."""
        if len(scope.proto.input if kind == "input" else scope.proto.output) > MOST_LOOSE_ENDS:
            node = self._first_readers.get(value) if kind == "input" else value.producer
            if node and node.scope is scope and node.key in self._group_of:
                return self._group_of[node.key]
        return self._grouping.of_scope[scope]

    def _write_edited_ends(self, entry: Entry, step: Step) -> None:
        """An edit may add an output, give a port another name or value, and copy a body."""
        main, after = self.trace.graph.main, self.trace.interface(step.index)
        for kind, values in (("input", after.inputs), ("output", after.outputs)):
            names = after.output_names if kind == "output" else [value.name for value in values]
            for slot, (name, value) in enumerate(zip(names, values, strict=True)):
                row = self._ends.get((main, kind, slot))
                if row and (row.label, row.inputs or row.outputs) != (name, [value.id]):
                    self._write_again(entry, row, main, slot, value)
                elif not row and kind == "output":
                    self._write_end(entry, main, kind, slot, value)
                    entry["added"].append(self._last_end)
        for old, new in step.edited:
            for was, body in zip(old.bodies, new.bodies, strict=False):
                self._grouping.of_scope[body] = self._grouping.of_scope[was]
                for kind, ends in (("input", body.inputs), ("output", self._snapshot.outputs(body))):
                    for slot, value in enumerate(ends):
                        if row := self._ends.get((was, kind, slot)):
                            self._write_again(entry, row, body, slot, value)

    def _write_again(self, entry: Entry, row: NodeRow, scope: Scope, slot: int, value: Value) -> None:
        self._ends[scope, row.kind, slot] = row
        entry["gone"].append(row.id)
        entry["edited"].append(row.key)
        self._write_end(entry, scope, row.kind, slot, value)

    def _write_rebind(self, entry: Entry, change: Rebind) -> None:
        kind = "input" if change.is_input else "output"
        if (row := self._ends.get((change.scope, kind, change.slot))) is None or row.id in entry["gone"]:
            return
        if change.is_input:
            self._write_again(entry, row, change.scope, change.slot, change.new)
        else:
            value = self._snapshot.outputs(change.scope)[change.slot]
            entry["rewired"].append((row.id, self._write_values(entry, [value])))

    def _write_values(self, entry: Entry, values: Sequence[Value | None]) -> list[int]:
        for value in present(values):
            if value.id not in self.values:
                self.values[value.id] = value
                self._shapes[value.id] = shape = shape_text(value)
                tensor = self.trace.graph.overridable.get(value) or value.const
                constant = constant_text(tensor) if tensor else ""
                entry["values"].append((value.id, value.name, type_text(value), shape, constant))
        return [value.id if value else 0 for value in values]


def _keys(nodes: Iterable[Node]) -> list[int]:
    return [node.key for node in nodes if is_drawn(node)]


def _about(rule: Rule) -> dict[str, Any]:
    parts = Path(rule.file).parts
    # The page may be handed to others, so it does not tell where this machine keeps its files.
    start = max((i for i, part in enumerate(parts) if part == "optimizer"), default=len(parts) - 1)
    file = "/".join(parts[start:])
    return {"description": rule.description, "file": file, "line": rule.line, "source": rule.source()}
