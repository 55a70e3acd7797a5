"""Operands that are attributes in one opset and inputs in another, read alike in both."""

from __future__ import annotations

from typing import NamedTuple

from optimizer.ir.graph import Node, Value
from optimizer.ir.traits import RANDOM_OPS
from optimizer.ir.types import NUMPY_TYPES
from optimizer.ir.view import LIVE_VIEW, GraphView


class Cut(NamedTuple):
    """What a Slice does to one axis."""

    start: int
    end: int
    step: int


def integers(node: Node, name: str, slot: int, view: GraphView = LIVE_VIEW) -> list[int] | None:
    """Empty where the operand is omitted, None where it is only known at run time."""
    if name in node.attrs:
        return list(node.attrs[name])
    value = view.input(node, slot)
    return [] if value is None else view.ints(value)


def number(value: Value | None) -> float | None:
    """The element of a constant that has only one."""
    if value is None or not value.const or value.const.size != 1 or value.dtype not in NUMPY_TYPES:
        return None
    return float(value.const.numpy().item())


def scalar(value: Value, beside: Value) -> float | None:
    """As `number`, where broadcasting it against `beside` adds no axis."""
    return number(value) if (value.rank or 0) <= (beside.rank or 0) else None


def widths_of(pad: Node, rank: int | None, view: GraphView = LIVE_VIEW) -> list[int] | None:
    """What a Pad adds: all beginnings, then all ends, for every axis."""
    pads, axes = integers(pad, "pads", 1, view), integers(pad, "axes", 3, view)
    if not pads or axes is None:
        return None
    if not axes:
        return pads
    if rank is None:
        return None
    widths = [0] * (2 * rank)
    for i, axis in enumerate(axes):
        widths[axis % rank], widths[axis % rank + rank] = pads[i], pads[i + len(axes)]
    return widths


def cuts_of(node: Node, view: GraphView = LIVE_VIEW) -> dict[int, Cut] | None:
    """A Slice by axis, counted from 0. None unless all of its bounds are constant."""
    starts, ends = integers(node, "starts", 1, view), integers(node, "ends", 2, view)
    axes, steps = integers(node, "axes", 3, view), integers(node, "steps", 4, view)
    if starts is None or ends is None or axes is None or steps is None:
        return None
    rank = view.operand(node, 0).rank
    if rank is None and any(axis < 0 for axis in axes):
        return None
    axes = [axis + (rank or 0) if axis < 0 else axis for axis in axes or range(len(starts))]
    steps = steps or [1] * len(starts)
    if rank is not None and not all(0 <= axis < rank for axis in axes):
        return None
    if not len(set(axes)) == len(starts) == len(ends) == len(steps):
        return None
    return dict(zip(axes, map(Cut, starts, ends, steps), strict=True))


def is_random(node: Node, view: GraphView = LIVE_VIEW) -> bool:
    """Whether two runs on the same inputs may differ."""
    if node.op == "Dropout" and (training := view.input(node, 2)) is not None:
        return training.ints() != [0]
    return node.op in RANDOM_OPS


def is_pure(node: Node) -> bool:
    """Whether the outputs are known to follow from the inputs alone."""
    return node.is_standard and bool(node.outputs) and not is_random(node) and not node.bodies
