"""Operators for which a constant operand can replace computed sizes, such as a Reshape with 0 and -1."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from optimizer.builders.materialize.reshaping import copies_nothing_wrong, short_target
from optimizer.ir.dims import Dim, Shape, exact_quotient
from optimizer.ir.graph import Node
from optimizer.ir.tensor import Array
from optimizer.shapes.arguments import INTEGER_RANGES, Unknown, shape_of
from optimizer.shapes.bounds import at_least
from optimizer.shapes.operators.indexing import cuts


class Equivalent(NamedTuple):
    """Other elements for an operand, with which its node gives the same result."""

    sizes: Shape
    attrs: dict[str, Any]


def _reshape(node: Node, slot: int, sizes: Shape) -> Equivalent | None:
    shape, source = node.output.shape, node.input(0).shape
    if slot != 1 or shape is None or 0 in shape:
        return None
    # With allowzero, onnxruntime lets a -1 pass on an empty tensor, which it otherwise does not.
    wildcard = sizes.index(-1) if -1 in sizes and not node.attr("allowzero") else None
    target = short_target(source, shape, wildcard)
    if not copies_nothing_wrong(source, target):
        return None
    return Equivalent(target, {"allowzero": None})


def _expand(node: Node, slot: int, sizes: Shape) -> Equivalent | None:
    if slot != 1:
        return None
    own = ((1,) * len(sizes) + shape_of(node))[-len(sizes) :]
    return Equivalent(tuple(1 if a == b else a for a, b in zip(sizes, own, strict=True)), {})


def _slice(node: Node, slot: int, sizes: Shape) -> Equivalent | None:
    if slot not in (1, 2):
        return None
    endless = INTEGER_RANGES[node.input(slot).dtype][-1]

    def from_the_end(index: Dim, size: Dim, step: Dim | None) -> Dim:
        if isinstance(index, int) or not isinstance(step, int) or step < 0 or not at_least(index, 0):
            return index
        if at_least(index - size, 0):
            return endless
        return index - size if isinstance(index - size, int) else index

    pairs = zip(sizes, cuts(node), strict=True)
    return Equivalent(
        tuple(from_the_end(index, shape_of(node)[cut.axis], cut.step) for index, cut in pairs), {}
    )


_EQUIVALENTS: dict[str, Callable[[Node, int, Shape], Equivalent | None]] = {
    "Expand": _expand,
    "Reshape": _reshape,
    "Slice": _slice,
}


def simpler_operand(node: Node, slot: int, sizes: Shape) -> Equivalent | None:
    """The operand with as many fixed numbers as the operator allows."""
    with suppress(Unknown, ValueError):
        return _EQUIVALENTS[node.op](node, slot, sizes) if node.op in _EQUIVALENTS else None
    return None


def whole_scales(node: Node, slot: int, sizes: Shape) -> Array | None:
    """The scales of a Resize whose `sizes` are whole multiples of those of its input."""
    shape = node.input(0).shape
    if node.op != "Resize" or slot != 3 or shape is None or len(shape) != len(sizes) or "axes" in node.attrs:
        return None
    if node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    if node.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    scales = [exact_quotient(wanted, own) for wanted, own in zip(sizes, shape, strict=True)]
    is_whole = all(isinstance(scale, int) and 1 <= scale <= 256 for scale in scales)
    return np.array(scales, np.float32) if is_whole else None
