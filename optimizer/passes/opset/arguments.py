"""Nodes whose operator the other opset has, but not with these attributes or inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from onnx import TensorProto

from optimizer.builders.decompositions.indexing import pad_without_axes, spread
from optimizer.builders.formulas import END, cast, formula, known_shape, sizes_of, sliced
from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import widths_of
from optimizer.ir.tensor import numpy_type
from optimizer.ir.traits import POOLS
from optimizer.ir.types import FLOATS
from optimizer.passes.opset.conversion import Conversion
from optimizer.shapes.arguments import content_of
from optimizer.shapes.bounds import at_least
from optimizer.shapes.operators.windows import pads_without_ceil


def _reshaped_exactly(rewriter: Rewriter, x: Value, like: Value, target: Callable[[], Value]) -> Value:
    """`x` in the shape of `like`, also where a 0 in `target` must not copy a size."""
    with suppress(Refusal):
        return reshape(rewriter, x, known_shape(like), opset=13)
    add, sizes = formula(rewriter), target()
    if like.rank:
        ones = rewriter.constant([1] * (like.rank - 1))
    else:
        rest = add_with(rewriter, "Slice", sizes, {"starts": [1], "ends": [END]}).output
        ones = cast(rewriter, add("Equal", rest, rest), TensorProto.INT64)
    # No repeats along an axis whose size is to be 0, so that the last Reshape copies a 0 there.
    column = add("Reshape", x, add("Concat", rewriter.constant([-1]), ones, axis=0))
    repeats = cast(rewriter, cast(rewriter, sizes, TensorProto.BOOL), TensorProto.INT64)
    return rewriter.add("Reshape", rewriter.add("Tile", column, repeats), sizes)


@rule("Softmax", "LogSoftmax", "Hardmax")
def isolate_softmax_axis(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 13 a Softmax spans its axis and all that follow. Over the last axis, both agree."""
    x, axis = node.input(0), node.attr("axis")
    if (conversion.source < 13) == (conversion.goal < 13) or axis in (-1, (x.rank or 0) - 1):
        return None
    if conversion.source < 13:
        rows = rewriter.add("Flatten", x, axis=axis % x.rank if x.rank else axis)
        y = rewriter.clone(node, [rows], axis=1).output
        rewriter.replace(node, _reshaped_exactly(rewriter, y, x, lambda: rewriter.add("Shape", x)))
        return f"{node.label} spans axis {axis} and all that follow, so it runs on them flattened into one."
    perm = list(range(len(known_shape(x))))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    moved = rewriter.clone(node, [rewriter.add("Transpose", x, perm=perm)], axis=-1)
    rewriter.replace(node, rewriter.add("Transpose", moved.output, perm=perm))
    return (
        f"In opset {conversion.goal}, {node.label} would also span the axes after {axis}, so that goes last."
    )


