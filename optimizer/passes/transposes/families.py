"""A tensor together with its Transposes: the same elements, in one layout or several."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from optimizer.engine.options import Options
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Role, Scope, Value
from optimizer.ir.permutation import Perm, identity, perm_of, permuted
from optimizer.ir.traits import SIZE_READERS
from optimizer.passes.transposes.weights import is_weight

# For each axis, the axis of the family's root that it is, or NEW for an added axis of size 1.
AxisOrder = tuple[int, ...]
NEW = -1


class Use(NamedTuple):
    member: Value
    node: Node | None  # None for an output of the graph or body
    slot: int


class Family:
    """The root value and its Transposes in one scope, with all that read any of them."""

    def __init__(self, root: Value, families: Families) -> None:
        assert root.shape is not None
        self.root = root
        self.shape: Shape = root.shape
        self._units = {NEW, *(axis for axis, size in enumerate(root.shape) if size == 1)}
        producer = root.producer
        self.producer = producer if producer is not None and producer.scope is families.scope else None
        self.port = ~producer.outputs.index(root) if producer is not None else 0
        self.members: dict[Value, AxisOrder] = {root: identity(len(root.shape))}
        self.uses_of: dict[Value, list[Use]] = {}
        for node, _ in root.uses:
            if (perm := families.perm_of_link(node)) is not None:
                self.members[node.output] = perm
        self.transposes = [
            member.producer for member in self.members if member.producer and member is not root
        ]
        links = set(self.transposes)
        for member in self.members:
            self.uses_of[member] = uses = []
            # A weight can be had in any layout, so its own readers are no concern here.
            if member is not root or not is_weight(root):
                uses += [Use(member, None, slot) for _, slot in member.exits]
                uses += [
                    Use(member, node, slot)
                    for node, slot in member.uses
                    if node not in links and (node.op not in SIZE_READERS or node.scope is not families.scope)
                ]
        self.uses = [use for uses in self.uses_of.values() for use in uses]

    def layout(self, member: Value, perm: Perm | None = None) -> AxisOrder:
        """The layout of transpose(member, perm), where the perm may be longer than the rank."""
        own = self.members[member]
        if perm is None:
            return own
        padding = len(perm) - len(own)
        if not padding:
            return perm if member is self.root else permuted(own, perm)
        first = next((at for at, axis in enumerate(perm) if axis >= padding), len(perm))
        return tuple(own[axis - padding] if axis >= padding else NEW for axis in perm[first:])

    def order(self, layout: AxisOrder) -> AxisOrder:
        """Layouts of equal order hold the elements alike, and differ by a Reshape at most."""
        return tuple([axis for axis in layout if axis not in self._units])


@lru_cache(maxsize=1024)
def conversion(source: AxisOrder, target: AxisOrder) -> Perm:
    """The perm from a layout without added axes to another."""
    padding = target.count(NEW)
    added = iter(range(padding))
    return tuple(next(added) if axis == NEW else source.index(axis) + padding for axis in target)


class Families:
    """The families of one scope, found as they are asked for. Stale after any step."""

    def __init__(self, scope: Scope, options: Options) -> None:
        self.scope = scope
        self._options = options
        self._found: dict[Value, Family] = {}

    def perm_of_link(self, node: Node) -> Perm | None:
        """The perm of a Transpose whose output belongs to the family of its input."""
        if node.op != "Transpose" or node.scope is not self.scope or self._options.keeps_layout(node):
            return None
        source = node.input(0)
        chained = (earlier := source.made_by("Transpose")) is not None and earlier.role is not Role.WRAPPING
        return None if chained or source.shape is None else perm_of(node)

    def of(self, value: Value) -> Family:
        if value not in self._found:
            producer = value.producer
            linked = producer is not None and self.perm_of_link(producer) is not None
            family = Family(producer.input(0) if producer and linked else value, self)
            self._found.update(dict.fromkeys(family.members, family))
        return self._found[value]
