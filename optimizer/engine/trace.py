"""The record of a run: steps as deltas, remarks, and the graph after any step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from optimizer.engine.rule import Pass, Rule
from optimizer.ir.dims import nominal_bytes
from optimizer.ir.graph import Graph, Node, Role, Scope, Value, sort_nodes
from optimizer.ir.view import GraphView

if TYPE_CHECKING:
    import onnx

    from optimizer.engine.guards.skipping import Skips
    from optimizer.targets.target import Target

Inputs = tuple[Value | None, ...]


class Presence(NamedTuple):
    """A node came or went, with the inputs that it had at that moment."""

    node: Node
    inputs: Inputs
    added: bool


class Rewire(NamedTuple):
    node: Node
    slot: int
    old: Value | None
    new: Value | None


class Rebind(NamedTuple):
    """An input or output of a graph or body became another value."""

    scope: Scope
    is_input: bool
    slot: int
    old: Value
    new: Value


Change = Presence | Rewire | Rebind


class Dialect(NamedTuple):
    """What gives the nodes their meaning: the standard opset, and the local functions written in it."""

    opset: int
    functions: tuple[onnx.FunctionProto, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One application of a rule."""

    index: int  # from 1
    ordinal: int  # as `index`, but skipped steps count too; what `--skip-step` takes
    pass_name: str
    rule: str
    summary: str
    matched: tuple[Node, ...]  # as they were before the step
    removed: tuple[Node, ...]
    added: tuple[Node, ...]
    edited: tuple[tuple[Node, Node], ...]  # (before, after); in neither `removed` nor `added`
    replaced: tuple[tuple[Value, Value], ...]  # (old, new) with equal elements
    changes: tuple[Change, ...]
    details: dict[str, Any]  # see `Rewriter.describe`
    io: dict[str, tuple[int, ...]]  # inputs and outputs with new = transpose(old, perm)
    dialect: Dialect | None = None  # only in the step that changes the opset


class RemarkKind(Enum):
    REFUSAL = "refusal"
    NOTE = "note"  # on the model, the options or what a step means for callers
    REMAINING = "remaining"  # why a Transpose stays
    SKIPPED = "skipped"  # on request
    FAULT = "fault"  # a rule raised or was unsound, and was rolled back
    RUNAWAY = "runaway"  # built-in rules did not come to an end, and were stopped


@dataclass(frozen=True, slots=True)
class Remark:
    """Why a rule did not apply."""

    pass_name: str
    rule: str
    reason: str
    nodes: tuple[Node, ...]
    after_step: int
    notice: bool = False  # worth telling the user unasked
    kind: RemarkKind = RemarkKind.REFUSAL


class Totals(NamedTuple):
    nodes: int
    transposes: int
    transpose_bytes: int


def bytes_moved(transpose: Node) -> int:
    """What a Transpose writes in one run, with nominal values for unknown sizes."""
    return nominal_bytes(transpose.output.dtype, transpose.output.shape)


def _shifted(totals: Totals, nodes: Iterable[tuple[Node, bool]]) -> Totals:
    count, transposes, moved = totals
    for node, added in nodes:
        sign = 1 if added else -1
        count += sign
        if node.op == "Transpose":
            transposes += sign
            moved += sign * bytes_moved(node)
    return Totals(count, transposes, moved)


