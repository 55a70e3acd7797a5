"""The record of a run: steps as deltas, remarks, and the graph after any step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from optimizer.engine.rule import Fidelity, Pass, Rule
from optimizer.ir.dims import nominal_bytes
from optimizer.ir.graph import Graph, Node, Role, Scope, Value, sort_nodes
from optimizer.ir.view import Edges, GraphView

if TYPE_CHECKING:
    import onnx

    from optimizer.engine.guards.skipping import Skips
    from optimizer.targets.target import Target

Inputs = tuple[Value | None, ...]
_Uses = defaultdict[Value, dict[tuple[Node, int], None]]


class Presence(NamedTuple):
    """A node was added or removed, with the inputs that it had at that moment."""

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
    is_appended: bool = False  # a further output, so that `old` is `new`


Change = Presence | Rewire | Rebind


class Opset(NamedTuple):
    """The version of the standard opset, and the local functions written in it."""

    version: int
    functions: tuple[onnx.FunctionProto, ...]


class Interface(NamedTuple):
    """The inputs and outputs of the model, as loaded or as an edit leaves them."""

    proto: onnx.GraphProto  # declares them, and need hold nothing else
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def output_names(self) -> list[str]:
        return [info.name for info in self.proto.output]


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
    new_opset: Opset | None = None  # only in the step that converts the model
    fidelity: Fidelity = Fidelity.EXACT
    interface: Interface | None = None  # only after an edit

    @property
    def made(self) -> list[Node]:
        """The added nodes, then the new versions of the edited ones."""
        return [*self.added, *(after for _, after in self.edited)]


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
    target: Target | None = None  # the back end that exports are written for
    skips: Skips | None = None  # once the passes have begun
    remaining: dict[int, list[Any]] = field(default_factory=dict)  # `remaining_transposes`, by step count
    edits: int = 0  # so many first steps are edits by hand; `at(edits)` is the model that the passes keep

    def __post_init__(self) -> None:
        self.first_nodes: dict[Node, Inputs] = {node: tuple(node.inputs) for node in self.graph.nodes()}
        scopes = [self.graph.main, *(body for node in self.first_nodes for body in node.bodies)]
        self.first_inputs = tuple(self.graph.main.inputs)
        self.first_opset = self.graph.opset
        self.first_outputs = {scope: tuple(scope.outputs) for scope in scopes}

    @property
    def ends(self) -> tuple[int, int]:
        """The steps that "before" and "after" mean. What an edit costs or saves is not the passes' doing."""
        return self.edits, len(self.steps)

    def passes_for(self, role: Role) -> list[str]:
        return [name for name, each in self.passes.items() if each.role is role]

    def at(self, position: int) -> Snapshot:
        snapshot = Snapshot(self)
        snapshot.seek(position)
        return snapshot

    def interface(self, position: int | None = None) -> Interface:
        """After the edits up to a step, or after all. `io` has the changes of layout that came later."""
        last = self.edits if position is None else min(position, self.edits)
        if last and (interface := self.steps[last - 1].interface):
            return interface
        return Interface(self.graph.proto.graph, self.first_inputs, self.first_outputs[self.graph.main])

    def renamed(self, position: int | None = None) -> dict[str, str]:
        """The new name of each input or output that an edit up to a step has renamed."""
        first, last = self.interface(0).proto, self.interface(position).proto
        pairs = zip((*first.input, *first.output), (*last.input, *last.output), strict=False)
        return {old.name: new.name for old, new in pairs if old.name != new.name}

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

    Read connections here or from `view`, not from `Node.inputs` or `Value.uses`, which show the latest step.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.graph = trace.graph
        self.position = 0
        self.nodes: dict[Node, list[Value | None]] = {n: list(v) for n, v in trace.first_nodes.items()}
        self.inputs = list(trace.first_inputs)
        self.conversion: Opset | None = None  # once the step that changes the opset is done
        self._outputs: dict[Scope, list[Value]] = {}  # filled on demand, since steps can add bodies
        self._uses: _Uses | None = None  # once `edges` is read

    @property
    def opset(self) -> int:
        """At this step. `Graph.opset` is that of the latest."""
        return self.conversion.version if self.conversion else self.trace.first_opset

    @property
    def functions(self) -> Sequence[onnx.FunctionProto]:
        return self.conversion.functions if self.conversion else self.graph.proto.functions

    @property
    def interface(self) -> Interface:
        """At this step. `Graph.main.proto` declares that of the latest."""
        return self.trace.interface(self.position)

    @cached_property
    def edges(self) -> Edges:
        """They follow `seek`. Readers come in the order of their ids, however the snapshot got here."""
        uses: _Uses = defaultdict(dict)
        self._uses = uses
        for node in self.nodes:
            self._index(node)
        return Edges(
            self.nodes.__getitem__,
            uses.__getitem__,
            lambda value: sorted({node for node, _ in uses[value]}, key=attrgetter("id")),
            lambda value: value in self.outputs(value.producer.scope if value.producer else self.graph.main),
        )

    def view(self) -> GraphView:
        return GraphView(self.opset, self.edges)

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
            self.conversion = steps[self.position].new_opset or self.conversion
            self.position += 1
        while self.position > position:
            self.position -= 1
            for change in reversed(steps[self.position].changes):
                self._apply(change, forward=False)
            if steps[self.position].new_opset:  # a run has one such step at most
                self.conversion = None

    def with_changes(self, changes: Iterable[Change]) -> Snapshot:
        """Shows changes that belong to no step. It cannot `seek` afterwards."""
        for change in changes:
            self._apply(change, forward=True)
        return self

    def _apply(self, change: Change, forward: bool) -> None:
        if isinstance(change, Rebind):
            values = self.inputs if change.is_input else self.outputs(change.scope)
            if change.is_appended:
                values[change.slot :] = [change.new] * forward
            else:
                values[change.slot] = change.new if forward else change.old
        elif isinstance(change, Rewire):
            inputs, slot = self.nodes[change.node], change.slot
            old, inputs[slot] = inputs[slot], change.new if forward else change.old
            self._move_use(change.node, slot, old, inputs[slot])
        elif change.added == forward:
            self.nodes[change.node] = list(change.inputs)
            self._index(change.node)
        else:
            for slot, value in enumerate(self.nodes.pop(change.node)):
                self._move_use(change.node, slot, value, None)

    def _index(self, node: Node) -> None:
        for slot, value in enumerate(self.nodes[node]):
            self._move_use(node, slot, None, value)

    def _move_use(self, node: Node, slot: int, old: Value | None, new: Value | None) -> None:
        if self._uses is not None and old is not None:
            del self._uses[old][node, slot]
        if self._uses is not None and new is not None:
            self._uses[new][node, slot] = None
