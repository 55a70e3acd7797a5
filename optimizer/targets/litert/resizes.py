"""Which of TFLite's ways to resize an image reads the same positions as a Resize."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.tensor import Array
from optimizer.ir.view import GraphView


class Sampling(NamedTuple):
    align_corners: int
    half_pixel_centers: int
    coordinates: str  # the same in ONNX's words
    rounding: str


_SAMPLINGS = (
    Sampling(0, 0, "asymmetric", "floor"),
    Sampling(0, 1, "half_pixel", "round_prefer_ceil"),
    Sampling(1, 0, "align_corners", "round_prefer_ceil"),
)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


def resized_axes(node: Node, view: GraphView) -> dict[int, tuple[int, int, float]]:
    """The size before, the size after and the scale of each axis that changes. Empty while a size is open."""
    source, result = view.operand(node, 0).static_shape, node.output.static_shape
    if not source or not result or 0 in (*source, *result):
        return {}
    scales = [new / old for old, new in zip(source, result, strict=True)]
    sizes = view.input(node, 3)
    if sizes is None or sizes.shape == (0,):
        if (given := view.operand(node, 2).numpy()) is None:
            raise Refusal("its scales are not constant")
        for axis, scale in zip(node.attr("axes") or range(len(source)), given.tolist(), strict=True):
            scales[axis] = scale
    elif node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Refusal("it keeps the aspect ratio")
    return {axis: each for axis, each in enumerate(zip(source, result, scales, strict=True)) if each[2] != 1}


def sampling_of(node: Node, view: GraphView) -> Sampling:
    if view.opset < 11:
        raise Refusal("before opset 11 it does not say where it samples")
    axes, mode = resized_axes(node, view), node.attr("mode")
    if mode not in ("nearest", "linear") or node.attr("antialias") or node.attr("exclude_outside"):
        raise Refusal("TFLite resizes only by the nearest element or linearly, without a filter")
    if node.output.rank not in (3, 4, None) or len(axes) > (node.output.rank or 4) - 2:
        raise Refusal("TFLite resizes only two axes of an image")
    if any(old == new for old, new, _ in axes.values()):
        raise Refusal("it scales an axis whose size stays, where runtimes differ")
    _positions(node.attr("coordinate_transformation_mode"), 1, 1, 1, np.float64)
    for sampling in _SAMPLINGS:
        if all(_agrees(node, sampling, *each) for each in axes.values()):
            return sampling
    raise Refusal("it samples at other positions than TFLite can")


def _agrees(node: Node, sampling: Sampling, old: int, new: int, scale: float) -> bool:
    """In both precisions, since a position on the border of two elements falls as it happens to round."""
    found = []
    for kind in (np.float32, np.float64):
        theirs = _positions(node.attr("coordinate_transformation_mode"), old, new, scale, kind)
        ours = _positions(sampling.coordinates, old, new, new / old, kind)
        if node.attr("mode") == "nearest":
            # The kernel multiplies where ONNX divides.
            step = (
                kind(old - 1) / kind(new - 1) if sampling.align_corners and new > 1 else kind(old) / kind(new)
            )
            read = (np.arange(new, dtype=kind) + kind(sampling.half_pixel_centers / 2)) * step
            found.append(_ROUNDINGS["round_prefer_ceil" if sampling.align_corners else "floor"](read))
            theirs, ours = _ROUNDINGS[node.attr("nearest_mode")](theirs), _ROUNDINGS[sampling.rounding](ours)
        found += [theirs, ours]
    first, *others = (np.clip(each, 0, old - 1) for each in found)
    return all(np.allclose(first, each, rtol=5e-7, atol=1e-6) for each in others)


def _positions(coordinates: str, old: int, new: int, scale: float, kind: Any) -> Array:
    """In the input, as ONNX defines them."""
    places, factor, half = np.arange(new, dtype=kind), kind(scale), kind(0.5)
    if coordinates == "asymmetric":
        return places / factor
    if coordinates in ("align_corners", "pytorch_half_pixel") and new == 1:
        return places
    if coordinates == "align_corners":
        return places * kind(old - 1) / kind(new - 1)
    if coordinates in ("half_pixel", "pytorch_half_pixel"):
        return (places + half) / factor - half
    if coordinates == "tf_half_pixel_for_nn":
        return (places + half) / factor
    raise Refusal(f"TFLite has no coordinates like {coordinates}")