@dataclass(eq=False)
class Trace:
    """Only ever appended to, so another thread may read it while the passes run."""

    graph: Graph
    steps: list[Step] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    rules: dict[str, Rule] = field(default_factory=dict)  # every rule that made a step, by name
    passes: dict[str, Pass] = field(default_factory=dict)  # of this run, in order and by name
    target: Target | None = None  # whose needs an export meets
    skips: Skips | None = None  # once the passes have begun
    remaining: dict[int, list[Any]] = field(default_factory=dict)  # `remaining_transposes`, by step count

    def __post_init__(self) -> None:
        self.first_nodes: dict[Node, Inputs] = {node: tuple(node.inputs) for node in self.graph.nodes()}
        scopes = [self.graph.main, *(body for node in self.first_nodes for body in node.bodies)]
        self.first_inputs = tuple(self.graph.main.inputs)
        self.first_dialect = Dialect(self.graph.opset, tuple(self.graph.proto.functions))
        self.first_outputs = {scope: tuple(scope.outputs) for scope in scopes}

    def passes_for(self, role: Role) -> list[str]:
        return [name for name, each in self.passes.items() if each.role is role]

    def at(self, position: int) -> Snapshot:
        snapshot = Snapshot(self)
        snapshot.seek(position)
        return snapshot

    def io(self, position: int) -> dict[str, tuple[int, ...]]:
        """The inputs and outputs whose layout has changed, with new = transpose(old, perm)."""
        perms: dict[str, tuple[int, ...]] = {}
        for step in self.steps[:position]:
            for name, perm in step.io.items():
                perms[name] = tuple(perms[name][axis] for axis in perm) if name in perms else perm
        return {name: perm for name, perm in perms.items() if list(perm) != sorted(perm)}

    def totals(self) -> list[Totals]:
        """The figures after 0, 1, 2 … steps."""
        rows = [_shifted(Totals(0, 0, 0), ((node, True) for node in self.first_nodes))]
        for step in list(self.steps):
            rows.append(_shifted(rows[-1], ((c.node, c.added) for c in step.changes if type(c) is Presence)))
        return rows


class Snapshot:
    """The graph after some number of steps. `seek` costs only the steps in between.

    Read the view here, not from `Node.inputs` or `Value.uses`, which show the latest step.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.graph = trace.graph
        self.position = 0
        self.nodes: dict[Node, list[Value | None]] = {n: list(v) for n, v in trace.first_nodes.items()}
        self.inputs = list(trace.first_inputs)
        self.dialect = trace.first_dialect
        self._outputs: dict[Scope, list[Value]] = {}  # filled on demand, since steps can add bodies

    @property
    def opset(self) -> int:
        """At this step. `Graph.opset` is that of the latest."""
        return self.dialect.opset

    def outputs(self, scope: Scope) -> list[Value]:
        if scope not in self._outputs:
            self._outputs[scope] = list(self.trace.first_outputs[scope])
        return self._outputs[scope]

    def sorted_nodes(self) -> list[Node]:
        return sort_nodes(self.nodes)

    def io(self) -> dict[str, tuple[int, ...]]:
        return self.trace.io(self.position)

    def seek(self, position: int) -> None:
        steps = self.trace.steps
        if not 0 <= position <= len(steps):
            raise IndexError(f"there is no step {position}; the run has steps 0 to {len(steps)}")
        while self.position < position:
            for change in steps[self.position].changes:
                self._apply(change, forward=True)
            self.dialect = steps[self.position].dialect or self.dialect
            self.position += 1
        while self.position > position:
            self.position -= 1
            for change in reversed(steps[self.position].changes):
                self._apply(change, forward=False)
            if steps[self.position].dialect:  # a run has one such step at most
                self.dialect = self.trace.first_dialect

    def _apply(self, change: Change, forward: bool) -> None:
        if isinstance(change, Presence):
            if change.added == forward:
                self.nodes[change.node] = list(change.inputs)
            else:
                del self.nodes[change.node]
        elif isinstance(change, Rewire):
            self.nodes[change.node][change.slot] = change.new if forward else change.old
        else:
            values = self.inputs if change.is_input else self.outputs(change.scope)
            values[change.slot] = change.new if forward else change.old


class SnapshotView(GraphView):
    """Of a snapshot where it stands now. Make another after a `seek`."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.opset)
        uses: defaultdict[Value, list[tuple[Node, int]]] = defaultdict(list)
        for node, inputs in snapshot.nodes.items():
            for slot, value in enumerate(inputs):
                if value is not None:
                    uses[value].append((node, slot))
        scopes = {snapshot.graph.main, *(node.scope for node in snapshot.nodes)}
        self._inputs, self._uses = snapshot.nodes.__getitem__, uses.__getitem__
        self._readers = lambda value: list(dict.fromkeys(node for node, _ in uses[value]))
        self._is_output = {value for scope in scopes for value in snapshot.outputs(scope)}.__contains__
