"""Which operators of a proposal should run permuted: a minimum cut over the bytes that Transposes move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

from onnx import TensorProto

from optimizer.ir.dims import nominal_bytes
from optimizer.ir.graph import Node, Value
from optimizer.passes.transposes.families import AxisOrder, Families, Family
from optimizer.passes.transposes.mincut import SINK, SOURCE, Network
from optimizer.passes.transposes.plans import Plan, value_at
from optimizer.passes.transposes.quantized import moved_type
from optimizer.passes.transposes.weights import is_weight

Plans = Mapping[Node, Plan]
_Port = tuple[AxisOrder, AxisOrder, int]  # the layout if a node stays, the one if it moves, and its vertex

# Bytes decide, then the number of Transposes, then the number of Reshapes.
_TRANSPOSE = 1 << 24
_BYTE = 1 << 48
_FORBIDDEN = 1 << 200
_UNCUTTABLE = 1 << 300
# The types that Transpose takes in every opset, and that runtimes implement it for.
_PLAIN_TYPES = range(TensorProto.UNDEFINED, TensorProto.COMPLEX64)


_bytes = lru_cache(maxsize=1024)(nominal_bytes)


class Cost(NamedTuple):
    bytes: int
    transposes: int


def families_of(node: Node, plan: Plan, families: Families) -> list[Family]:
    values = map(value_at, repeat(node), plan.perms)
    return [families.of(value) for value in values if value.shape and not is_weight(value)]


def made_layout(family: Family, plans: Plans) -> AxisOrder:
    plan = plans.get(family.producer) if family.producer else None
    return family.layout(family.root, plan.perms.get(family.port)) if plan else family.members[family.root]


def transposes_needed(family: Family, plans: Plans) -> int:
    """One for each order of elements that is read and not made, however many read it."""
    wanted = {
        family.layout(member, plans[node].perms.get(slot) if node is not None and node in plans else None)
        for member, node, slot in family.uses
    }
    return len({family.order(layout) for layout in wanted} - {family.order(made_layout(family, plans))})


def bytes_of(family: Family) -> int:
    return _bytes(moved_type(family.root), family.shape)


def cost(touched: Iterable[Family], plans: Plans, size: Callable[[Family], int] = bytes_of) -> Cost:
    counts = [(transposes_needed(family, plans), family) for family in touched]
    return Cost(sum(count * size(family) for count, family in counts if count), sum(c for c, _ in counts))


def best_subset(plans: Plans, families: Families, rank_limit: int) -> dict[Node, Plan]:
    """The smallest subset of these plans with the lowest cost."""
    touched = list({f: None for node, plan in plans.items() for f in families_of(node, plan, families)})
    cut = _CutProblem(plans, touched, rank_limit, favours_makers=True)
    chosen = cut.chosen()
    if cut.is_exact:
        return chosen
    other = _CutProblem(plans, touched, rank_limit, favours_makers=False).chosen()
    return (
        chosen
        if other.keys() == chosen.keys()
        else min(chosen, other, key=lambda subset: cost(touched, subset))
    )


class _CutProblem:
    """The cost as a flow network, in which the source's side runs permuted.

    A cut can only express submodular costs, so it cannot charge for two nodes that both move or both stay.
    That is needed where either a tensor's producer or its readers could cancel the Transpose between them.
    One side is then favoured and the other charged in full: an upper bound, exact for the current layout.
    """

    def __init__(
        self, plans: Plans, touched: Iterable[Family], rank_limit: int, favours_makers: bool
    ) -> None:
        self.is_exact = True
        self._plans = plans
        self._favours_makers = favours_makers
        self._network = Network()
        self._vertices = {node: self._network.vertex() for node in plans}
        for family in touched:
            weight = bytes_of(family) * _BYTE + _TRANSPOSE
            unusual = len(family.shape) > rank_limit or family.root.dtype not in _PLAIN_TYPES
            made = self._port(family, family.root, family.producer, family.port)
            reads = [self._port(family, *use) for use in family.uses]
            self._charge(
                made, reads, family.order, _FORBIDDEN if unusual and not family.transposes else weight
            )
            if 1 in family.shape:
                self._charge(made, reads, tuple, 1)

    def chosen(self) -> dict[Node, Plan]:
        moved = self._network.source_side()
        return {node: plan for node, plan in self._plans.items() if self._vertices[node] in moved}

    def _port(self, family: Family, member: Value, node: Node | None, port: int) -> _Port:
        if node is None or (plan := self._plans.get(node)) is None:
            return family.members[member], family.members[member], SINK
        return family.members[member], family.layout(member, plan.perms.get(port)), self._vertices[node]

    def _charge(
        self, made: _Port, reads: list[_Port], kind: Callable[[AxisOrder], AxisOrder], weight: int
    ) -> None:
        """Pay `weight` for each kind of layout that is read and not made."""
        staying: dict[AxisOrder, list[int]] = {}
        moving: dict[AxisOrder, list[int]] = {}
        always: dict[AxisOrder, None] = {}
        for own, wanted, vertex in reads:
            if (before := kind(own)) == (after := kind(wanted)):
                always[before] = None
            else:
                staying.setdefault(before, []).append(vertex)
                moving.setdefault(after, []).append(vertex)
        made_before, made_after = kind(made[0]), kind(made[1])
        maker = made[2] if made_before != made_after else None
        for layout in {**staying, **moving, **always}:
            # The layout is missing while `tail` is on the source's side and `head` is not.
            tail, head = SOURCE, SINK
            if layout == made_before:
                if maker is None:
                    continue
                tail = maker
            elif layout == made_after and maker is not None:
                head = maker
            if layout in always:
                self._network.edge(tail, head, weight)
                continue
            if layout in staying:
                self.is_exact &= head == SINK
                if head != SINK and self._favours_makers:
                    self._network.edge(SOURCE, head, weight)
                    continue
                self._if_any_stays(tail, staying[layout], weight)
            if layout in moving:
                self.is_exact &= tail == SOURCE
                if tail != SOURCE and not self._favours_makers:
                    self._network.edge(tail, SINK, weight)
                else:
                    self._if_any_moves(head, moving[layout], weight)

    def _if_any_stays(self, tail: int, readers: list[int], weight: int) -> None:
        head = readers[0]
        if len(readers) > 1:
            head = self._network.vertex()
            for reader in readers:
                self._network.edge(head, reader, _UNCUTTABLE)
        self._network.edge(tail, head, weight)

    def _if_any_moves(self, head: int, readers: list[int], weight: int) -> None:
        tail = readers[0]
        if len(readers) > 1:
            tail = self._network.vertex()
            for reader in readers:
                self._network.edge(reader, tail, _UNCUTTABLE)
        self._network.edge(tail, head, weight)


def connected_parts(plans: Plans, families: Families) -> list[tuple[dict[Node, Plan], list[Family]]]:
    """The plans in groups that share no tensor, each with its families. Their costs are independent."""
    members: defaultdict[Family, list[Node]] = defaultdict(list)
    for node, plan in plans.items():
        for family in families_of(node, plan, families):
            members[family].append(node)
    parts = []
    seen: set[Node] = set()
    for start in plans:
        if start in seen:
            continue
        seen.add(start)
        nodes, touched = [start], []
        for node in nodes:
            for family in families_of(node, plans[node], families):
                if family in members:
                    touched.append(family)
                    fresh = [other for other in dict.fromkeys(members.pop(family)) if other not in seen]
                    seen.update(fresh)
                    nodes += fresh
        parts.append(({node: plans[node] for node in nodes}, touched))
    return parts
