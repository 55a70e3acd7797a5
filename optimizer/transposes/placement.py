"""Which operators of a proposal should run permuted: a minimum cut over the bytes that Transposes move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from onnx import TensorProto

from optimizer.graph import Node
from optimizer.shapes.dims import nominal_bytes
from optimizer.transposes.families import Families, Family, Layout
from optimizer.transposes.mincut import SINK, SOURCE, Network
from optimizer.transposes.plans import Plan, value_at
from optimizer.transposes.quantized import moved_type
from optimizer.transposes.weights import is_weight

Plans = Mapping[Node, Plan]

# Bytes decide, then the number of Transposes, then the number of Reshapes.
_TRANSPOSE = 1 << 24
_BYTE = 1 << 48
_FORBIDDEN = 1 << 200
_UNCUTTABLE = 1 << 300
# The types that Transpose takes in every opset, and that runtimes implement it for.
_PLAIN_TYPES = range(TensorProto.UNDEFINED, TensorProto.COMPLEX64)


class Cost(NamedTuple):
    bytes: int
    transposes: int


def families_of(node: Node, plan: Plan, families: Families) -> list[Family]:
    values = (value_at(node, port) for port in plan.perms)
    return [families.of(value) for value in values if value.shape and not is_weight(value)]


def made_layout(family: Family, plans: Plans) -> Layout:
    plan = plans.get(family.producer) if family.producer else None
    return family.layout(family.root, plan.perms.get(family.port) if plan else None)


def transposes_needed(family: Family, plans: Plans) -> int:
    """One for each order of elements that is read and not made, however many read it."""
    wanted = {
        family.layout(member, plans[node].perms.get(slot) if node is not None and node in plans else None)
        for member, node, slot in family.uses
    }
    return len({family.order(layout) for layout in wanted} - {family.order(made_layout(family, plans))})


def bytes_of(family: Family) -> int:
    return nominal_bytes(moved_type(family.root), family.shape)


def cost(touched: Iterable[Family], plans: Plans, size: Callable[[Family], int] = bytes_of) -> Cost:
    counts = [(transposes_needed(family, plans), family) for family in touched]
    return Cost(sum(count * size(family) for count, family in counts if count), sum(c for c, _ in counts))


def best_subset(plans: Plans, families: Families, rank_limit: int) -> dict[Node, Plan]:
    """The fewest of these plans that give the lowest cost."""
    network = Network()
    vertices = {node: network.vertex() for node in plans}
    touched = {family: None for node, plan in plans.items() for family in families_of(node, plan, families)}
    for family in touched:
        weight = bytes_of(family) * _BYTE + _TRANSPOSE
        unusual = len(family.shape) > rank_limit or family.root.dtype not in _PLAIN_TYPES
        if unusual and not family.transposes:
            weight = _FORBIDDEN
        _add_terms(network, vertices, family, plans, family.order, weight)
        _add_terms(network, vertices, family, plans, lambda layout: layout, 1)
    moved = network.source_side()
    return {node: plan for node, plan in plans.items() if vertices[node] in moved}


def _add_terms(
    network: Network,
    vertices: Mapping[Node, int],
    family: Family,
    plans: Plans,
    kind: Callable[[Layout], Layout],
    weight: int,
) -> None:
    """Pay `weight` for each kind of layout that is read and not made. The source's side runs permuted."""
    staying: defaultdict[Layout, list[int]] = defaultdict(list)
    moving: defaultdict[Layout, list[int]] = defaultdict(list)
    always: set[Layout] = set()
    for member, node, slot in family.uses:
        before = kind(family.layout(member))
        if node is not None and node in plans:
            after = kind(family.layout(member, plans[node].perms.get(slot)))
            if after != before:
                staying[before].append(vertices[node])
                moving[after].append(vertices[node])
                continue
        always.add(before)

    def if_any_stays(tail: int, readers: list[int]) -> None:
        head = readers[0] if len(readers) == 1 else network.vertex()
        network.edge(tail, head, weight)
        for reader in readers:
            network.edge(head, reader, _UNCUTTABLE)

    def if_any_moves(head: int, readers: list[int]) -> None:
        tail = readers[0] if len(readers) == 1 else network.vertex()
        network.edge(tail, head, weight)
        for reader in readers:
            network.edge(reader, tail, _UNCUTTABLE)

    made_before, made_after = kind(family.layout(family.root)), kind(made_layout(family, plans))
    maker = vertices[family.producer] if family.producer and made_before != made_after else None
    for layout in dict.fromkeys([*staying, *moving, *sorted(always)]):
        # A cut cannot charge for two nodes that both move, or both stay. There the maker is charged
        # alone, which is too much at worst, and exact for the graph as it is.
        if layout == made_before:
            if maker is not None and (layout in always or layout in moving):
                network.edge(maker, SINK, weight)
            elif maker is not None:
                if_any_stays(maker, staying[layout])
        elif layout == made_after and maker is not None:
            if layout in always or layout in staying:
                network.edge(SOURCE, maker, weight)
            else:
                if_any_moves(maker, moving[layout])
        elif layout not in always:
            if layout in staying:
                if_any_stays(SOURCE, staying[layout])
            if layout in moving:
                if_any_moves(SINK, moving[layout])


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
