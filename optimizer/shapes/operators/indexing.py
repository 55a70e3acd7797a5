"""Operators that pick, join or pad along axes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from optimizer.ir.dims import Dim
from optimizer.ir.graph import Node, present
from optimizer.shapes.arguments import TO_THE_END, Sizes, Unknown, argument, axes_of, axis_in, shape_of, sizes
from optimizer.shapes.arithmetic import ceil_div, floor_div, maximum, minimum, shortened
from optimizer.shapes.bounds import at_least
from optimizer.shapes.knowledge import simpler


class SymbolicCut(NamedTuple):
    """As `operands.Cut`, with bounds that inference found. None is unknown."""

    axis: int
    start: Dim | None
    end: Dim | None
    step: Dim | None


def cuts(node: Node) -> Iterator[SymbolicCut]:
    starts, ends = argument(node, "starts", 1) or [], argument(node, "ends", 2) or []
    axes = axes_of(node, 3, len(shape_of(node))) or range(len(starts))
    steps = argument(node, "steps", 4) or [1] * len(starts)
    return map(SymbolicCut._make, zip(axes, starts, ends, steps, strict=True))


def _position(index: Dim | None, size: Dim) -> Dim | None:
    """An index of a Slice counted from the front, and clamped to lie between 0 and `size`."""
    if index is None:
        return None
    if isinstance(index, int) and abs(index) >= TO_THE_END and not isinstance(size, int):
        return size if index > 0 else 0
    if at_least(index, 0):
        return minimum(index, size)
    if at_least(-index, 1):
        return size - minimum(-index, size)
    return None


def runs_back_without_end(cut: SymbolicCut) -> bool:
    """onnxruntime reads such an end as "to the front", and the standard does not."""
    return isinstance(cut.step, int) and cut.step < 0 and cut.end in (TO_THE_END, 2**63 - 1)


def slice_length(cut: SymbolicCut, size: Dim) -> Dim | None:
    if not isinstance(cut.step, int) or cut.step == 0 or runs_back_without_end(cut):
        return None
    if cut.step > 0:
        first, last = _position(cut.start, size), _position(cut.end, size)
    else:
        first, last = _position_after(cut.end, size), _position_after(cut.start, size)
        last = None if last is None else maximum(last, minimum(size, 1))
    if first is None or last is None:
        return None
    return ceil_div(maximum(last - first, 0), abs(cut.step))


def _position_after(index: Dim | None, size: Dim) -> Dim | None:
    if index == -1:
        return size
    if index is None or not (at_least(index, 0) or at_least(-index, 2)):
        return None
    return _position(index + 1, size)


@sizes("Slice")
def sliced(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    result: list[Dim | None] = list(shape)
    try:
        for cut in cuts(node):
            result[cut.axis] = slice_length(cut, shape[cut.axis])
    except Unknown:
        return [[None] * len(shape)]
    return [result]


@sizes("Concat")
def concat(node: Node) -> list[Sizes]:
    shapes = [value.shape for value in present(node.inputs) if value.shape is not None]
    axis = axis_in(node.attr("axis"), len(shapes[0]))
    # onnxruntime overlooks the other sizes of an empty operand.
    telling = [shape for shape in shapes if shape[axis] != 0]
    if not telling and len(shapes) < len(node.inputs):
        return [[None] * len(shapes[0])]
    result = [reduce(simpler, column) for column in zip(*(telling or shapes), strict=True)]
    result[axis] = (
        shortened(sum(shape[axis] for shape in shapes)) if len(shapes) == len(node.inputs) else None
    )
    return [result]


@sizes("Split")
def split(node: Node) -> list[Sizes]:
    shape, count = shape_of(node), len(node.outputs)
    axis = axis_in(node.attr("axis"), len(shape))
    parts = argument(node, "split", 1)
    if not parts and "num_outputs" in node.attrs:
        most = ceil_div(shape[axis], count)
        parts = [most] * (count - 1) + [shape[axis] - most * (count - 1)]
    return [
        [*shape[:axis], part, *shape[axis + 1 :]] for part in parts or [floor_div(shape[axis], count)] * count
    ]


@sizes("Pad")
def pad(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    result: list[Dim | None] = list(shape)
    try:
        pads, axes = argument(node, "pads", 1) or [], axes_of(node, 3, len(shape)) or range(len(shape))
    except Unknown:
        return [[None] * len(shape)]
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        result[axis] = None if before is None or after is None else shortened(shape[axis] + before + after)
    return [result]


@sizes("Gather")
def gather(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    axis = axis_in(node.attr("axis"), len(shape))
    return [shape[:axis] + shape_of(node, 1) + shape[axis + 1 :]]


@sizes("GatherElements")
def gather_elements(node: Node) -> list[Sizes]:
    return [shape_of(node, 1)]


@sizes("GatherND")
def gather_nd(node: Node) -> list[Sizes]:
    *outer, depth = shape_of(node, 1)
    if not isinstance(depth, int):
        raise Unknown
    return [[*outer, *shape_of(node)[node.attr("batch_dims", 0) + depth :]]]
