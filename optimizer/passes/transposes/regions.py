"""Finds the regions that run better permuted, and makes one step of each."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from optimizer.builders.growth import room, spend
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.engine.trace import Step
from optimizer.ir.dims import Symbol, evaluate, typical_size
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.permutation import Perm, is_identity
from optimizer.ir.tensor import item_size
from optimizer.ir.traits import WINDOWED
from optimizer.passes.transposes.dismissals import Dismissal, Dismissals, Visit
from optimizer.passes.transposes.families import AxisOrder, Families, Family, conversion
from optimizer.passes.transposes.moving import Move, Stuck
from optimizer.passes.transposes.placement import Plans, best_subset, connected_parts, cost
from optimizer.passes.transposes.plans import Context, Plan
from optimizer.passes.transposes.proposals import Proposal
from optimizer.passes.transposes.quantized import moved_type
from optimizer.passes.transposes.weights import changes_weight, copied_bytes, is_weight
from optimizer.phrases import byte_size, counted

# How often one sweep lets proposals enter a node alike. It keeps a sweep linear in the graph.
_VISITS = 3
# A move must also pay with dynamic sizes at 1, and at these multiples of their typical value.
_SCALES = (0, 1 / 8, 8)
_LAYOUTS: dict[Perm, str] = {(0, 3, 1, 2): "in NCHW", (0, 2, 3, 1): "in NHWC"}


def _changed_weights(node: Node, plan: Plan) -> Iterator[tuple[Value, Perm]]:
    for port, perm in plan.perms.items():
        if port >= 0 and is_weight(weight := node.input(port)) and changes_weight(weight, perm):
            yield weight, perm


def _weight_copies(plans: Plans) -> dict[Value, tuple[int, list[Node]]]:
    """For each shared weight: the bytes that its permuted copies add, and the nodes that need them."""
    wishes: defaultdict[Value, defaultdict[Perm, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node, plan in plans.items():
        for weight, perm in _changed_weights(node, plan):
            wishes[weight][perm].append(node)
    copies = {}
    for weight, by_perm in wishes.items():
        nodes = [node for each in by_perm.values() for node in each]
        size = copied_bytes(weight, set(nodes)) + (len(by_perm) - 1) * copied_bytes(weight, ())
        if size:
            copies[weight] = (size, nodes)
    return copies


def _bytes_at(factor: float, family: Family) -> int:
    def size_of(symbol: Symbol) -> int:
        return max(1, round(typical_size(symbol) * factor))

    return item_size(moved_type(family.root)) * math.prod(max(1, evaluate(d, size_of)) for d in family.shape)


def pays(plans: Plans, touched: Sequence[Family]) -> bool:
    if cost(touched, plans) >= cost(touched, {}):
        return False
    if all(isinstance(size, int) for family in touched for size in family.shape):
        return True
    sizes = (partial(_bytes_at, factor) for factor in _SCALES)
    return all(cost(touched, plans, size).bytes <= cost(touched, {}, size).bytes for size in sizes)


def _change(node: Node, plan: Plan) -> str:
    changes = [plan.change] if plan.change else []
    if any(_changed_weights(node, plan)):
        changes.append("its constant is rearranged")
    return ", and ".join(changes) or "runs as it is"


def _holds_image(family: Family) -> bool:
    """Only an operator over height and width tells which axes are channels. Attention has four axes too."""
    ends = (family.producer, *(reader for _, reader, _ in family.uses))
    return len(family.shape) == 4 and any(node and node.op in WINDOWED for node in ends)


def _summary(plans: Plans, gone: int, saved: int, is_image: bool) -> str:
    layouts = _LAYOUTS if is_image else {}
    perms = Counter(perm for plan in plans.values() for perm in plan.perms.values() if not is_identity(perm))
    perm = max(perms, key=lambda each: (each in layouts, perms[each]))
    first = next(iter(plans))
    nodes = f"{first.op_type} {first.label}" if len(plans) == 1 else f"{len(plans):,} operators"
    if gone > 0:
        effect = f"{counted(gone, 'Transpose')} {'goes' if gone == 1 else 'go'}"
    else:
        effect = "the Transposes move to smaller tensors"
    where = layouts.get(perm, f"on axes {list(perm)}")
    return f"Run {nodes} {where}: {effect}" + (f", and {byte_size(saved)} less is moved." if saved else ".")


@rule()
def permute_region(
    node: Node,
    rewriter: Rewriter,
    plans: Plans,
    families: Families,
    touched: Sequence[Family],
    stuck: set[Node],
) -> Outcome:
    """Run a region of operators permuted, so that the Transposes around it move the fewest bytes."""
    before, after = cost(touched, {}), cost(touched, plans)
    copies = sum(size for size, _ in _weight_copies(plans).values())
    is_image = any(map(_holds_image, touched))
    rewriter.match(*plans, *(link for family in touched for link in family.transposes))
    move = Move(rewriter, plans, families, touched)
    try:
        move.run()
    except Stuck as refusal:
        stuck.add(refusal.node)
        return refusal
    spend(rewriter, copies)
    rewriter.describe(
        region=[each.key for each in plans],
        cut=move.cut,
        bytes_saved=before.bytes - after.bytes,
        operators=[
            {"node": each.key, "label": each.label, "change": _change(each, plan)}
            for each, plan in plans.items()
        ],
    )
    return _summary(plans, before.transposes - after.transposes, before.bytes - after.bytes, is_image)


_stuck: RunState[set[Node]] = RunState(lambda _: set())
_dismissals = RunState(Dismissals)
_families: RunState[dict[Hashable, Families]] = RunState(lambda _: {})


def _families_in(scope: Scope, rewriter: Rewriter) -> Families:
    """The same object for as long as neither a step nor inference changes anything."""
    key = (scope, len(rewriter.trace.steps), len(rewriter.graph.refined))
    if key not in _families(rewriter):
        _families.set(rewriter, {key: Families(scope, rewriter.options)})
    return _families(rewriter)[key]


class Sweep:
    """Tries, once for each Transpose, to spread the layout of either side to the other."""

    def __init__(self, rewriter: Rewriter, context: Context, joint: bool) -> None:
        self.rewriter = rewriter
        self.context = context
        self.joint = joint
        self.stuck = _stuck(rewriter)
        self._dismissals = _dismissals(rewriter)
        self._visits: defaultdict[Visit, int] = defaultdict(int)
        self._proposed: set[tuple[Value, AxisOrder]] = set()
        self._tried: set[tuple[Value, Perm]] = set()

    def run(self, transposes: Sequence[Node]) -> None:
        families: Families | None = None
        for node in transposes:
            if not node.alive:
                continue
            if families is None or families.scope is not node.scope:
                families = _families_in(node.scope, self.rewriter)
            if families.perm_of_link(node) is None:
                continue
            family = families.of(node.output)
            for layout in (family.layout(family.root), family.layout(node.output)):
                if list(self._propose(node, families, family, layout)):
                    families = None
                    break

    def _admits(self, visit: Visit) -> bool:
        self._visits[visit] = count = self._visits[visit] + 1
        return count <= _VISITS and visit[0] not in self.stuck

    def _repeats(self, dismissal: Dismissal) -> bool:
        """Whether a dismissed proposal would visit the same nodes in this sweep. If so, it is skipped."""
        if list(map(self._admits, dismissal.visits)) == dismissal.admitted:
            self._tried.update(dismissal.asked.items())
            return True
        for visit in dismissal.visits:
            self._visits[visit] -= 1
        return False

    def _propose(self, root: Node, families: Families, family: Family, layout: AxisOrder) -> Iterator[Step]:
        asks = ((m, conversion(own, layout)) for m, own in family.members.items() if own != layout)
        if (family.root, layout) in self._proposed or self._tried.issuperset(asks):
            return
        self._proposed.add((family.root, layout))
        key = (family.root, layout, self.joint, self.context.may_change_operators, self.context.opset)
        if (dismissal := self._dismissals.get(key)) and self._repeats(dismissal):
            return
        visits: list[Visit] = []
        admitted: list[bool] = []

        def admits(node: Node, perm: Perm) -> bool:
            visits.append((node, perm))
            admitted.append(self._admits(visits[-1]))
            return admitted[-1]

        proposal = Proposal(families, self.context, joint=self.joint, admits=admits)
        plans = proposal.spread(family, layout).plans
        self._tried.update(proposal.asked.items())
        chosen = best_subset(plans, families, self.rewriter.rank_limit) if plans else {}
        affordable = self._affordable(plans, chosen, families)
        parts = connected_parts(affordable, families)
        if affordable is chosen and not any(pays(*part) for part in parts):
            self._dismissals.add(key, proposal, visits, admitted)
            return
        for part, touched in parts:
            # An earlier part may have rewired this one, so its families are found anew.
            if len(parts) > 1:
                families = _families_in(families.scope, self.rewriter)
                if not all(node.alive for node in part):
                    continue
                touched = [each for _, found in connected_parts(part, families) for each in found]
            if (len(parts) == 1 and affordable is chosen) or pays(part, touched):
                first = next((link for each in touched for link in each.transposes), root)
                if step := self.rewriter.attempt(permute_region, first, part, families, touched, self.stuck):
                    yield step

    def _affordable(self, plans: Plans, chosen: Plans, families: Families) -> Plans:
        """The best cut that needs no more copies of shared weights than the file has room for."""
        while True:
            copies = sorted(_weight_copies(chosen).values(), key=lambda copy: copy[0])
            excess = sum(size for size, _ in copies) - (room(self.rewriter) if copies else 0)
            if excess <= 0:
                return chosen
            plans = dict(plans)
            while excess > 0:
                size, nodes = copies.pop()
                excess -= size
                reason = f"a permuted copy of its shared weight would add {byte_size(size)} to the file"
                self.rewriter.remark(permute_region.name, reason, *nodes)
                for node in nodes:
                    plans.pop(node, None)
            chosen = best_subset(plans, families, self.rewriter.rank_limit)
