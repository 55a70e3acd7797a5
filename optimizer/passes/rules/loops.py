"""Notices early that the user's rules will never finish, and names the rules at fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from optimizer.engine.trace import Presence, Step, Trace
from optimizer.errors import InputError
from optimizer.ir.calls import fingerprint, identity
from optimizer.ir.graph import Node, Value
from optimizer.phrases import listed

_SPARE_NODES = 200  # what rules may add to their own results, beyond the size of the model


class LoopWatch:
    """Reads the steps of all passes, since a built-in rule can be the one that undoes the user's."""

    def __init__(self, trace: Trace, own_pass: str) -> None:
        self._own_pass = own_pass
        self._trace = trace
        self._steps_seen = 0
        self._places: dict[Value, Value] = {}  # for a new value, the first one in its place
        self._done: dict[Hashable, Step] = {}
        self._lineage: dict[Node, frozenset[str]] = {}  # the rules that a node stems from
        self._growth: Counter[str] = Counter()

    def check(self) -> None:
        while self._steps_seen < len(self._trace.steps):
            step = self._trace.steps[self._steps_seen]
            self._steps_seen += 1
            if message := self._repetition(step) or self._endless_growth(step):
                raise InputError(message)

    def _repetition(self, step: Step) -> str:
        """A rule that replaces the same nodes on the same inputs in the same place twice is in a cycle."""
        places = [self._places.get(old, old) for old, _ in step.replaced]
        made = set(step.made)
        for place, (_, new) in zip(places, step.replaced, strict=True):
            if new.producer in made:
                self._places.setdefault(new, place)
        if step.pass_name != self._own_pass or not places:
            return ""
        first = self._done.setdefault((step.rule, frozenset(places), _shape_of(step)), step)
        if first is step:
            return ""
        lap = self._consequences(first, step)
        names = list(dict.fromkeys(each.rule for each in lap))
        where = f"at {places[0].name}"
        if len(names) == 1:
            return f"the rule {self._cited(names)} undoes itself {where}; make it match only what it changes"
        skip = next((each.rule for each in lap if each.pass_name != self._own_pass), names[-1])
        return (
            f"the rules {self._cited(names)} undo each other {where}; change one, or add --skip-rule {skip}"
        )

    def _consequences(self, first: Step, last: Step) -> list[Step]:
        """`first`, and the steps before `last` that removed or edited its results, transitively."""
        steps, left = [first], {*first.matched, *first.made}
        for step in self._trace.steps[first.index : last.index - 1]:
            if not left.isdisjoint([*step.removed, *(before for before, _ in step.edited)]):
                steps.append(step)
                left.update(step.made)
        return steps

    def _endless_growth(self, step: Step) -> str:
        lineage = frozenset().union(*(self._lineage.get(node, ()) for node in step.matched))
        if step.pass_name != self._own_pass and not lineage:
            return ""
        for node in step.made:
            self._lineage[node] = lineage | {step.rule}
        if step.rule not in lineage:
            return ""
        self._growth[step.rule] += len(step.added) - len(step.removed)
        allowed = _SPARE_NODES + len(self._trace.first_nodes)
        if step.pass_name != self._own_pass or sum(self._growth[name] for name in lineage) <= allowed:
            return ""
        names = [name for name in self._growth if name in lineage]
        subject = "rule {} keeps matching its" if len(names) == 1 else "rules {} keep matching their"
        cause = f"the {subject.format(self._cited(names))} own results, so the graph grows without end"
        return f"{cause}; make the replacement differ from the match"

    def _cited(self, names: list[str]) -> str:
        """The names, with file and line for those that are the user's."""
        users = {step.rule for step in self._trace.steps if step.pass_name == self._own_pass}
        rules = [self._trace.rules[name] for name in names]
        return listed([f"{r.name} ({r.file}:{r.line})" if r.name in users else r.name for r in rules])


def _shape_of(step: Step) -> Hashable:
    """The nodes that a step removed and their inputs, with the values between them left nameless."""
    gone = {c.node: c.inputs for c in step.changes if type(c) is Presence and not c.added}
    return frozenset(
        (
            node.op,
            frozenset((name, fingerprint(data)) for name, data in node.attrs.items()),
            tuple(None if value and value.producer in gone else identity(value) for value in inputs),
        )
        for node, inputs in gone.items()
        if node in step.matched
    )
