"""The one way to change a graph. Each attempt of a rule becomes a step, a remark or nothing."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from optimizer.engine.copying import copy_body
from optimizer.engine.guards.attributes import check_attributes
from optimizer.engine.guards.element_types import check_types
from optimizer.engine.guards.form_guard import FormGuard
from optimizer.engine.guards.hazard_guard import HazardGuard
from optimizer.engine.guards.legality import LegalityGuard, Verdicts
from optimizer.engine.guards.rounding import rounded_otherwise
from optimizer.engine.guards.runaway import RunawayGuard
from optimizer.engine.guards.sensitivity import Sensitivity
from optimizer.engine.guards.signatures import check_signatures
from optimizer.engine.guards.skipping import Skips
from optimizer.engine.guards.soundness import Soundness, Unsound
from optimizer.engine.journal import Journal
from optimizer.engine.options import Options
from optimizer.engine.rule import Rule
from optimizer.engine.trace import Dialect, Presence, Rebind, Remark, RemarkKind, Rewire, Step, Trace
from optimizer.errors import InputError, Refusal, one_line
from optimizer.ir.graph import Graph, Node, Role, Scope, Value, trimmed
from optimizer.ir.schemas import attribute_defaults, is_current
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.ir.view import GraphView
from optimizer.shapes.inference import infer_node, share_knowledge

_NO_ATTEMPT = sys.maxsize


class Stop(BaseException):
    """Ends a run between two steps. No `Exception`, so that no rule can swallow it."""


class Rewriter:
    def __init__(self, trace: Trace, options: Options, on_step: Callable[[Step], None] | None = None) -> None:
        self.trace = trace
        self.graph: Graph = trace.graph
        self.opset = self.graph.opset
        self.dialect = trace.first_dialect  # as of the last step
        self.options = options
        self.target = options.back_end
        self.view = GraphView(self.opset)
        self.pass_name = ""
        self.shapes_are_stale = False  # a step taught us something that its users do not know yet
        self.memory: dict[object, Any] = {}  # built-in passes reach it only through a `RunState`
        self.anchor: Node | None = None  # new nodes go into its scope, at its place in the file
        shapes = {v.shape for node in self.graph.nodes() for v in (*node.inputs, *node.outputs) if v}
        ranks = map(len, filter(None, shapes))
        self.rank_limit = self.target.max_rank or max(4, max(ranks, default=0))  # for new tensors
        self._on_step = on_step
        self._journal = Journal(self.graph)
        self._skips = trace.skips = Skips(options.skip_step, trace.first_nodes)
        extra = (each.name for each in options.extra_passes)
        self._outside_passes = frozenset({*trace.passes_for(Role.USER_RULES), *extra})
        self._soundness: Soundness | None = None  # kept up only while rules from outside make the steps
        self.guard = RunawayGuard(trace, self._outside_passes)
        self._hazards = HazardGuard(self.graph)
        self._forms = FormGuard(self.graph, self.target)
        self.legality = LegalityGuard(self.graph, self.target)
        self.sensitivity = Sensitivity()
        self._remarked: set[tuple[str, str, tuple[int, ...]]] = set()
        self._matched: list[Node] = []
        self._successors: dict[Node, Node] = {}
        self._replaced: list[tuple[Value, Value]] = []
        self._honoured: set[tuple[str, str]] = set()  # (operator, attribute)
        self._details: dict[str, Any] = {}
        self._io: dict[str, tuple[int, ...]] = {}
        self._next_dialect: Dialect | None = None
        self._first_id = _NO_ATTEMPT  # nodes and values with a higher id are this attempt's own

    @property
    def _role(self) -> Role | None:
        return each.role if (each := self.trace.passes.get(self.pass_name)) else None

    # Building

    def constant(self, data: Any, dtype: int = 0, name: str = "") -> Value:
        """A constant from a `Tensor`, an array or Python numbers. Integers default to int64."""
        if not isinstance(data, Tensor):
            plain = not isinstance(data, np.ndarray | np.generic)
            array = np.asarray(data, numpy_type(dtype) if dtype else None)
            if plain and not dtype and (array.dtype.kind == "i" or not array.size):
                array = array.astype(np.int64)
            data = Tensor.of(array)
        id = self.graph.next_id()
        return Value(id, name or f"const_{id}", const=data)

    def add(self, op_type: str, *inputs: Value | None, **attrs: Any) -> Value:
        """A new standard node with one output."""
        return self.add_node(op_type, inputs, attrs).output

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
        function: onnx.FunctionProto | None = None,
        succeeds: Node | None = None,
        scope: Scope | None = None,
    ) -> Node:
        """A new node, with its output shapes inferred. An attribute of None is left out.

        If the step removes `succeeds`, the new node takes its name and counts as an edit of it.
        """
        inherited = succeeds is not None and succeeds.op_type == op_type
        if not domain and function is None and not inherited and not self.has(op_type):
            raise Refusal(f"opset {self.opset} has no {op_type}")
        place = self.anchor
        scope = scope or (place.scope if place else self.graph.main)
        kept = {k: tuple(v) if isinstance(v, list) else v for k, v in (attrs or {}).items() if v is not None}
        node = Node(self.graph, scope, op_type, domain, kept, function)
        node.inputs = trimmed(map(_checked, inputs))
        node.label = node.name = f"{op_type}_{node.id}"
        node.outputs = [Value(self.graph.next_id(), f"{node.name}_{i}", node) for i in range(outputs)]
        node.position = (succeeds or place or node).position
        node.pass_name, node.role = self.pass_name, self._role
        if succeeds is not None:
            self._successors[node] = succeeds
            node.proto = succeeds.proto
            for old, new in zip(succeeds.outputs, node.outputs, strict=False):
                new.name = new.name if old.name else ""
        self._journal.add(node)
        infer_node(self.graph, node)
        return node

    def clone(self, node: Node, inputs: Sequence[Value | None] | None = None, **attrs: Any) -> Node:
        """The same operator with other inputs or attributes. Nothing reads it yet."""
        if node.bodies:
            raise Refusal(f"{node.label} has a body, which cannot be copied")
        return self.add_node(
            node.op_type,
            node.inputs if inputs is None else inputs,
            node.attrs | attrs,
            outputs=len(node.outputs),
            domain=node.domain,
            function=node.function,
            succeeds=node,
        )

    def inline(self, body: Scope) -> list[Value]:
        """Copy the nodes of a branch, bodies and all, beside the anchor. Returns the branch's outputs."""
        assert self.anchor is not None and not body.inputs
        nodes, outputs = copy_body(self.graph, body, self.anchor.scope)
        for old, new in nodes.items():
            self._successors[new] = old
            self._journal.add(new)
            self.trace.first_outputs.update((scope, tuple(scope.outputs)) for scope in new.bodies)
        return outputs

    def has(self, op_type: str) -> bool:
        """Whether the model's opset has this standard operator."""
        return is_current(op_type, self.opset)

    def may_create(self, op_type: str) -> bool:
        return self.has(op_type) and op_type not in self.target.avoid_ops

    # Changing

    def replace(self, old: Node | Value, *new: Value | None) -> None:
        """Let all users of a value, or of a node's outputs, read equal values instead.

        A node made in this step from the old value keeps reading it. What goes unused is removed.
        """
        for before, after in zip(old.outputs if isinstance(old, Node) else [old], new, strict=False):
            if after is not None and after is not before:
                self._replace_value(before, after)

    def edit(self, node: Node, inputs: Sequence[Value | None] | None = None, **attrs: Any) -> Node:
        """Give a node other inputs or attributes, with which it computes the same outputs."""
        successor = self.clone(node, inputs, **attrs)
        self.replace(node, *successor.outputs)
        return successor

    def set_input(self, node: Node, slot: int, value: Value | None) -> None:
        self._journal.rewire(node, slot, _checked(value))

    def set_output(self, scope: Scope, slot: int, value: Value) -> None:
        """Make a value an output. It passes through an Identity where it cannot take the name."""
        if self._needs_identity(scope, value):
            identity = self.add_node("Identity", [value], scope=scope)
            identity.position = (scope.outputs[slot].producer or identity).position
            value = identity.output
        self._journal.rebind(scope, False, slot, value)

    def remove(self, node: Node) -> None:
        """Remove a node that nothing reads."""
        self._journal.remove(node)

    def permute_input(self, slot: int, perm: Sequence[int]) -> Value:
        """Let callers pass transpose(old, perm). The rule must replace the old value."""
        old = self.graph.main.inputs[slot]
        assert old.shape is not None
        new = Value(self.graph.next_id(), old.name)
        new.dtype, new.shape = old.dtype, tuple(old.shape[axis] for axis in perm)
        self._journal.rebind(self.graph.main, True, slot, new)
        self._io[old.name] = tuple(perm)
        return new

    def permute_output(self, slot: int, perm: Sequence[int], value: Value) -> None:
        """Give callers `value`, which is transpose(old, perm)."""
        self.set_output(self.graph.main, slot, value)
        self._io[self.graph.main.proto.output[slot].name] = tuple(perm)

    def change_dialect(self, dialect: Dialect) -> None:
        """Go on in another opset. The same step must respell each node that means something else there."""
        self._next_dialect = dialect
        self._set_opset(dialect.opset)

    def _set_opset(self, opset: int) -> None:
        self.opset = self.graph.opset = self.graph.opsets[""] = self.view.opset = opset

    def _needs_identity(self, scope: Scope, value: Value) -> bool:
        if value.producer is None or value.producer.scope is not scope or value.exits:
            return True
        return any(node.scope.is_sealed for node, _ in value.uses)  # the new name may be in use there

    def _replace_value(self, old: Value, new: Value) -> None:
        self.shapes_are_stale |= share_knowledge(old, new)
        if old.name and new.id > self._first_id and (new.producer or old.const or old.producer):
            new.name = old.name
        self._replaced.append((old, new))
        uses = list(old.uses)
        if new.producer is not None and any(self._first_id < n.id <= new.producer.id for n, _ in uses):
            feeding = self._new_ancestors(new)
            uses = [use for use in uses if use[0] not in feeding]
        for node, slot in uses:
            self._journal.rewire(node, slot, new)
        forwards = old.made_by("Identity")
        for scope, slot in list(old.exits):
            if not (forwards and forwards.inputs[0] is new and self._needs_identity(scope, new)):
                self.set_output(scope, slot, new)

    def _new_ancestors(self, value: Value) -> set[Node]:
        found: set[Node] = set()
        stack: list[Value | None] = [value]
        while stack:
            node = top.producer if (top := stack.pop()) else None
            if node is not None and node.id > self._first_id and node not in found:
                found.add(node)
                stack += node.inputs
        return found

    # Telling

    def match(self, *nodes: Node) -> None:
        """Name nodes that the rule looked at. The root and all that it removes count already."""
        self._matched += nodes

    def honour(self, node: Node, *attributes: str) -> None:
        """Name attributes from after opset 23 that the rule takes into account, or its step is refused."""
        self._honoured.update((node.op, name) for name in attributes)

    def describe(self, **details: Any) -> None:
        """Attach plain JSON data to the step, such as a formula or a cut."""
        self._details.update(details)

    def remark(
        self, rule: str, reason: str, *nodes: Node, notice: bool = False, kind: RemarkKind | None = None
    ) -> None:
        key = (rule, reason, tuple(node.key for node in nodes))
        if key not in self._remarked:
            self._remarked.add(key)
            kind = kind or (RemarkKind.NOTE if notice else RemarkKind.REFUSAL)
            remark = Remark(self.pass_name, rule, reason, nodes, len(self.trace.steps), notice, kind)
            self.trace.remarks.append(remark)

    # Looking ahead, within one attempt

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """A `Refusal` that leaves the block takes back only what the block changed."""
        self._journal.sweep()
        start, replaced = len(self._journal.changes), len(self._replaced)
        try:
            yield
        except Refusal:
            self._journal.undo_from(start)
            del self._replaced[replaced:]
            raise

    def verdicts(self) -> Verdicts:
        """What the target says to the changes so far. New nodes that nothing reads yet are removed."""
        self._journal.sweep()
        return self.legality.review(self._journal.changes)

    # Driving

    def skips(self, rule: Rule) -> bool:
        return (
            rule.name in self.options.skip_rule
            or rule.name in self.guard.stopped
            or (rule.name in self.target.skip_rules and self.pass_name not in self._outside_passes)
            or (rule.on_request and rule.name not in self.target.extra_rules)
        )

    def attempt(self, rule: Rule, node: Node | None, *arguments: Any) -> Step | None:
        """Try `rule.function(node, self, *arguments)`: all of its changes hold, or none."""
        if self.skips(rule):
            return None
        if self._journal.changes:
            self.drop_stray_changes()
        self._forms.survey(self.pass_name)
        # A rule written as text has been checked by its matcher.
        if self.pass_name in self._outside_passes and self._soundness is None and not rule.text:
            self._soundness = Soundness(self.graph)
        self.anchor = node
        self._first_id = self.graph.next_id()
        about = () if node is None else (node,)
        step = None
        try:
            outcome = rule.function(node, self, *arguments)
            if isinstance(outcome, Refusal):
                self.remark(rule.name, outcome.reason, *about)
            elif self._journal.changes or self._next_dialect:
                summary = outcome if isinstance(outcome, str) else ""
                step = self._commit(rule, node, summary or rule.description or rule.name)
        except Refusal as refusal:
            self.remark(rule.name, refusal.reason, *about)
        except InputError:
            raise
        except Exception as error:  # a faulty rule must not cost the user the run
            self.report_fault(rule.name, error, *about)
        finally:
            self._reset()
        if step is not None:
            self.guard.count_step(step)
            if self._on_step:
                self._on_step(step)
            if step.index == self.options.stop_after:
                raise Stop
        return step

    def report_fault(self, culprit: str, error: Exception, *nodes: Node) -> None:
        self._reset()
        fault = "would" if isinstance(error, Unsound) else f"raised {type(error).__name__}:"
        reason = f"the rule {fault} {one_line(error)}; its changes were rolled back"
        self.remark(culprit, reason, *nodes, notice=True, kind=RemarkKind.FAULT)

    def drop_stray_changes(self) -> None:
        """Changes made outside `attempt` belong to no step, so they cannot stay."""
        if self._journal.changes:
            self.report_fault(self.pass_name, Unsound("change the graph outside `Rewriter.attempt`"))

    def unreached_skips(self) -> list[str]:
        return self._skips.give_up()

    def _reset(self) -> None:
        self._first_id = _NO_ATTEMPT
        self._honoured.clear()
        if self._journal.changes:
            self._journal.undo()
        if self._next_dialect:
            self._next_dialect = None
            self._set_opset(self.dialect.opset)
        if self._matched or self._successors or self._replaced or self._details or self._io:
            self._matched, self._successors, self._replaced, self._details, self._io = [], {}, [], {}, {}

    def _commit(self, rule: Rule, root: Node | None, summary: str) -> Step | None:
        self._journal.sweep()
        changes = self._journal.changes
        came = [c.node for c in changes if type(c) is Presence and c.added and c.node.alive]
        went = [c.node for c in changes if type(c) is Presence and not c.added and c.node.id < self._first_id]
        rewired = any(type(c) is Rebind or (type(c) is Rewire and c.node.alive) for c in changes)
        if not went and not rewired and not self._next_dialect:
            return None
        self._check(came, went)
        is_ours = self.pass_name not in self._outside_passes
        if is_ours:  # `Soundness` reports the same of a rule from outside, as a fault
            check_signatures(came, self.opset)
        check_types(came, went, self.opset, needs_kernels=is_ours)
        if is_ours and not self._next_dialect:
            check_attributes(came, went, self._replaced, self._honoured, self.opset)
        findings = self._hazards.review(changes) if is_ours else None
        if findings:
            self._hazards.check(findings)
        if is_ours and (rounded := rounded_otherwise(came, went, self._replaced)):
            self.sensitivity.refuse_other_rounding(rounded, set(came))
        # What the user or the target asks for outright comes before a fusion.
        is_optional = is_ours and self._role is not Role.LEGALIZATION
        verdicts = self.legality.review(changes) if is_optional else None
        if verdicts:
            self.legality.check(verdicts)
        stand_ins = self._forms.review(changes, came, self._successors, self._replaced) if is_optional else {}
        ordinal = len(self.trace.steps) + 1 + len(self._skips.made)
        if self._skips.bans(rule.name, root, changes):
            return None
        if self._skips.skips(ordinal, rule.name, summary, root, changes):
            reason = f"step {ordinal} was skipped on request"
            self.remark(rule.name, reason, *([root] if root else []), kind=RemarkKind.SKIPPED)
            return None
        if is_ours:
            self._soundness = None
        elif self._soundness is not None:
            self._soundness.admit(changes)
        # A step from outside is looked at only now that it is known to be sound.
        self._hazards.accept(self._hazards.review(changes) if findings is None else findings)
        self._forms.accept(stand_ins)
        self.legality.accept(self.legality.review(changes) if verdicts is None else verdicts)
        if self._next_dialect:
            self.dialect, self._hazards = self._next_dialect, HazardGuard(self.graph)
            for node in self.graph.nodes():
                node.defaults = attribute_defaults(node.op, self.opset)
        heirs = self._name(came)
        edited = set(heirs.values())
        matched = dict.fromkeys([*([root] if root else []), *self._matched, *went])
        step = Step(
            index=len(self.trace.steps) + 1,
            ordinal=ordinal,
            pass_name=self.pass_name,
            rule=rule.name,
            summary=summary,
            matched=tuple(node for node in matched if node.id < self._first_id),
            removed=tuple(node for node in went if node not in heirs),
            added=tuple(node for node in came if node not in edited),
            edited=tuple(heirs.items()),
            replaced=tuple(self._replaced),
            changes=tuple(changes),
            details=dict(self._details),
            io=dict(self._io),
            dialect=self._next_dialect,
        )
        self._journal.clear()
        self.trace.rules.setdefault(rule.name, rule)
        self.trace.steps.append(step)
        return step

    def _check(self, came: list[Node], went: list[Node]) -> None:
        for change in self._journal.changes:
            scope = change.scope if isinstance(change, Rebind) else change.node.scope
            if scope.is_sealed and (owner := scope.owner) and owner.alive and owner.id < self._first_id:
                raise Refusal(f"it would change the body of {owner.label}, whose operator is not known")
        for node in went:
            if node.scope.owner is None or node.scope.owner.alive:
                for value in node.outputs:
                    if value.is_used:
                        raise Refusal(f"it would remove {node.label}, whose output is still read")
        if avoided := self.target.avoid_ops:
            growth = Counter(node.op_type for node in came) - Counter(node.op_type for node in went)
            for op in avoided:
                if growth[op]:
                    who = "--avoid-ops" if op in self.options.avoid_ops else f"the target {self.target}"
                    raise Refusal(f"it would create a {op}, which {who} forbids")

    def _name(self, came: list[Node]) -> dict[Node, Node]:
        """Settle the names of new nodes. Returns the successor of each edited node."""
        heirs: dict[Node, Node] = {}
        for node in came:
            old = self._successors.get(node)
            while old is not None and old.id > self._first_id:
                old = self._successors.get(old)
            if old is not None and not old.alive and old not in heirs:
                heirs[old] = node
                node.key, node.name, node.label = old.key, old.name, old.label
            else:
                node.name = node.label = self.graph.unique_label(node.label)
        return heirs


def _checked(value: Value | None) -> Value | None:
    if value is not None and type(value) is not Value:
        raise TypeError(f"an input is a Value, not {type(value).__name__}; `constant` makes one of numbers")
    return value
