"""A tensor together with its Transposes: the same elements, in one layout or several."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

from optimizer.engine.options import Options
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Role, Scope, Value
from optimizer.ir.permutation import Perm, identity, perm_of
from optimizer.ir.traits import SIZE_READERS
from optimizer.passes.transposes.plans import Plan
from optimizer.passes.transposes.weights import is_weight

# For each axis, the axis of the family's root that it is, or NEW for an added axis of size 1.
AxisOrder = tuple[int, ...]
NEW = -1
# A member, its reader and the slot. The reader is None for an output of the graph or body.
Use = tuple[Value, Node | None, int]


class _Orders(dict[AxisOrder, AxisOrder]):
    """Each layout of one shape, without its axes of size 1."""

    def __init__(self, shape: Shape) -> None:
        self._units = {NEW, *(axis for axis, size in enumerate(shape) if size == 1)}

    def __missing__(self, layout: AxisOrder) -> AxisOrder:
        return self.setdefault(layout, tuple(axis for axis in layout if axis not in self._units))


_orders = lru_cache(maxsize=1024)(_Orders)


class Family:
    """The root value and its Transposes in one scope, with all that read any of them."""

    def __init__(self, root: Value, families: Families) -> None:
        assert root.shape is not None
        self.root = root
        self.shape: Shape = root.shape
        # Layouts of equal order hold the elements alike, and differ by a Reshape at most.
        self.order = _orders(root.shape).__getitem__
        producer = root.producer
        self.producer = producer if producer is not None and producer.scope is families.scope else None
        self.port = ~producer.outputs.index(root) if producer is not None else 0
        self.members: dict[Value, AxisOrder] = {root: identity(len(root.shape))}
        self.transposes: dict[Node, None] = {}
        for node, _ in root.uses:
            if node.op == "Transpose" and (perm := families.perm_of_link(node)) is not None:
                self.members[node.output] = perm
                self.transposes[node] = None
        self.uses_of = {member: self._uses(member, families.scope) for member in self.members}
        self.uses = [use for uses in self.uses_of.values() for use in uses]

    def _uses(self, member: Value, scope: Scope) -> list[Use]:
        # A weight can be stored in any layout, so its own readers do not matter here.
        if member is self.root and is_weight(member):
            return []
        uses: list[Use] = [(member, None, slot) for _, slot in member.exits] if member.exits else []
        for node, slot in member.uses:
            if node not in self.transposes and (node.op not in SIZE_READERS or node.scope is not scope):
                uses.append((member, node, slot))
        return uses

    def layout(self, member: Value, perm: Perm | None = None) -> AxisOrder:
        """The layout of transpose(member, perm), where the perm may be longer than the rank."""
        own = self.members[member]
        return own if perm is None else _transposed(own, perm)


@lru_cache(maxsize=1024)
def _transposed(layout: AxisOrder, perm: Perm) -> AxisOrder:
    padding = len(perm) - len(layout)
    first = next((at for at, axis in enumerate(perm) if axis >= padding), len(perm))
    return tuple(layout[axis - padding] if axis >= padding else NEW for axis in perm[first:])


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
        # What proposals have asked of each operator, with the answer and whether it looked further on.
        self.plans: dict[Hashable, tuple[Plan | Refusal, bool]] = {}

    def perm_of_link(self, node: Node) -> Perm | None:
        """The perm of a Transpose whose output belongs to the family of its input."""
        if node.op != "Transpose" or node.scope is not self.scope or self._options.keeps_layout(node):
            return None
        source = node.input(0)
        chained = (earlier := source.made_by("Transpose")) is not None and earlier.role is not Role.WRAPPING
        return None if chained or source.shape is None else perm_of(node)

    def of(self, value: Value) -> Family:
        if (family := self._found.get(value)) is None:
            producer = value.producer
            linked = producer and producer.op == "Transpose" and self.perm_of_link(producer) is not None
            family = Family(producer.input(0) if producer and linked else value, self)
            for member in family.members:
                self._found[member] = family
        return family
