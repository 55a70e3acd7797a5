"""Operators that change the extent of axes: they slice, pad, repeat or resample."""

from __future__ import annotations

from collections.abc import Sequence

from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, moved_axis, permuted
from optimizer.ir.types import INTEGERS
from optimizer.passes.transposes.behaviours.elementwise import at_rank
from optimizer.passes.transposes.behaviours.operands import axes_change, int_constant, moved_axes, reordered
from optimizer.passes.transposes.plans import OUTPUT, Context, Plan, rank_at, same_perm


def begins_and_ends(perm: Perm) -> Perm:
    """The order for a list that holds all beginnings and then all ends."""
    return (*perm, *(axis + len(perm) for axis in perm))


def _length(vector: Value) -> int:
    if vector.shape is None or len(vector.shape) != 1 or not isinstance(vector.shape[0], int):
        raise Refusal("takes a list of unknown length")
    return vector.shape[0]


def _with_axes(plan: Plan, axes: Sequence[int], perm: Perm) -> Plan:
    plan.attrs["axes"] = [moved_axis(axis, perm) for axis in axes]
    plan.change = axes_change(axes, perm)
    return plan


def slicing(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    plan = Plan(same_perm((0, OUTPUT), port, perm))
    if context.opset < 10:
        return _with_axes(plan, node.attr("axes", range(len(node.attrs["starts"]))), perm)
    if (given := node.optional(3)) is not None:
        plan.operands[3], plan.change = moved_axes(given, perm), axes_change(given.ints(), perm)
    else:
        axes = range(_length(node.input(1)))
        plan.operands[3] = int_constant([moved_axis(axis, perm) for axis in axes], node.input(1).dtype)
        plan.change = axes_change(axes, perm)
    return plan


def pad(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    plan = Plan(same_perm((0, OUTPUT), port, perm), "its pads are reordered")
    if context.opset < 11:
        plan.attrs["pads"] = permuted(node.attrs["pads"], begins_and_ends(perm))
    elif (axes := node.optional(3)) is not None:
        plan.operands[3], plan.change = moved_axes(axes, perm), axes_change(axes.ints(), perm)
    else:
        plan.operands[1] = reordered(node.input(1), begins_and_ends(perm))
    return plan


def per_axis_input(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """The second input has one number per axis, or per axis named in `axes`."""
    plan = Plan(same_perm((0, OUTPUT), port, perm), "its sizes are reordered")
    if "axes" in node.attrs:
        return _with_axes(plan, node.attrs["axes"], perm)
    plan.operands[1] = reordered(node.input(1), perm)
    return plan


def constant_of_shape(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    perms = same_perm((OUTPUT,), port, perm)
    return Plan(perms, "its sizes are reordered", operands={0: reordered(node.input(0), perm)})


def expand(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    perm = at_rank(perm, rank_at(node, OUTPUT))
    plan = Plan(same_perm((0, OUTPUT), port, perm), "its sizes are reordered")
    sizes = node.input(1)
    ones = [1] * (len(perm) - _length(sizes))
    if sizes.const:
        plan.operands[1] = int_constant(permuted(ones + (sizes.ints() or []), perm))
    elif ones:
        plan.operands[1] = lambda rw: reordered(rw.add("Concat", rw.constant(ones), sizes, axis=0), perm)(rw)
    else:
        plan.operands[1] = reordered(sizes, perm)
    return plan


def resize(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """Upsample too. Runtimes interpolate only along certain axes, so only those forms are made."""
    plan = Plan(same_perm((0, OUTPUT), port, perm), "its scales are reordered")
    lists = {
        slot: value
        for slot, value in enumerate(node.inputs)
        if slot and value is not None and value.shape != (0,)
    }
    has_roi = node.op == "Resize" and context.opset >= 11
    crops = node.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    if has_roi and not crops:
        lists.pop(1, None)
    if node.attr("mode") != "nearest" or crops:
        if node.output.dtype in INTEGERS:
            raise Refusal("interpolates integers, which runtimes do differently in each layout")
        scales = lists.get(2 if has_roi else 1)
        _check_runnable(node, _resized_axes(node, scales, crops), perm, context)
    if "axes" in node.attrs:
        return _with_axes(plan, node.attrs["axes"], perm)
    if "scales" in node.attrs:
        plan.attrs["scales"] = permuted(node.attrs["scales"], perm)
    for slot, value in lists.items():
        _length(value)
        plan.operands[slot] = reordered(value, begins_and_ends(perm) if has_roi and slot == 1 else perm)
    return plan


def _resized_axes(node: Node, scales: Value | None, crops: bool) -> list[int]:
    """The axes that may be interpolated."""
    rank = rank_at(node, 0)
    axes = [axis % rank for axis in node.attr("axes", range(rank))]
    if crops or node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        return axes
    factors = scales.numpy() if scales is not None else node.attrs.get("scales")
    if factors is not None:
        return [axis for axis, factor in zip(axes, factors, strict=True) if factor != 1]
    before, after = node.input(0).shape, node.output.shape
    return [a for a in axes if scales is not None or not before or not after or before[a] != after[a]]


def _check_runnable(node: Node, resized: list[int], perm: Perm, context: Context) -> None:
    places = {perm.index(axis) for axis in resized}
    channels_first = len(perm) in (4, 5) and places <= set(range(2, len(perm)))
    linear = node.attr("mode") == "linear" and not node.attr("antialias")
    channels_last = linear and len(perm) == 4 and places <= {1, 2}
    if not (channels_first or channels_last or len(perm) == 2 or all(perm[a] == a for a in resized)):
        raise Refusal(f"interpolates ({node.attr('mode')}), which runtimes do only along spatial axes")
