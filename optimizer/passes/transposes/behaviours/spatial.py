"""Channels-first operators. Their spatial axes may change places; batch and channels may not."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.permutation import Perm, permuted, without
from optimizer.ir.traits import FILTER_SLOT
from optimizer.passes.transposes.behaviours.extents import begins_and_ends
from optimizer.passes.transposes.plans import OUTPUT, Context, NeedsLayout, Plan, same_perm

_PER_AXIS = ("kernel_shape", "strides", "dilations", "output_padding", "output_shape")


def spatial_operator(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    weight = FILTER_SLOT.get(node.op)  # the spatial axes of a filter follow
    if perm[:2] != (0, 1):
        if port == weight:
            raise Refusal("needs the channels of its filter first")
        raise NeedsLayout(len(perm))
    if any(value.name for value in node.outputs[1:]):
        raise Refusal("has further outputs that depend on the order of its axes")
    plan = Plan(same_perm((0, OUTPUT) if weight is None else (0, weight, OUTPUT), port, perm))
    spatial = without(perm, (0, 1))
    for name, value in node.attrs.items():
        if name == "pads" or name in _PER_AXIS:
            order = begins_and_ends(spatial) if name == "pads" else spatial
            if len(value) != len(order):
                raise Refusal(f"has a {name} of an unusual length")
            plan.attrs[name] = permuted(value, order)
            plan.change = "its window is transposed"
    return plan


def channels_first(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """No axis may move."""
    raise NeedsLayout(len(perm))
