"""Operators that name some of their axes, and keep their rank."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.permutation import Perm, moved_axis
from optimizer.passes.transposes.behaviours.operands import axes_change, moved_axes
from optimizer.passes.transposes.plans import OUTPUT, Context, Plan, input_ports, output_ports, same_perm


def axis_attribute(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """An attribute names one axis of the first input, or several."""
    return _with_moved_axes(node, same_perm([0, *output_ports(node)], port, perm), perm)


def axis_of_all_inputs(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    return _with_moved_axes(node, same_perm([*input_ports(node), *output_ports(node)], port, perm), perm)


def _with_moved_axes(node: Node, perms: dict[int, Perm], perm: Perm) -> Plan:
    name = "axes" if node.op == "MeanVarianceNormalization" else "axis"
    # Split had no stated default before opset 11, and Compress without an axis flattens.
    axes = node.attr(name, 0 if node.op == "Split" else None)
    if axes is None:
        raise Refusal("works on the flattened tensor")
    if isinstance(axes, int):
        return Plan(perms, axes_change([axes], perm), {name: moved_axis(axes, perm)})
    return Plan(perms, axes_change(axes, perm), {name: sorted(moved_axis(a, perm) for a in axes)})


def axis_input(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    axis = node.input(1)
    perms = same_perm((0, OUTPUT), port, perm)
    return Plan(perms, axes_change(axis.ints(), perm), operands={1: moved_axes(axis, perm)})


def reverse_sequence(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    attrs = {name: moved_axis(node.attr(name), perm) for name in ("batch_axis", "time_axis")}
    if max(attrs.values()) > 1:
        raise Refusal("needs batch and time on the first two axes")
    return Plan(same_perm((0, OUTPUT), port, perm), "batch and time follow", attrs)


def swaps_matrices(perm: Perm) -> bool:
    """Whether the last two axes change places. Refuses where they do not stay the last two."""
    if len(perm) < 2 or min(perm[-2:]) < len(perm) - 2:
        raise Refusal("needs its matrices on the last two axes")
    return perm[-2] > perm[-1]


def trilu(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    plan = Plan(same_perm((0, OUTPUT), port, perm))
    if swaps_matrices(perm):
        plan.attrs["upper"] = int(not node.attr("upper"))
        plan.change = "upper and lower change places"
        if (k := node.optional(1)) is not None:
            plan.operands[1] = lambda rw: rw.constant(-k.const.numpy()) if k.const else rw.add("Neg", k)
    return plan


def eye_like(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    k = -node.attr("k") if swaps_matrices(perm) else node.attr("k")
    return Plan(same_perm((0, OUTPUT), port, perm), f"diagonal {node.attr('k')} → {k}", {"k": k})
