"""Operators whose output equals one of their inputs."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Node, present
from optimizer.ir.operands import cuts_of, integers, is_random
from optimizer.ir.traits import RESHAPING_OPS, VARIADIC
from optimizer.ir.types import type_name
from optimizer.passes.cleanup.idle import Idle, no_op
from optimizer.phrases import counted
from optimizer.shapes.arguments import TO_THE_END


def _keeps_shape(node: Node) -> bool:
    return node.output.shape is not None and node.output.shape == node.input(0).shape


@no_op("Identity")
def drop_identity(node: Node) -> Idle | Refusal | None:
    """An Identity does nothing. One stays where an output needs a name of its own."""
    return Idle("an Identity only renames its input")


@no_op("Dropout")
def drop_dropout(node: Node) -> Idle | Refusal | None:
    """Outside training, a Dropout hands its input on."""
    if is_random(node):
        return Refusal("its training_mode may be true")
    if any(mask.is_used for mask in node.outputs[1:]):
        return Refusal("its mask is read")
    return Idle("a Dropout does nothing outside training")


@no_op("Cast", "CastLike")
def drop_idle_cast(node: Node) -> Idle | Refusal | None:
    """A Cast to the type that its input has already does nothing."""
    dtype = node.input(0).dtype
    target = node.attr("to") if node.op == "Cast" else node.input(1).dtype
    if not dtype or dtype != target or type_name(dtype).startswith("float8"):  # float8 saturates infinity
        return None
    return Idle(f"its input is {type_name(dtype)} already")


@no_op(*sorted(RESHAPING_OPS), "Expand", "Tile")
def drop_idle_reshape(node: Node) -> Idle | Refusal | None:
    """A Reshape, Expand, Tile or the like to the shape that its input has already does nothing."""
    if _keeps_shape(node):
        return Idle(f"its input has the shape {format_shape(node.output.shape)} already")
    if node.op == "Tile" and set(node.input(1).ints() or ()) == {1}:
        return Idle("it repeats every axis once")
    return None


@no_op("Slice")
def drop_full_slice(node: Node) -> Idle | Refusal | None:
    """A Slice that takes every element in order does nothing."""
    steps = integers(node, "steps", 4)
    if steps is None or any(step != 1 for step in steps):
        return None
    cuts = cuts_of(node)
    unbounded = cuts is not None and all(cut.start == 0 and cut.end >= TO_THE_END for cut in cuts.values())
    return Idle("it takes every element") if unbounded or _keeps_shape(node) else None


@no_op("Gather")
def drop_full_gather(node: Node) -> Idle | Refusal | None:
    """A Gather of every position of an axis, in order, does nothing."""
    indices = node.input(1)
    if not indices.const or indices.rank != 1 or not _keeps_shape(node):
        return None
    if indices.ints() != list(range(indices.const.size)):
        return None
    return Idle(f"it takes every position of axis {node.attr('axis')} in order")


@no_op("Pad")
def drop_empty_pad(node: Node) -> Idle | Refusal | None:
    """A Pad by 0 on every side does nothing."""
    pads = integers(node, "pads", 1)
    return None if pads is None or any(pads) else Idle("it pads by 0 on every side")


@no_op("Concat", *sorted(VARIADIC), "Split")
def drop_single_operand(node: Node) -> Idle | Refusal | None:
    """To join or combine one tensor, or to split it into one part, does nothing."""
    if node.op == "Split":
        return Idle("it splits into one part") if len(node.outputs) == 1 else None
    return Idle("it has only one input") if len(node.inputs) == 1 else None


@rule("Concat")
def drop_empty_operands(node: Node, rewriter: Rewriter) -> Outcome:
    """An input of length 0 adds nothing to a Concat."""
    axis = node.attr("axis")
    kept = [v for v in present(node.inputs) if not (v.shape and axis < len(v.shape) and v.shape[axis] == 0)]
    if not kept or len(kept) == len(node.inputs):
        return None
    if len(kept) == 1:
        rewriter.replace(node, kept[0])
        return f"Drop {node.label}: all of its inputs but one are empty."
    rewriter.edit(node, kept)
    return f"{node.label} loses {counted(len(node.inputs) - len(kept), 'empty input')}."


@no_op("MaxPool", "AveragePool")
def drop_unit_pool(node: Node) -> Idle | Refusal | None:
    """A pool with a window and a stride of 1, and no padding, does nothing."""
    window = {*node.attr("kernel_shape"), *node.attr("strides", ())}
    if window != {1} or any(node.attr("pads", ())) or any(v.is_used for v in node.outputs[1:]):
        return None
    return Idle("each window holds one element")


@no_op("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def drop_idle_reduction(node: Node) -> Idle | Refusal | None:
    """A sum, mean, product or extreme over axes of size 1 that it keeps does nothing."""
    shape, axes = node.input(0).shape, integers(node, "axes", 1)
    if axes == [] and node.attr("noop_with_empty_axes"):
        return Idle("it reduces over no axis")
    if shape and axes and node.attr("keepdims") and all(shape[axis:][:1] == (1,) for axis in axes):
        return Idle("it reduces only over axes of size 1")
    return None


@no_op("Resize", "Upsample")
def drop_idle_resize(node: Node) -> Idle | Refusal | None:
    """A Resize by a factor of 1 does nothing, unless it crops or shifts."""
    if node.attr("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    if (sizes := node.optional(3)) is not None and sizes.shape != (0,):
        idle = _keeps_shape(node) and node.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
    else:
        scales = node.optional(2) or node.optional(1)
        given = scales.numpy() if scales else node.attr("scales")
        idle = given is not None and set(given) == {1}
    return Idle("it scales every axis by 1") if idle else None


@no_op("Where")
def drop_decided_where(node: Node) -> Idle | Refusal | None:
    """A Where whose condition is the same constant everywhere always picks one side."""
    condition = node.input(0).numpy()
    if condition is None or condition.any() != condition.all():
        return None
    slot = 1 if condition.all() else 2
    chosen = node.input(slot)
    if chosen.shape is None or chosen.shape != node.output.shape:
        return None
    return Idle(f"its condition is {'true' if condition.all() else 'false'} everywhere", slot)


RULES = (
    drop_identity,
    drop_dropout,
    drop_idle_cast,
    drop_idle_reshape,
    drop_full_slice,
    drop_full_gather,
    drop_empty_pad,
    drop_single_operand,
    drop_empty_operands,
    drop_unit_pool,
    drop_idle_reduction,
    drop_idle_resize,
    drop_decided_where,
)
