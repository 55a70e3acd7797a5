"""The one way to change a graph. Each attempt of a rule becomes a step, a remark or nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from optimizer.engine.editor import NO_ATTEMPT, Editor
from optimizer.engine.guards.element_types import check_types
from optimizer.engine.guards.hazard_guard import HazardGuard
from optimizer.engine.guards.legality import LegalityGuard, Verdicts
from optimizer.engine.guards.narrowing import check_narrowing
from optimizer.engine.guards.pattern_guard import PatternGuard
from optimizer.engine.guards.protocol import Draft, Guard
from optimizer.engine.guards.runaway import RunawayGuard
from optimizer.engine.guards.sensitivity import Sensitivity, check_rounding
from optimizer.engine.guards.skipping import Skips
from optimizer.engine.guards.soundness import SoundnessGuard, Unsound
from optimizer.engine.guards.structure import (
    check_attributes,
    check_avoided,
    check_signatures,
    check_structure,
)
from optimizer.engine.options import Options
from optimizer.engine.rule import Rule
from optimizer.engine.trace import Presence, Rebind, Remark, RemarkKind, Rewire, Snapshot, Step, Trace
from optimizer.engine.tracker import touched
from optimizer.errors import InputError, Refusal, one_line
from optimizer.ir.graph import Node, Role
from optimizer.ir.schemas import attribute_defaults


class Stop(BaseException):
    """Ends a run between two steps. No `Exception`, so that no rule can swallow it."""


class Rewriter(Editor):
    def __init__(self, trace: Trace, options: Options, on_step: Callable[[Step], None] | None = None) -> None:
        super().__init__(trace, options)
        self.memory: dict[object, Any] = {}  # built-in passes reach it only through a `RunState`
        self._on_step = on_step
        self._skips = trace.skips = Skips(options.skip_step, trace.first_nodes)
        self._user_passes = frozenset(
            {*trace.passes_for(Role.USER_RULES), *(each.name for each in options.extra_passes)}
        )
        self._remarked: set[tuple[str, str, tuple[int, ...]]] = set()
        self._surveyed_pass: str | None = None
        self._committed_opset = self.opset
        self.guard = RunawayGuard(trace, self._user_passes)
        self.legality = LegalityGuard(self.graph, self.target)
        self.sensitivity = Sensitivity()
        self._soundness = SoundnessGuard(self.graph)
        self._patterns = PatternGuard(self.graph, self.target)
        self._guards: list[Guard] = [
            check_structure,
            partial(check_avoided, options),
            check_signatures,
            check_types,
            check_attributes,
            self._soundness,  # those below walk the graph, which must have no cycle
            *([HazardGuard(self.graph)] if self.target.file_format == "onnx" else []),
            partial(check_rounding, self.sensitivity),
            partial(check_narrowing, self.target),
            self.legality,
            self._patterns,
        ]

    def remark(
        self, rule: str, reason: str, *nodes: Node, notice: bool = False, kind: RemarkKind | None = None
    ) -> None:
        key = (rule, reason, tuple(node.key for node in nodes))
        if key not in self._remarked:
            self._remarked.add(key)
            kind = kind or (RemarkKind.NOTE if notice else RemarkKind.REFUSAL)
            remark = Remark(self.pass_name, rule, reason, nodes, len(self.trace.steps), notice, kind)
            self.trace.remarks.append(remark)

    def verdicts(self) -> Verdicts:
        """The target's verdicts on the changes so far. Removes new nodes that nothing reads yet."""
        self._journal.sweep()
        return self.legality.review(self._journal.changes, touched(self._journal.changes, self.view))

    def skips(self, rule: Rule) -> bool:
        return (
            rule.name in self.options.skip_rule
            or rule.name in self.guard.stopped
            or (rule.name in self.target.skip_rules and self.pass_name not in self._user_passes)
            or (rule.on_request and rule.name not in self.target.extra_rules)
        )

    def attempt(self, rule: Rule, node: Node | None, *arguments: Any) -> Step | None:
        """Try `rule.function(node, self, *arguments)`: all of its changes hold, or none."""
        if self.skips(rule):
            return None
        if self._journal.changes:
            self.drop_stray_changes()
        if self.pass_name != self._surveyed_pass:
            self._surveyed_pass = self.pass_name
            self._patterns.survey()
        if self.pass_name in self._user_passes and not rule.text:  # the matcher has checked a textual rule
            self._soundness.prepare()
        self.anchor = node
        self._first_id = self.graph.next_id()
        about = () if node is None else (node,)
        step = None
        try:
            outcome = rule.function(node, self, *arguments)
            if isinstance(outcome, Refusal):
                self.remark(rule.name, outcome.reason, *about)
            elif self._journal.changes or self.opset != self._committed_opset:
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

    @contextmanager
    def previewing(self) -> Iterator[Callable[[], Snapshot]]:
        """Changes made in the block are undone after it. Gives a function that takes a snapshot of them."""

        def snapshot() -> Snapshot:
            self._journal.sweep()
            return self.trace.at(len(self.trace.steps)).with_changes(self._journal.changes)

        self._first_id = self.graph.next_id()
        try:
            yield snapshot
        finally:
            self._reset()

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
        self._first_id = NO_ATTEMPT
        self._begun = None
        if self._journal.changes:
            self._journal.undo()
        if self.opset != self._committed_opset:
            self._set_opset(self._committed_opset)

    def _commit(self, rule: Rule, root: Node | None, summary: str) -> Step | None:
        if (draft := self._finished_draft()) is None:
            return None
        updates = [update for guard in self._guards if (update := guard(draft))]
        ordinal = len(self.trace.steps) + 1 + len(self._skips.made)
        if self._skips.bans(rule.name, root, draft.changes):
            return None
        if self._skips.skips(ordinal, rule.name, summary, root, draft.changes):
            reason = f"step {ordinal} was skipped on request"
            self.remark(rule.name, reason, *([root] if root else []), kind=RemarkKind.SKIPPED)
            return None
        for update in updates:
            update()
        if draft.new_opset:
            self._committed_opset, self.functions = draft.new_opset
            for node in self.graph.nodes():
                node.defaults = attribute_defaults(node.op, self.opset)
        heirs = self._name(draft)
        edited = set(heirs.values())
        matched = dict.fromkeys([*([root] if root else []), *draft.matched, *draft.went])
        step = Step(
            index=len(self.trace.steps) + 1,
            ordinal=ordinal,
            pass_name=self.pass_name,
            rule=rule.name,
            summary=summary,
            matched=tuple([node for node in matched if node.id < self._first_id]),
            removed=tuple([node for node in draft.went if node not in heirs]),
            added=tuple([node for node in draft.came if node not in edited]),
            edited=tuple(heirs.items()),
            replaced=tuple(draft.replaced),
            changes=tuple(draft.changes),
            details=draft.details,
            io=draft.io,
            new_opset=draft.new_opset,
            fidelity=draft.stage.fidelity,
        )
        self._journal.clear()
        self.trace.rules.setdefault(rule.name, rule)
        self.trace.steps.append(step)
        return step

    def _finished_draft(self) -> Draft | None:
        """None where the rule only made nodes that nothing reads."""
        self._journal.sweep()
        draft, changes, first_id = self._draft, self._journal.changes, self._first_id
        draft.went = [c.node for c in changes if type(c) is Presence and not c.added and c.node.id < first_id]
        rewires = (type(c) is Rebind or (type(c) is Rewire and c.node.alive) for c in changes)
        if not draft.went and not any(rewires) and not draft.new_opset:
            return None
        draft.came = [c.node for c in changes if type(c) is Presence and c.added and c.node.alive]
        draft.changes, draft.touched = changes, touched(changes, self.view)
        draft.stage, draft.is_built_in = self._stage, self.pass_name not in self._user_passes
        draft.is_forced = draft.stage.role is Role.LEGALIZATION and self.target.file_format != "onnx"
        draft.first_id, draft.opset = first_id, self.opset
        return draft

    def _name(self, draft: Draft) -> dict[Node, Node]:
        """Settle the names of new nodes. Returns the successor of each edited node."""
        heirs: dict[Node, Node] = {}
        for node in draft.came:
            old = draft.successors.get(node)
            while old is not None and old.id > self._first_id:
                old = draft.successors.get(old)
            if old is not None and not old.alive and old not in heirs:
                heirs[old] = node
                node.key, node.name, node.label = old.key, old.name, old.label
            else:
                node.name = node.label = self.graph.unique_label(node.label)
        return heirs
