"""Lowers the operators that TFLite runs channels-last, between Transposes that a later pass places."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from optimizer.builders.formulas import sliced
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, inverse, is_identity
from optimizer.passes.litert.emitting import emit, fixed, objection, replace
from optimizer.passes.transposes.weights import is_weight, permuted_weight
from optimizer.shapes.intervals import interval_of
from optimizer.targets.litert.resizes import resized_axes, sampling_of
from optimizer.targets.litert.windows import Axis, axes_of, padding_of


class _Lowering:
    """Each method takes the input channels-last, at rank 4 or more, and gives the result likewise."""

    def __init__(self, node: Node, rewriter: Rewriter) -> None:
        self.node, self.rewriter = node, rewriter
        self.words = ""

    def emit(self, name: str, *operands: Any, **options: Any) -> Value:
        self.words = name + self.words
        return emit(self.rewriter, name, *operands, succeeds=self.node, **options)

    def conv(self, x: Value) -> Value:
        axes, group, channels = axes_of(self.node, self.rewriter.view), self.node.attr("group"), fixed(x)[-1]
        x, options = self.padded(x, axes, padding_of(axes))
        options |= {f"dilation_{name}_factor": axis.dilation for name, axis in _named(axes)}
        options["details"]["group"] = group
        if len(axes) == 3:
            return self.emit("CONV_3D", x, self.filter((2, 3, 4, 1, 0)), self.bias(), **options)
        if group == 1 or group != channels:
            return self.emit("CONV_2D", x, self.filter((0, 2, 3, 1)), self.bias(), **options)
        options["depth_multiplier"] = fixed(self.node.output)[1] // channels
        return self.emit("DEPTHWISE_CONV_2D", x, self.filter((1, 2, 3, 0)), self.bias(), **options)

    def transposed_conv(self, x: Value) -> Value:
        axes, bias = axes_of(self.node, self.rewriter.view), self.bias()
        is_same = all(axis.is_same and axis.after >= 0 for axis in axes) and any(a.overhang for a in axes)
        whole = axes if is_same else [a._replace(size=a.size + a.overhang, before=0) for a in axes]
        shape = [fixed(x)[0], *(axis.size for axis in whole), fixed(self.node.output)[1]]
        # Beyond the last window there is only the bias.
        is_short = any(axis.after < 0 for axis in axes)
        first = self.rewriter.constant(np.zeros(shape[-1], np.float32)) if is_short else bias
        options = _window(whole, "SAME" if is_same else "VALID")
        y = self.emit("TRANSPOSE_CONV", shape, self.filter((1, 2, 3, 0)), x, first, **options)
        if is_short:
            y = self.rewriter.add("Add", self.pad(y, [0, 0], [max(-axis.after, 0) for axis in axes]), bias)
        for place, axis in enumerate(axes, 1):
            if fixed(y)[place] != axis.size:
                y = sliced(self.rewriter, y, place, axis.before, axis.before + axis.size)
        return y

    def pool(self, x: Value) -> Value:
        axes, is_max = axes_of(self.node, self.rewriter.view), self.node.op == "MaxPool"
        padding = padding_of(axes)
        padding = None if padding == "SAME" and self.node.attr("count_include_pad") else padding
        # XNNPACK pads only with zeros, which do for a maximum of what is never negative.
        filling = -math.inf if is_max and not padding and interval_of(x).low < 0 else 0
        x, options = self.padded(x, axes, padding, filling)
        kernel = {"filter_height": axes[0].kernel, "filter_width": axes[1].kernel}
        return self.emit("MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D", x, **options, **kernel)

    def resize(self, x: Value) -> Value:
        sampling = sampling_of(self.node, self.rewriter.view)
        sizes = [fixed(self.node.output)[axis] for axis in _perm_of(self.node, self.rewriter)[1:-1]]
        return self.emit(
            "RESIZE_BILINEAR" if self.node.attr("mode") == "linear" else "RESIZE_NEAREST_NEIGHBOR",
            x,
            [1, *sizes][-2:],
            align_corners=sampling.align_corners,
            half_pixel_centers=sampling.half_pixel_centers,
            details=sampling._asdict(),
        )

    def blocks(self, x: Value) -> Value:
        self.rewriter.honour(self.node, "mode")
        name = "DEPTH_TO_SPACE" if self.node.op == "DepthToSpace" else "SPACE_TO_DEPTH"
        return self.emit(name, x, block_size=self.node.attr("blocksize"))

    def response_norm(self, x: Value) -> Value:
        size, alpha, beta, bias = map(self.node.attr, ("size", "alpha", "beta", "bias"))
        options = {"radius": size // 2, "alpha": alpha / size, "beta": beta, "bias": bias}
        return self.emit("LOCAL_RESPONSE_NORMALIZATION", x, details={"size": size, "total": alpha}, **options)

    def padded(
        self, x: Value, axes: Sequence[Axis], padding: str | None, filling: float = 0
    ) -> tuple[Value, dict[str, Any]]:
        if padding is None:
            x = self.pad(x, [axis.before for axis in axes], [max(axis.after, 0) for axis in axes], filling)
        self.words = (
            f" with {padding} padding" if padding else " behind a Pad, since it does not pad as SAME does"
        )
        return x, _window(axes, padding or "VALID")

    def pad(self, x: Value, before: Sequence[int], after: Sequence[int], filling: float = 0) -> Value:
        constant = self.rewriter.constant
        widths = constant([0, *before, 0, 0, *after, 0])
        return self.rewriter.add("Pad", x, widths, constant(filling, x.dtype) if filling else None)

    def filter(self, perm: Perm) -> Value:
        """`perm` is that of a filter with a height. One without gets it as an axis of size 1 in front."""
        weight = self.node.input(1)
        if weight.rank == 3:
            perm = tuple((1, 2, 0, 3)[axis] for axis in perm)
        shape = tuple((1, *fixed(weight))[-len(perm) :][axis] for axis in perm)
        if is_weight(weight):
            return reshape(self.rewriter, permuted_weight(self.rewriter, weight, perm), shape)
        lifted = reshape(self.rewriter, weight, (1, *fixed(weight))[-len(perm) :])
        return self.rewriter.add("Transpose", lifted, perm=perm)

    def bias(self) -> Value:
        return self.node.optional(2) or self.rewriter.constant(
            np.zeros(fixed(self.node.output)[1], np.float32)
        )


def _named(axes: Sequence[Axis]) -> list[tuple[str, Axis]]:
    return list(zip("dhw"[-len(axes) :], axes, strict=True))


def _window(axes: Sequence[Axis], padding: str) -> dict[str, Any]:
    pads = (*(axis.before for axis in axes), *(max(axis.after, 0) for axis in axes))
    return {
        "padding": padding,
        **{f"stride_{name}": axis.stride for name, axis in _named(axes)},
        "fused_activation_function": "NONE",
        "details": {"pads": pads if padding == "SAME" else (0,) * len(pads)},
    }


def _perm_of(node: Node, rewriter: Rewriter) -> Perm:
    """To channels-last. The spatial axes of a Resize are those that it changes, wherever they are."""
    rank = len(fixed(node.output))
    spatial = list(range(2, rank))
    if node.op == "Resize":
        changed = list(resized_axes(node, rewriter.view))
        usual = (each for each in (spatial, list(range(1, rank - 1))) if set(changed) <= set(each))
        spatial = next(usual, sorted({*changed, *[2] * (len(changed) < rank - 2)}))
    first, last = (axis for axis in range(rank) if axis not in spatial)
    return (first, *spatial, last)


_METHODS: dict[str, Callable[[_Lowering, Value], Value]] = {
    "Conv": _Lowering.conv,
    "ConvTranspose": _Lowering.transposed_conv,
    "AveragePool": _Lowering.pool,
    "MaxPool": _Lowering.pool,
    "Resize": _Lowering.resize,
    "DepthToSpace": _Lowering.blocks,
    "SpaceToDepth": _Lowering.blocks,
    "LRN": _Lowering.response_norm,
}


@rule(*_METHODS)
def lower_image_operator(node: Node, rewriter: Rewriter) -> Outcome:
    """A convolution, pool or Resize becomes a built-in of TFLite, which runs channels-last."""
    if node.scope.owner or objection(rewriter, node):
        return None

    def transposed(value: Value, perm: Perm) -> Value:
        return value if is_identity(perm) else rewriter.add("Transpose", value, perm=perm)

    lowering, perm = _Lowering(node, rewriter), _perm_of(node, rewriter)
    x = transposed(node.input(0), perm)
    if is_row := x.rank == 3:
        x = reshape(rewriter, x, (fixed(x)[0], 1, *fixed(x)[1:]))
    y = _METHODS[node.op](lowering, x)
    if is_row:
        y = reshape(rewriter, y, (fixed(y)[0], *fixed(y)[2:]))
    replace(rewriter, node, transposed(y, inverse(perm)))
    return f"Run {node.label} channels-last{', on an image of one row' * is_row}, as {lowering.words}."
