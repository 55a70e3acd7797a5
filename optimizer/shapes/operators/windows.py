"""Operators that slide a window over the spatial axes, or resample them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optimizer.ir.dims import Dim
from optimizer.ir.graph import Node
from optimizer.ir.traits import FILTER_SLOT, POOLS
from optimizer.ir.windows import Window
from optimizer.shapes.arguments import Sizes, Unknown, axis_in, elements, shape_of, sizes
from optimizer.shapes.arithmetic import ceil_div, floor_div, minimum, trunc_div
from optimizer.shapes.ratios import Ratio, combine, from_float


class _Window(Window):
    """Counts the positions that the window takes on symbolic sizes."""

    def __init__(self, node: Node, kernel: Sequence[Dim] = ()) -> None:
        super().__init__(node, kernel)
        if len(self.input_shape) != len(self.kernel) + 2:
            raise Unknown

    def positions(self, ceil: bool = False, must_fit: bool = True) -> list[Dim | None]:
        return [
            None if size is None else self._count(i, size, ceil, must_fit)
            for i, size in enumerate(self.input_shape[2:])
        ]

    def _count(self, i: int, size: Dim, ceil: bool, must_fit: bool) -> Dim | None:
        stride = self.strides[i]
        if self.is_same:
            return ceil_div(size, stride)
        room = size + self.before[i] + self.after[i] - self.spans[i]
        if isinstance(room, int) and room < 0:
            return None  # runtimes disagree on a window that does not fit
        if not ceil:
            # onnxruntime runs a pool that overhangs its input, and then rounds toward zero.
            return (floor_div if must_fit else trunc_div)(room, stride) + 1
        # No window may start in the padding at the end.
        return minimum(ceil_div(room, stride) + 1, ceil_div(size + self.before[i], stride))


@sizes("Conv ConvInteger QLinearConv")
def convolution(node: Node) -> list[Sizes]:
    filters = shape_of(node, FILTER_SLOT[node.op])
    window = _Window(node, filters[2:])
    return [[window.input_shape[0], filters[0], *window.positions()]]


def overhangs(node: Node) -> bool:
    """Whether the window of a Conv is larger than its padded input."""
    window = _Window(node, node.attr("kernel_shape") or shape_of(node, 1)[2:])
    return None in window.positions() and None not in window.input_shape


@sizes(*POOLS)
def pool(node: Node) -> list[Sizes]:
    window = _Window(node)
    ceil = bool(node.attr("ceil_mode"))
    spatial = window.positions(ceil, must_fit=False)
    if window.is_same and max(window.dilations) > 1:
        spatial = [None] * len(spatial)  # onnxruntime departs from the standard here
    return [[*window.input_shape[:2], *spatial]] * 2


def may_drop_window(node: Node) -> list[bool]:
    """For each spatial axis of a pool, whether to round up can give a window that starts in the padding."""
    window = _Window(node)
    axes = zip(window.after, window.strides, window.spans, strict=True)
    return [bool(node.attr("ceil_mode")) and after + stride > span for after, stride, span in axes]


def pads_without_ceil(node: Node) -> list[int] | None:
    """Pads with which a pool that rounds down has the same windows as this one in onnxruntime."""
    window = _Window(node)
    before, after = list(window.before), list(window.after)
    for i, (size, count) in enumerate(zip(window.input_shape[2:], pool(node)[0][2:], strict=True)):
        if not isinstance(size, int) or not isinstance(count, int):
            return None
        front, back = window.padding(i, count)
        if not window.is_same and back > after[i] and node.attr("count_include_pad"):
            return None  # what hangs over the padding is not counted
        if window.is_same and front + back < -1:
            return None  # onnxruntime then starts inside the input
        before[i], after[i] = max(front, 0), max(after[i], back)
        if max(before[i], after[i]) >= window.kernel[i]:
            return None
    return before + after


@sizes("ConvTranspose")
def transposed_convolution(node: Node) -> list[Sizes]:
    filters = shape_of(node, 1)
    window = _Window(node, filters[2:])
    extra = node.attr("output_padding") or [0] * len(window.spans)

    def grown(i: int, size: Dim | None) -> Dim | None:
        if size is None:
            return None
        whole = (size - 1) * window.strides[i] + window.spans[i] + extra[i]
        if window.is_same:
            plain = size * window.strides[i]
            if isinstance(size, int):
                return minimum(plain, whole)
            return plain if not extra[i] and minimum(plain, whole) == plain else None
        return whole - window.before[i] - window.after[i]

    spatial = node.attr("output_shape") or [grown(i, size) for i, size in enumerate(window.input_shape[2:])]
    return [[window.input_shape[0], filters[1] * node.attr("group"), *spatial[-len(window.spans) :]]]


@sizes("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    return [shape[:2] + (1,) * (len(shape) - 2)]


@sizes("GridSample")
def grid_sample(node: Node) -> list[Sizes]:
    return [shape_of(node)[:2] + shape_of(node, 1)[1:-1]]


@sizes("Resize Upsample")
def resize(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    axes = [axis_in(axis, len(shape)) for axis in node.attr("axes") or range(len(shape))]
    try:
        resized = dict(zip(axes, _resized(node, [shape[axis] for axis in axes]), strict=True))
    except Unknown:
        resized = dict.fromkeys(axes)
    return [[resized.get(axis, dim) for axis, dim in enumerate(shape)]]


def scales_of(node: Node) -> list[tuple[Dim, float]]:
    """Each size that a Resize scales by a constant, with that scale."""
    shape, given = shape_of(node), node.optional(1 if len(node.inputs) == 2 else 2)
    scales = node.attrs.get("scales") or (given.const.numpy().tolist() if given and given.const else [])
    axes = node.attr("axes") or range(len(shape))
    return [(shape[axis], scale) for axis, scale in zip(axes, scales, strict=False)]


def _resized(node: Node, source: Sequence[Dim]) -> Sizes:
    if node.optional(3) is not None and (wanted := elements(node.input(3))):
        if node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise Unknown
        return wanted
    if node.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unknown
    if "scales" in node.attrs:
        scales = [from_float(scale) for scale in node.attrs["scales"]]
    else:
        scales = elements(node.input(1 if len(node.inputs) == 2 else 2))
    return [_scaled(size, scale) for size, scale in zip(source, scales, strict=True)]


def _scaled(size: Dim, scale: Ratio | None) -> Dim | None:
    if scale is None or scale.is_rounded:
        return None
    if (exact := combine("Mul", Ratio(size), scale)) is not None:
        return floor_div(exact.above, exact.below)
    if isinstance(size, int) and isinstance(scale.above, int):
        factor = scale.above / scale.below
        single = math.floor(np.float32(size) * np.float32(factor))
        return single if single == math.floor(size * factor) else None
    return size if scale == Ratio(1) else None
