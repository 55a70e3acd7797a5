"""Rebuilds the operators of a region permuted, with Transposes only where the cut says."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import chain

from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import contradict
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, is_identity, permuted
from optimizer.ir.traits import SIZE_READERS
from optimizer.passes.transposes.families import AxisOrder, Families, Family, conversion
from optimizer.passes.transposes.placement import Plans, made_layout
from optimizer.passes.transposes.plans import Plan
from optimizer.passes.transposes.quantized import transpose_where_cheapest
from optimizer.passes.transposes.rearranging import padded_shape, rearrange
from optimizer.passes.transposes.weights import is_weight, permuted_weight


class Stuck(Refusal):
    """One node could not be rebuilt. The rest of the region may move without it."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.label} cannot run permuted: {reason}")
        self.node = node


class Move:
    def __init__(
        self, rewriter: Rewriter, plans: Plans, families: Families, touched: Sequence[Family]
    ) -> None:
        self.rewriter = rewriter
        self.plans = plans
        self.families = families
        self.touched = touched
        self.cut: list[int] = []  # the keys of the Transposes at the border afterwards
        self._new_links: dict[Value, int] = {}  # the key of the new Transpose behind a value
        self._unmoved: list[tuple[Value, Value]] = []  # outputs that keep their layout
        self._weights: dict[tuple[Value, Perm], Value] = {}
        self._made: dict[Family, tuple[Value, AxisOrder]] = {}
        self._held: dict[Family, dict[AxisOrder, Value]] = {}
        self._orders: dict[Family, dict[AxisOrder, Value]] = {}
        for family in touched:
            if made_layout(family, plans) == family.layout(family.root):
                self._start(family, family.root, family.layout(family.root))
                for member, layout in family.members.items():
                    self._offer(family, member, layout)

    def run(self) -> None:
        for node in self._in_order():
            self.rewriter.anchor = node
            try:
                self._rebuild(node, self.plans[node])
            except Refusal as refusal:
                raise Stuck(node, refusal.reason) from None
        for node in self.plans:
            self.rewriter.remove(node)
        for family in self.touched:
            self._restore(family)
        for old, new in self._unmoved:
            self.rewriter.replace(old, new)
        for plan in self.plans.values():
            if plan.finish:
                plan.finish(self.rewriter)
        for family in self.touched:
            held = (value for value in self._orders[family].values() if value.is_used)
            for value in held:
                if value in self._new_links:
                    self.cut.append(self._new_links[value])
                elif (link := value.made_by("Transpose")) and link.alive:
                    self.cut.append(link.key)

    def _in_order(self) -> list[Node]:
        needs: dict[Node, list[Node]] = {node: [] for node in self.plans}
        for family in self.touched:
            if family.producer is not None and family.producer in needs:
                for _, node, _ in family.uses:
                    if node is not None and node in needs:
                        needs[node].append(family.producer)
        return list(TopologicalSorter(needs).static_order())

    def _start(self, family: Family, value: Value, layout: AxisOrder) -> None:
        self._made[family] = (value, layout)
        self._held[family], self._orders[family] = {layout: value}, {family.order(layout): value}

    def _offer(self, family: Family, value: Value, layout: AxisOrder) -> None:
        self._held[family].setdefault(layout, value)
        self._orders[family].setdefault(family.order(layout), value)

    def _fetch(self, family: Family, layout: AxisOrder, succeeds: Node | None = None) -> Value:
        """The family's elements in this layout. Each order is transposed once."""
        if layout not in self._held[family]:
            made, own = self._made[family]
            alike = self._orders[family].get(family.order(layout))
            if alike is None:
                plain = tuple(axis for axis in layout if axis >= 0)
                alike, link = transpose_where_cheapest(self.rewriter, made, conversion(own, plain), succeeds)
                self._offer(family, alike, plain)
                if link is not None:
                    self._new_links[alike] = (succeeds or link).key
                succeeds = None
            shape = padded_shape(family.shape, conversion(family.layout(family.root), layout))
            self._offer(family, rearrange(self.rewriter, alike, shape, succeeds), layout)
        return self._held[family][layout]

    def _operand(self, value: Value | None, perm: Perm | None) -> Value | None:
        if value is None or perm is None or not value.shape:
            return value
        if not is_weight(value):
            family = self.families.of(value)
            return self._fetch(family, family.layout(value, perm))
        if (value, perm) not in self._weights:
            self._weights[value, perm] = permuted_weight(self.rewriter, value, perm)
        return self._weights[value, perm]

    def _rebuild(self, node: Node, plan: Plan) -> None:
        rewriter = self.rewriter
        inputs = [self._operand(value, plan.perms.get(slot)) for slot, value in enumerate(node.inputs)]
        for slot, operand in plan.operands.items():
            inputs += [None] * (slot + 1 - len(inputs))
            inputs[slot] = operand(rewriter)
        made = (
            plan.build(rewriter, inputs) if plan.build else rewriter.clone(node, inputs, **plan.attrs).outputs
        )
        for slot, (old, new) in enumerate(zip(node.outputs, made, strict=False)):
            perm = plan.perms.get(~slot)
            if new is None or not old.name:
                continue
            if perm is None or is_identity(perm):
                self._unmoved.append((old, new))
                continue
            assert old.shape is not None
            shape = permuted(old.shape, perm)
            if new.shape is not None and contradict(new.shape, shape):
                raise Refusal("its output would have another shape")
            new.shape, new.dtype = shape, new.dtype or old.dtype
            self._start(self.families.of(old), new, perm)

    def _restore(self, family: Family) -> None:
        """Give the readers outside the region the layout that they had."""
        made, own = self._made[family]
        self.rewriter.anchor = self._place_of(family, made)
        moved = own != family.layout(family.root)
        for member, layout in reversed(family.members.items()):
            link = member.producer if member is not family.root else None
            if link is None and not moved:
                continue
            readers = [n for n in member.consumers if n.op in SIZE_READERS and n.scope is self.families.scope]
            for reader in readers:
                self._read_sizes_from(reader, made, conversion(own, layout))
            if member.is_used:
                self.rewriter.replace(member, self._fetch(family, layout, succeeds=link))
            if link is not None and not member.is_used:
                self.rewriter.remove(link)

    def _place_of(self, family: Family, made: Value) -> Node:
        """An anchor in the region's scope. The producer or the readers of `made` may lie in another."""
        scope = self.families.scope
        near = chain((made.producer, family.producer), (node for _, node, _ in family.uses), self.plans)
        return next(node for node in near if node is not None and node.scope is scope)

    def _read_sizes_from(self, reader: Node, value: Value, perm: Perm) -> None:
        """`reader` measures transpose(value, perm)."""
        rewriter = self.rewriter
        if reader.op == "Size" or is_identity(perm):
            sizes = rewriter.clone(reader, [value]).output
        else:
            axes = perm[reader.attr("start", 0) : reader.attr("end")]
            sizes = rewriter.add("Gather", rewriter.add("Shape", value), rewriter.constant(list(axes)))
        rewriter.replace(reader, sizes)
        rewriter.remove(reader)