@rule("Shape")
def slice_whole_shape(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 15 a Shape gives all sizes, so a Slice picks those that were asked for."""
    if not node.attr("start") and "end" not in node.attrs:
        return None
    whole = rewriter.clone(node, start=None, end=None).output
    rewriter.replace(node, sliced(rewriter, whole, 0, node.attr("start"), node.attr("end", END)))
    return f"{node.label} gives all sizes, and a Slice picks from them."


@rule("Reshape")
def drop_allowzero(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 14 a 0 in a Reshape target copies a size. That only matters for an empty tensor."""
    if not node.attr("allowzero"):
        return None
    x, target = node.input(0), node.input(1)
    if 0 in (shape := target.ints() or ()):
        if not x.dtype:
            return Refusal("the type of its input is unknown")
        rewriter.replace(node, rewriter.constant(np.zeros(shape, numpy_type(x.dtype))))
        return f"{node.label} always gives an empty tensor, which is a constant."
    sizes, before = content_of(target), x.shape or ()
    has_elements = x.shape is not None and all(at_least(size, 1) for size in before)
    if has_elements or (
        sizes is not None
        and all(
            size is not None and (size == -1 or at_least(size, 1) or before[axis : axis + 1] == (size,))
            for axis, size in enumerate(sizes.flat)
        )
    ):
        rewriter.edit(node, allowzero=None)
        return f"{node.label} needs no allowzero."
    rewriter.replace(node, _reshaped_exactly(rewriter, x, node.output, lambda: target))
    return f"{node.label} is written so that an empty tensor gets its shape without allowzero."


@rule(*sorted(POOLS))
def pad_pool_explicitly(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Opsets differ on the windows of a pool that rounds up or pads by itself, and agree on listed pads."""
    is_implicit = node.attr("ceil_mode") or node.attr("auto_pad").startswith("SAME")
    if not is_implicit or (pads := pads_without_ceil(node)) is None:
        return None
    rewriter.edit(node, ceil_mode=None, auto_pad=None, pads=pads)
    return f"With the pads {pads}, {node.label} has the same windows in every opset."


@rule("Split")
def spell_out_split(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Older opsets cannot leave the last part of a Split smaller, or take its sizes at run time."""
    add, x, axis, count = formula(rewriter), node.input(0), node.attr("axis"), len(node.outputs)
    if (sizes := node.optional(1)) is not None and not sizes.const:
        ends = add("CumSum", sizes, 0)
        bounds = [sliced(rewriter, ends, 0, part, part + 1) for part in range(count)]
    elif "num_outputs" in node.attrs:
        size = sizes_of(rewriter, x, [axis])
        if known := size.ints():
            most = math.ceil(known[0] / count)
            parts = [min(most, max(0, known[0] - part * most)) for part in range(count)]
            rewriter.edit(node, [x, rewriter.constant(parts)], num_outputs=None)
            return f"{node.label} lists the sizes of its parts, {parts}."
        step = add("Div", add("Add", size, count - 1), count)
        bounds = [add("Mul", step, part + 1) for part in range(count)]
    else:
        return None
    starts: list[Value | int] = [0, *bounds]
    rewriter.replace(node, *(sliced(rewriter, x, axis, *cut) for cut in zip(starts, bounds, strict=False)))
    return f"The sizes of the parts of {node.label} are known only at run time, so each is a Slice."


@rule("Pad")
def pad_all_axes(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 18 a Pad lists its widths for every axis."""
    if node.optional(3) is None or conversion.goal >= 18:
        return None
    pad_without_axes(node, rewriter)
    return f"{node.label} lists its widths for all {node.input(0).rank} axes."


@rule("Pad")
def spell_out_wrap(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 19 a Pad cannot wrap around, so each axis is gathered modulo its size."""
    if node.attr("mode") != "wrap" or conversion.goal >= 19:
        return None
    add, y = formula(rewriter), node.input(0)
    widths = widths_of(node, y.rank)
    if not widths or min(widths) < 0:
        return Refusal("its widths are negative, or known only at run time")
    rank = len(widths) // 2
    for axis in range(rank):
        if widths[axis] or widths[axis + rank]:
            size = sizes_of(rewriter, node.input(0), axis)
            places = add("Range", -widths[axis], add("Add", size, widths[axis + rank]), 1)
            y = rewriter.add("Gather", y, add("Mod", places, size), axis=axis)
    rewriter.replace(node, y)
    return f"{node.label} wraps around, which a Gather does for each axis."


@rule("Resize")
def resize_all_axes(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 18 a Resize lists its scales or sizes for every axis."""
    if "axes" not in node.attrs or conversion.goal >= 18:
        return None
    if node.attr("keep_aspect_ratio_policy") != "stretch":
        return Refusal("it keeps the aspect ratio")
    x = node.input(0)
    rank = len(known_shape(x))
    axes = [axis % rank for axis in node.attr("axes")]
    roi, scales, sizes = (v if v and v.shape != (0,) else None for v in map(node.optional, (1, 2, 3)))
    if roi and node.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        whole = rewriter.constant([0] * rank + [1] * rank, roi.dtype)
        roi = spread(rewriter, roi, axes + [axis + rank for axis in axes], whole)
    else:
        roi = None
    if sizes:
        scales, sizes = None, spread(rewriter, sizes, axes, sizes_of(rewriter, x, list(range(rank))))
    elif scales:
        scales = spread(rewriter, scales, axes, rewriter.constant(np.ones(rank, np.float32)))
    rewriter.edit(node, [x, roi, scales, sizes], axes=None)
    return f"{node.label} lists its {'sizes' if sizes else 'scales'} for all {rank} axes."


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def drop_empty_reduction(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """With noop_with_empty_axes, a reduction over no axes does nothing. Older opsets would reduce all."""
    axes = node.optional(1)
    if not node.attr("noop_with_empty_axes") or (axes is not None and axes.shape != (0,)):
        return None
    rewriter.replace(node, node.input(0))
    return f"{node.label} reduces no axis."


@rule("Dropout")
def drop_unread_mask(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """The mask of a Dropout differs between opsets, and is left out if nothing reads it."""
    if len(node.outputs) < 2 or node.outputs[1].is_used:
        return None
    rewriter.replace(node, rewriter.add_node(node.op, node.inputs, node.attrs, succeeds=node).output)
    return f"Nothing reads the mask of {node.label}."


@rule("Pow")
def cast_exponent(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 12 the exponent of a Pow has the type of its base."""
    base, exponent = node.input(0), node.input(1)
    if base.dtype not in FLOATS or exponent.dtype in (0, base.dtype):
        return None
    if exponent.dtype == TensorProto.DOUBLE and not exponent.const:
        return None  # the base is widened instead
    narrow = cast(rewriter, exponent, base.dtype)
    if narrow.const and exponent.const:
        is_exact = np.array_equal(narrow.const.numpy(), exponent.const.numpy())
    else:
        is_exact = base.dtype != TensorProto.FLOAT16
    if not is_exact:
        return Refusal("its exponent would lose digits")
    rewriter.edit(node, [base, narrow])
    return f"The exponent of {node.label} gets the type of its base."


RULES = [
    isolate_softmax_axis,
    slice_whole_shape,
    drop_allowzero,
    spell_out_split,
    pad_pool_explicitly,
    spell_out_wrap,
    pad_all_axes,
    resize_all_axes,
    drop_empty_reduction,
    drop_unread_mask,
    cast_exponent,
]
