"""How the window of a convolution or pool maps to TFLite's two paddings. All sizes are fixed here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.view import GraphView
from optimizer.ir.windows import Window


class Axis(NamedTuple):
    """One spatial axis. A transposed convolution is described by the convolution that it reverses."""

    size: int
    windows: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def overhang(self) -> int:
        """How much longer the windows are than the axis. Negative where they leave some of it out."""
        return (self.windows - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 - self.size

    @property
    def after(self) -> int:
        return self.overhang - self.before

    @property
    def is_valid(self) -> bool:
        return self.before == 0 and -self.stride < self.after <= 0

    @property
    def is_same(self) -> bool:
        return self.windows == -(-self.size // self.stride) and self.before == max(self.overhang, 0) // 2


def padding_of(axes: Sequence[Axis]) -> str | None:
    """None where the input must be padded first."""
    if all(axis.is_valid for axis in axes):
        return "VALID"
    return "SAME" if all(axis.is_same for axis in axes) else None


def axes_of(node: Node, view: GraphView) -> list[Axis]:
    """Empty while a size is open. One axis gets another of size 1 in front."""
    shapes = [value.static_shape for value in (*view.inputs(node)[:2], node.output) if value]
    if None in shapes:
        return []
    source, *kernel, result = (shape[2:] for shape in shapes if shape is not None)
    window = Window(node, *kernel)
    axes = []
    for i, (size, count) in enumerate(zip(source, result, strict=True)):
        size, count = (count, size) if node.op == "ConvTranspose" else (size, count)
        axis = Axis(size, count, window.kernel[i], window.strides[i], window.dilations[i], window.before[i])
        if window.is_same or node.attr("output_shape"):
            total = axis.overhang + (node.attr("output_padding") or (0,) * len(source))[i]
            if total < (0 if node.op == "ConvTranspose" else -1):
                raise Refusal("it would have to pad by less than nothing, where runtimes differ")
            total = max(total, 0)
            axis = axis._replace(before=total // 2 if window.auto_pad == "SAME_UPPER" else total - total // 2)
        if axis.before < 0:
            raise Refusal("its padding is negative")
        axes.append(axis)
    return [Axis(1, 1), *axes] if len(axes) == 1 else axes
