"""The window of a convolution or pool, with the defaults of its attributes filled in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from optimizer.ir.calls import Call
from optimizer.ir.graph import Node


class WindowAxis(NamedTuple):
    size: int | None  # of the input, where it is fixed
    before: int
    after: int
    span: int
    stride: int


class Window:
    """`kernel` is for a convolution that leaves `kernel_shape` out. Under `auto_pad` all pads are 0."""

    def __init__(self, node: Node | Call, kernel: Sequence[Any] = ()) -> None:
        self.kernel = node.attr("kernel_shape") or kernel
        count = len(self.kernel)
        self.strides = node.attr("strides") or (1,) * count
        self.dilations = node.attr("dilations") or (1,) * count
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]
        self.auto_pad = node.attr("auto_pad") or "NOTSET"
        self.is_same = self.auto_pad.startswith("SAME")
        self.pads = (self.auto_pad == "NOTSET" and node.attr("pads")) or (0,) * 2 * count
        self.before, self.after = self.pads[:count], self.pads[count:]
        self._node = node

    @property
    def input_shape(self) -> Sequence[Any]:
        """In the live graph. All else comes from attributes, and so holds in a snapshot too."""
        data = self._node.optional(0)
        return (data and data.shape) or [None] * (len(self.kernel) + 2)

    def axes(self) -> list[WindowAxis]:
        sizes = (size if isinstance(size, int) else None for size in self.input_shape[2:])
        return list(map(WindowAxis, sizes, self.before, self.after, self.spans, self.strides))

    def padding(self, axis: int, count: int) -> tuple[int, int]:
        """On a spatial axis of fixed size: the padding in front, and what `count` windows need behind."""
        needed = (count - 1) * self.strides[axis] + self.spans[axis] - self.input_shape[2 + axis]
        before = (needed + (self.auto_pad == "SAME_LOWER")) // 2 if self.is_same else self.before[axis]
        return before, needed - before
