"""Reads and writes at computed positions, as plain Gathers and scatters, for a target that asks."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import cast, fixed_shape, formula, gathered
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.shapes.intervals import interval_of

_INT32 = TensorProto.INT32
_MOST_LISTED = 1 << 22  # positions that the model may grow by
_EXACT_IN_FLOAT = 1 << 24


def _flat_positions(node: Node, rewriter: Rewriter) -> Value:
    """Where the indices along one axis point to in the flattened data."""
    add, indices, shape = formula(rewriter), node.input(1), fixed_shape(node.input(0))
    own, axis = fixed_shape(indices), node.attr("axis") % len(shape)
    others = [1 if each == axis else size for each, size in enumerate(own)]
    if math.prod(shape) >= 2**31 or math.prod(others) > _MOST_LISTED:
        raise Refusal("it has too many elements to list their positions")
    places = cast(rewriter, indices, _INT32)
    if interval_of(indices).low < 0:
        places = add("Where", add("Less", places, 0), add("Add", places, shape[axis]), places)
    starts = rewriter.constant(np.ravel_multi_index(tuple(np.indices(others)), shape), _INT32)
    return add("Add", add("Mul", places, math.prod(shape[axis + 1 :])), starts)


def _flattened(rewriter: Rewriter, value: Value, *last: int) -> Value:
    return reshape(rewriter, value, (math.prod(fixed_shape(value)), *last))


@rule("GatherElements", on_request=True)
def gather_from_flat(node: Node, rewriter: Rewriter) -> Outcome:
    """A GatherElements is a Gather from its flattened data."""
    data = _flattened(rewriter, node.input(0))
    rewriter.replace(node, rewriter.add("Gather", data, _flat_positions(node, rewriter)))
    return "A Gather reads the same elements from the flattened data."


@rule("ScatterElements", on_request=True)
def scatter_into_flat(node: Node, rewriter: Rewriter) -> Outcome:
    """A ScatterElements is a ScatterND into its flattened data."""
    places = cast(rewriter, _flattened(rewriter, _flat_positions(node, rewriter), 1), TensorProto.INT64)
    data, updates = (_flattened(rewriter, node.input(slot)) for slot in (0, 2))
    y = rewriter.add("ScatterND", data, places, updates, reduction=node.attrs.get("reduction"))
    rewriter.replace(node, reshape(rewriter, y, fixed_shape(node.output)))
    return "A ScatterND writes the same elements of the flattened data."


@rule("GatherND", on_request=True)
def index_the_batch(node: Node, rewriter: Rewriter) -> Outcome:
    """A GatherND with batch axes is one without, whose indices begin with the place in the batch."""
    if not (count := node.attr("batch_dims")):
        return None
    x, indices = present(node.inputs)
    own = fixed_shape(indices)[:-1]
    if math.prod(own) * count > _MOST_LISTED or own[:count] != fixed_shape(x)[:count]:
        return Refusal("its batch is too large to list, or is broadcast")
    batch = rewriter.constant(np.moveaxis(np.indices(own)[:count], 0, -1), TensorProto.INT64)
    rewriter.edit(node, [x, rewriter.add("Concat", batch, indices, axis=-1)], batch_dims=None)
    return "Its indices now name the place in the batch too."


@rule("OneHot", on_request=True)
def one_hot_by_equal(node: Node, rewriter: Rewriter) -> Outcome:
    """A OneHot compares each index with every place on the new axis."""
    add, (indices, _, values) = formula(rewriter), present(node.inputs)
    shape = fixed_shape(node.output)
    axis = node.attr("axis") % len(shape)
    indices = reshape(rewriter, indices, (*shape[:axis], 1, *shape[axis + 1 :]))
    indices = indices if indices.dtype == _INT32 else cast(rewriter, indices, TensorProto.INT64)
    places = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
    is_hot = add("Equal", indices, rewriter.constant(places, indices.dtype))
    if interval_of(indices).low < 0:
        is_hot = add(
            "Or", is_hot, add("Equal", indices, rewriter.constant(places - shape[axis], indices.dtype))
        )
    off, on = (gathered(rewriter, values, 0, np.array(place)) for place in (0, 1))
    rewriter.replace(node, add("Where", is_hot, on, off))
    return "An Equal marks the place of each index."


@rule("GridSample", on_request=True)
def sample_by_gathers(node: Node, rewriter: Rewriter) -> Outcome:
    """A GridSample of an image gathers the pixels around each point, and weighs them."""
    add, (x, grid), border = formula(rewriter), present(node.inputs), node.attr("padding_mode")
    is_nearest = node.attr("mode") == "nearest"
    if x.rank != 4 or x.dtype != grid.dtype or "cubic" in node.attr("mode") or border == "reflection":
        return Refusal("it is cubic, reflects at the border, or samples no image")
    (batch, channels, *plane), points = fixed_shape(x), fixed_shape(grid)[:-1]
    # A frame of zeros stands for all that is outside, and gives the last pixel a neighbour.
    height, width = (size + 3 for size in plane)
    if batch * height * width > _EXACT_IN_FLOAT:
        return Refusal("its image is too large for float32 to count the pixels")
    x = rewriter.add(
        "Pad", add("Transpose", x, perm=(0, 2, 3, 1)), rewriter.constant([0, 1, 1, 0, 0, 2, 2, 0])
    )
    pixels = reshape(rewriter, x, (batch * height * width, channels))
    corner = rewriter.constant(np.arange(batch).reshape(-1, 1, 1, 1) * height * width + width + 1, x.dtype)
    taps = []
    parts = rewriter.add_node("Split", [grid, rewriter.constant([1, 1])], {"axis": 3}, outputs=2).outputs
    for place, size, stride in zip(parts, plane[::-1], (1, width), strict=True):
        place = add("Add", place, 1)
        if node.attr("align_corners"):
            place = add("Mul", place, (size - 1) / 2)
        else:
            place = add("Mul", add("Sub", add("Mul", place, size), 1), 0.5)
        place = add("Clip", place, *((-1, size) if border == "zeros" else (0, size - 1)))
        whole = add("Round" if is_nearest else "Floor", place)
        corner = add("Add", corner, add("Mul", whole, stride))
        if not is_nearest:
            share = add("Sub", place, whole)
            taps.append([(0, add("Sub", 1, share)), (stride, share)])
    corner, terms = reshape(rewriter, cast(rewriter, corner, _INT32), points), []
    for tap in itertools.product(*taps):
        term = add("Gather", pixels, add("Add", corner, sum(offset for offset, _ in tap)))
        terms.append(add("Mul", term, add("Mul", *(share for _, share in tap))) if tap else term)
    total = functools.reduce(functools.partial(add, "Add"), terms)
    rewriter.replace(node, add("Transpose", total, perm=(0, 3, 1, 2)))
    return "Gathers fetch the pixels around each point."


RULES = (gather_from_flat, scatter_into_flat, index_the_batch, one_hot_by_equal, sample_by_gathers)
