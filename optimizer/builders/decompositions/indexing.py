"""Operators that address some axes or places of a tensor, in ones that address all."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import formula, known_shape, sizes_of
from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import integers
from optimizer.ir.types import NUMPY_TYPES

_LARGEST_MASK = 1 << 22  # elements


def spread(rewriter: Rewriter, listed: Value, axes: list[int], rest: Value) -> Value:
    """`rest`, which has entries for every axis, with those of `axes` taken from `listed`."""
    add, (total,) = formula(rewriter), known_shape(rest)
    assert isinstance(total, int)
    places = [axes.index(axis) if axis in axes else len(axes) + axis for axis in range(total)]
    return add("Gather", add("Concat", listed, rest, axis=0), rewriter.constant(places))


def pad_without_axes(node: Node, rewriter: Rewriter) -> Node:
    """Edits a Pad to list its widths for every axis. They stay constant if they were."""
    if (axes := integers(node, "axes", 3)) is None:
        raise Refusal("its axes are known only at run time")
    rank = len(known_shape(node.input(0)))
    places = [axis % rank + side for side in (0, rank) for axis in axes]
    pads = spread(rewriter, node.input(1), places, rewriter.constant([0] * 2 * rank))
    return rewriter.edit(node, [node.input(0), pads, node.optional(2)])


def trilu(node: Node, rewriter: Rewriter, store_mask: bool) -> Value:
    """A Where on a mask, which is stored as a constant or else computed from row and column numbers."""
    add, x, offset = formula(rewriter), node.input(0), node.optional(1) or rewriter.constant(0)
    if store_mask:
        (height, width), given = known_shape(x)[-2:], offset.ints()
        if not (given and isinstance(height, int) and isinstance(width, int) and x.dtype in NUMPY_TYPES):
            raise Refusal("its diagonal or its sizes are open")
        if height * width > _LARGEST_MASK:
            raise Refusal("its mask would be too large")
        above, k = np.arange(width) - np.arange(height)[:, None], given[0]
        return add("Where", rewriter.constant(above >= k if node.attr("upper") else above <= k), x, 0)
    rows, columns = (add("Range", 0, sizes_of(rewriter, x, axis), 1) for axis in (-2, -1))
    diagonals = add("Sub", columns, add_with_axes(rewriter, "Unsqueeze", rows, [1]))
    offset = add("Reshape", offset, rewriter.constant([1])) if node.optional(1) else offset
    outside = add("Less" if node.attr("upper") else "Greater", diagonals, offset)
    is_mask = x.dtype == TensorProto.BOOL  # for which onnxruntime has no Where
    return add("And", x, add("Not", outside)) if is_mask else add("Where", outside, 0, x)
