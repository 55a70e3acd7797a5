"""Channels-first operators. Their spatial axes may change places; batch and channels may not."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.permutation import Perm, permuted, without
from optimizer.passes.transposes.behaviours.extents import begins_and_ends
from optimizer.passes.transposes.plans import OUTPUT, Behaviour, Context, NeedsLayout, Plan, same_perm

_PER_AXIS = ("kernel_shape", "strides", "dilations", "output_padding", "output_shape")


class Spatial(Behaviour):
    def __init__(self, filter: int | None = None) -> None:
        self.filter = filter  # the slot of the filter, whose spatial axes follow

    def cross(self, node: Node, port: int, perm: Perm, context: Context) -> Plan:
        if perm[:2] != (0, 1):
            if port == self.filter:
                raise Refusal("needs the channels of its filter first")
            raise NeedsLayout(len(perm))
        if any(value.name for value in node.outputs[1:]):
            raise Refusal("has further outputs that depend on the order of its axes")
        plan = Plan(same_perm((0, OUTPUT) if self.filter is None else (0, self.filter, OUTPUT), port, perm))
        spatial = without(perm, (0, 1))
        for name, value in node.attrs.items():
            if name == "pads" or name in _PER_AXIS:
                order = begins_and_ends(spatial) if name == "pads" else spatial
                if len(value) != len(order):
                    raise Refusal(f"has a {name} of an unusual length")
                plan.attrs[name] = permuted(value, order)
                plan.change = "its window is transposed"
        return plan


class ChannelsFirst(Behaviour):
    """No axis may move."""

    def cross(self, node: Node, port: int, perm: Perm, context: Context) -> Plan:
        raise NeedsLayout(len(perm))
