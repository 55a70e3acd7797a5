"""Rewrites the small inputs that name axes, or that hold one number per axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.ir.graph import Value
from optimizer.ir.permutation import Perm, inverse, moved_axis
from optimizer.passes.transposes.plans import Operand


def int_constant(numbers: Sequence[int], dtype: int = 0) -> Operand:
    return lambda rewriter: rewriter.constant(list(numbers), dtype)


def reordered(vector: Value, order: Sequence[int]) -> Operand:
    """The elements of a vector in another order."""

    def build(rewriter: Rewriter) -> Value:
        if vector.const:
            return rewriter.constant(vector.const.numpy()[list(order)])
        return rewriter.add("Gather", vector, rewriter.constant(list(order)))

    return build


def moved_axes(axes: Value, perm: Perm) -> Operand:
    """Where the axes that a tensor names lie after the permutation."""
    if axes.const:
        moved = np.reshape([moved_axis(axis, perm) for axis in axes.ints() or ()], axes.const.shape)
        return lambda rewriter: rewriter.constant(moved, axes.dtype)
    return lambda rewriter: rewriter.add("Gather", rewriter.constant(inverse(perm), axes.dtype), axes)


def axes_change(axes: Sequence[int] | None, perm: Perm) -> str:
    if axes is None:
        return "its axes are looked up at run time"
    moved = [moved_axis(axis, perm) for axis in axes]
    return f"axis {axes[0]} → {moved[0]}" if len(axes) == 1 else f"axes {list(axes)} → {moved}"
