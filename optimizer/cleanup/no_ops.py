"""Operators that hand their input on unchanged."""

from __future__ import annotations

from optimizer.cleanup.operands import TO_THE_END, cuts_of, integers, is_random
from optimizer.cleanup.phrases import counted, type_name
from optimizer.errors import Refusal
from optimizer.graph import Node, Value, present
from optimizer.rewriter import Rewriter
from optimizer.rule import Outcome, rule
from optimizer.shapes.dims import format_shape


def _drop(node: Node, rewriter: Rewriter, why: str, source: Value | None = None) -> str:
    rewriter.replace(node.output, source or node.input(0))
    return f"Drop {node.label}: {why}."


def _keeps_shape(node: Node) -> bool:
    return node.output.shape is not None and node.output.shape == node.input(0).shape


@rule("Identity")
def drop_identity(node: Node, rewriter: Rewriter) -> Outcome:
    """An Identity does nothing. One stays where an output needs a name of its own."""
    return _drop(node, rewriter, "an Identity only renames its input")


@rule("Dropout")
def drop_dropout(node: Node, rewriter: Rewriter) -> Outcome:
    """Outside training, a Dropout hands its input on."""
    if is_random(node):
        return Refusal("its training_mode may be true")
    if any(mask.is_used for mask in node.outputs[1:]):
        return Refusal("its mask is read")
    return _drop(node, rewriter, "a Dropout does nothing outside training")


@rule("Cast", "CastLike")
def drop_idle_cast(node: Node, rewriter: Rewriter) -> Outcome:
    """A Cast to the type that its input has already does nothing."""
    dtype = node.input(0).dtype
    target = node.attr("to") if node.op == "Cast" else node.input(1).dtype
    if not dtype or dtype != target or type_name(dtype).startswith("float8"):  # float8 saturates infinity
        return None
    return _drop(node, rewriter, f"its input is {type_name(dtype)} already")


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile")
def drop_idle_reshape(node: Node, rewriter: Rewriter) -> Outcome:
    """A Reshape, Expand, Tile or the like to the shape that its input has already does nothing."""
    if _keeps_shape(node):
        return _drop(node, rewriter, f"its input has the shape {format_shape(node.output.shape)} already")
    if node.op == "Tile" and set(node.input(1).ints() or ()) == {1}:
        return _drop(node, rewriter, "it repeats every axis once")
    return None


@rule("Slice")
def drop_full_slice(node: Node, rewriter: Rewriter) -> Outcome:
    """A Slice that takes every element in order does nothing."""
    steps = integers(node, "steps", 4)
    if steps is None or any(step != 1 for step in steps):
        return None
    cuts = cuts_of(node)
    unbounded = cuts is not None and all(cut.start == 0 and cut.end >= TO_THE_END for cut in cuts.values())
    return _drop(node, rewriter, "it takes every element") if unbounded or _keeps_shape(node) else None


@rule("Gather")
def drop_full_gather(node: Node, rewriter: Rewriter) -> Outcome:
    """A Gather of every position of an axis, in order, does nothing."""
    indices = node.input(1)
    if not indices.const or indices.rank != 1 or not _keeps_shape(node):
        return None
    if indices.ints() != list(range(indices.const.size)):
        return None
    return _drop(node, rewriter, f"it takes every position of axis {node.attr('axis')} in order")


@rule("Pad")
def drop_empty_pad(node: Node, rewriter: Rewriter) -> Outcome:
    """A Pad by 0 on every side does nothing."""
    pads = integers(node, "pads", 1)
    return None if pads is None or any(pads) else _drop(node, rewriter, "it pads by 0 on every side")


@rule("Concat", "Sum", "Mean", "Max", "Min", "Split")
def drop_single_operand(node: Node, rewriter: Rewriter) -> Outcome:
    """To join or combine one tensor, or to split it into one part, does nothing."""
    if node.op == "Split":
        return _drop(node, rewriter, "it splits into one part") if len(node.outputs) == 1 else None
    return _drop(node, rewriter, "it has only one input") if len(node.inputs) == 1 else None


@rule("Concat")
def drop_empty_operands(node: Node, rewriter: Rewriter) -> Outcome:
    """An input of length 0 adds nothing to a Concat."""
    axis = node.attr("axis")
    kept = [v for v in present(node.inputs) if not (v.shape and axis < len(v.shape) and v.shape[axis] == 0)]
    if not kept or len(kept) == len(node.inputs):
        return None
    if len(kept) == 1:
        return _drop(node, rewriter, "all of its inputs but one are empty", kept[0])
    rewriter.edit(node, kept)
    return f"{node.label} loses {counted(len(node.inputs) - len(kept), 'empty input')}."


@rule("MaxPool", "AveragePool")
def drop_unit_pool(node: Node, rewriter: Rewriter) -> Outcome:
    """A pool with a window and a stride of 1, and no padding, does nothing."""
    window = {*node.attr("kernel_shape"), *node.attr("strides", ())}
    if window != {1} or any(node.attr("pads", ())) or any(v.is_used for v in node.outputs[1:]):
        return None
    return _drop(node, rewriter, "each window holds one element")


@rule("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def drop_idle_reduction(node: Node, rewriter: Rewriter) -> Outcome:
    """A sum, mean, product or extreme over axes of size 1 that it keeps does nothing."""
    shape, axes = node.input(0).shape, integers(node, "axes", 1)
    if axes == [] and node.attr("noop_with_empty_axes"):
        return _drop(node, rewriter, "it reduces over no axis")
    if shape and axes and node.attr("keepdims") and all(shape[axis] == 1 for axis in axes):
        return _drop(node, rewriter, "it reduces only over axes of size 1")
    return None


@rule("Resize", "Upsample")
def drop_idle_resize(node: Node, rewriter: Rewriter) -> Outcome:
    """A Resize by a factor of 1 does nothing, unless it crops or shifts."""
    if node.attr("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    if node.optional(3) is not None:
        idle = _keeps_shape(node) and node.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
    else:
        given = present(node.inputs)[-1].numpy() if len(node.inputs) > 1 else node.attr("scales")
        idle = given is not None and set(given) == {1}
    return _drop(node, rewriter, "it scales every axis by 1") if idle else None


@rule("Where")
def drop_decided_where(node: Node, rewriter: Rewriter) -> Outcome:
    """A Where whose condition is the same constant everywhere always picks one side."""
    condition = node.input(0).numpy()
    if condition is None or condition.any() != condition.all():
        return None
    chosen = node.input(1 if condition.all() else 2)
    if chosen.shape is None or chosen.shape != node.output.shape:
        return None
    return _drop(
        node, rewriter, f"its condition is {'true' if condition.all() else 'false'} everywhere", chosen
    )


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
