"""Spreads one permutation from a Transpose over all the operators that it can cross."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, is_identity, moves_data, with_units_in_place
from optimizer.passes.transposes.families import NEW, AxisOrder, Families, Family, conversion
from optimizer.passes.transposes.plans import Context, HeldFurtherOn, NeedsLayout, Plan, value_at
from optimizer.passes.transposes.table import plan_for
from optimizer.passes.transposes.weights import is_weight


class Hold(NamedTuple):
    """Where a permutation stops."""

    node: Node | None  # None for an input or output
    value: Value
    reason: str  # follows the name of the node or value
    perm: Perm  # what was asked of the value
    needs: str = ""  # the one layout in which the node runs


_Wave = tuple[Family, Value, AxisOrder]  # a member, and the layout that it is asked to take


def _plan(node: Node, port: int, perm: Perm, context: Context) -> tuple[Plan | Refusal, bool]:
    """Tries the perm, and then its equal that leaves axes of size 1 in place. Says if it looked ahead."""
    try:
        return plan_for(node, port, perm, context), False
    except Refusal as refusal:
        looked_ahead = isinstance(refusal, HeldFurtherOn)
        alike = with_units_in_place(value_at(node, port).shape or (), perm)
        if alike == perm or is_identity(alike):
            return refusal.with_traceback(None), looked_ahead
    plan, looked_again = _plan(node, port, alike, context)
    return plan, looked_ahead or looked_again


class Proposal:
    """One plan for each operator of a region. The minimum cut decides which of them to apply."""

    def __init__(
        self,
        families: Families,
        context: Context,
        *,
        joint: bool = False,
        admits: Callable[[Node, Perm], bool],
    ) -> None:
        """A joint proposal goes on beyond each Transpose, with the permutation that cancels it."""
        self.plans: dict[Node, Plan] = {}
        self.holds: list[Hold] = []
        self.families = families
        self.asked: dict[Value, Perm] = {}  # what each tensor was asked to take
        self.reached: dict[Family, None] = {}
        self.looked_ahead = False  # at operators beyond those that it entered
        self._context = context
        self._joint = joint
        self._admits = admits
        self._claimed: set[Node] = set()
        self._crossed: set[Family] = set()
        # The first plan for a node wins, so the queues are by priority: tensors whose data moves,
        # then those where only axes of size 1 move, then those beyond a Transpose.
        self._waves: tuple[deque[_Wave], ...] = (deque(), deque(), deque())

    def spread(self, family: Family, layout: AxisOrder) -> Proposal:
        for _ in self.steps(family, layout):
            pass
        return self

    def steps(self, family: Family, layout: AxisOrder, members: list[Value] | None = None) -> Iterator[None]:
        """Ask those members of a family, or all, to take this layout. Yields after each operator."""
        self._waves[0].extend((family, member, layout) for member in members or family.members)
        while waves := self._waves[0] or self._waves[1] or self._waves[2]:
            family, member, layout = waves.popleft()
            if member in self.asked or layout == family.members[member]:
                continue
            self.asked[member] = perm = conversion(family.members[member], layout)
            self.reached[family] = None
            if member is family.root:
                self._enter(family.producer, family.port, member, perm)
                yield
            for _, node, slot in family.uses_of[member]:
                if node is not None and node.scope is not self.families.scope:
                    self.holds.append(Hold(node, member, "reads it from inside a body", perm))
                else:
                    self._enter(node, slot, member, perm)
                yield

    def _enter(self, node: Node | None, port: int, value: Value, perm: Perm) -> None:
        if node is None:
            self.holds.append(Hold(None, value, "keeps its layout", perm))
        elif node not in self.plans and node not in self._claimed and self._admits(node, perm):
            key = (node, port, perm, self._context.may_change_operators)
            if (answer := self.families.plans.get(key)) is None:
                answer = self.families.plans[key] = _plan(node, port, perm, self._context)
            plan, looked_ahead = answer
            self.looked_ahead |= looked_ahead
            if isinstance(plan, Refusal):
                needs = plan.layout if isinstance(plan, NeedsLayout) else ""
                self.holds.append(Hold(node, value, plan.reason, perm, needs))
                return
            if plan.claims:
                self.looked_ahead = True
                if any(other in self.plans for other in plan.claims):
                    return
                self._claimed.update(plan.claims)
            self._accept(node, plan)

    def _accept(self, node: Node, plan: Plan) -> None:
        self.plans[node] = plan
        for port, perm in plan.perms.items():
            value = value_at(node, port)
            if (not self._joint and value in self.asked) or not value.shape:
                continue
            if is_identity(perm) or is_weight(value):
                continue
            family = self.families.of(value)
            if value in self.asked and family in self._crossed:
                continue
            if NEW in (layout := family.layout(value, perm)):
                layout = tuple(axis for axis in layout if axis != NEW)
            telling = moves_data(value.shape, conversion(family.members[value], layout))
            self._waves[0 if telling else 1].append((family, value, layout))
            if self._joint and family not in self._crossed:
                self._crossed.add(family)
                if family.transposes:
                    self._waves[2].extend(
                        (family, each, layout) for each in family.members if each is not value
                    )
            self.reached[family] = None
