"""Proposals that came to nothing, so that a later sweep makes only those that a step has touched."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

from optimizer.engine.trace import Presence, Rebind, Step
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm
from optimizer.passes.transposes.proposals import Proposal

Visit = tuple[Node, Perm]

_shape = attrgetter("shape")


class Dismissal(NamedTuple):
    """What a proposal looked at, and the marks that it left on its sweep."""

    after_step: int
    values: list[Value]
    shapes: list[Shape | None]  # inference can add to them without a step
    asked: dict[Value, Perm]
    visits: list[Visit]
    admitted: list[bool]


class Dismissals:
    """One that is kept for too long would cost a gain, and never an export: no step is made from them."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._read = len(steps)
        self._touched_at: dict[Value | None, int] = {}
        self._kept: dict[Hashable, Dismissal] = {}

    def add(self, key: Hashable, proposal: Proposal, visits: list[Visit], admitted: list[bool]) -> None:
        if proposal.looked_ahead:
            return
        values = {value for node, _ in visits for value in (*node.inputs, *node.outputs)}
        values.update(*(family.members for family in proposal.reached))
        # A constant is shared far and wide, and its other readers are no concern of a cut.
        seen = [value for value in values if value is not None and value.const is None]
        shapes = list(map(_shape, seen))
        self._kept[key] = Dismissal(len(self._steps), seen, shapes, proposal.asked, visits, admitted)

    def get(self, key: Hashable) -> Dismissal | None:
        """None too where anything that the proposal looked at has changed."""
        if (kept := self._kept.get(key)) is None:
            return None
        for step in self._steps[self._read :]:
            self._touched_at.update(dict.fromkeys(_touched(step), step.index))
        self._read = len(self._steps)
        latest = max(map(self._touched_at.get, kept.values, repeat(0)), default=0)
        return kept if latest <= kept.after_step and list(map(_shape, kept.values)) == kept.shapes else None


def _touched(step: Step) -> Iterator[Value | None]:
    """The values whose maker or readers changed."""
    equals = {(old, new) for old, new in step.replaced if old.const and new.const}
    for change in step.changes:
        if isinstance(change, Presence):
            yield from change.inputs
            yield from change.node.outputs
        elif isinstance(change, Rebind):
            yield from (change.old, change.new)
        elif change.node.op == "Transpose" or (change.old, change.new) not in equals:
            yield from (change.old, change.new)
            yield from change.node.outputs
