"""Judges whether a run of arithmetic with constants may become one `x * scale + shift`.

In floating point that is unsafe where a sum cancels: `(1 - mask) * -1e9 + bias` is `bias` wherever
the mask is 1. So we evaluate both forms, in the tensor's type, at the inputs where a sum cancels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.engine.guards.sensitivity import LARGE_FACTOR
from optimizer.engine.guards.trained import is_trained
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Array, numpy_type
from optimizer.ir.types import type_name
from optimizer.passes.fusions.affine import Affine, affine_of, rounded


class _Limits(NamedTuple):
    tolerance: float
    reach: float  # inputs from 1 / reach to reach must overflow or underflow alike before and after
    largest_shift: float  # a larger constant is probably added on purpose, to round or to mask


_LIMITS: dict[int, _Limits] = {
    TensorProto.FLOAT16: _Limits(2**-7, 64, 16),
    TensorProto.FLOAT: _Limits(2**-15, 1e30, 4096),
    TensorProto.DOUBLE: _Limits(2**-40, 1e290, 4096),
}


def longest_safe(lengths: Sequence[int], check: Callable[[int], None]) -> int:
    """The greatest length that passes the check. Where none does, the refusal of the greatest is raised."""
    refusals = []
    for length in sorted(lengths, reverse=True):
        try:
            check(length)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            return length
    raise refusals[0]


def check_regrouping(
    rewriter: Rewriter, steps: Sequence[Affine], result: Value, layer: Node | None = None
) -> None:
    """Raise `Refusal` unless `result`, which these steps compute, may come from their composition.

    With a `layer`, the steps start at its product, and the scale goes into its weights.
    """
    limits = _LIMITS[result.dtype]
    partial = list(accumulate(steps, Affine.then))
    total = partial[-1]
    for constant in (total.scale, total.shift):
        rounded(constant, result.dtype)
    trained = layer is not None and is_trained(layer)
    # Behind trained weights no sum cancels exactly, and runtimes make this fusion themselves.
    routine = trained and any(step.is_norm for step in steps)
    written = [step for step in steps if not step.is_norm] if routine else partial
    _refuse_large_shift(written, limits.largest_shift)
    _refuse_large_shift(partial, 0.25 / float(np.finfo(numpy_type(result.dtype)).eps))
    with np.errstate(all="ignore"):
        exact = _is_exact(steps)
        summed = layer is not None and total.scales and not exact
        if summed and (factor := max(_peak(each.scale) for each in written)) > LARGE_FACTOR:
            raise Refusal(f"a factor of {factor:.3g} would magnify the rounding of terms that cancel")
        if routine:
            return
        _compare(steps, partial, result.dtype, summed, trained)
        # A layer sums in more digits than it stores, so there only the range of its weights matters.
        if layer is None and (narrow := rewriter.target.arithmetic(result.dtype)) != result.dtype:
            _compare_narrowed(steps, partial, narrow, str(rewriter.target))
    starts_at_bias = layer is not None and layer.op == "Gemm" and total.shifts
    sensitivity = rewriter.sensitivity
    if not exact or (starts_at_bias and not trained):
        sensitivity.refuse_if_digits_count(result, regroups=True)
    elif any((step.scale < 0).any() for step in steps) and (divider := sensitivity.divider_of(result)):
        raise Refusal(f"a 0 could change its sign, and {divider.label} can tell")


def check_gemm_bias(rewriter: Rewriter, layer: Node, add: Node, product: Value) -> None:
    """A Gemm may add the bias first, where an Add adds it last, and that rounds differently."""
    if step := affine_of(add, product, product.rank):
        _refuse_large_shift([step], _LIMITS[product.dtype].largest_shift)
    if not is_trained(layer):
        rewriter.sensitivity.refuse_if_digits_count(add.output)


def _refuse_large_shift(steps: Sequence[Affine], limit: float) -> None:
    if (largest := max(_peak(each.shift) for each in steps)) > limit:
        raise Refusal(f"a constant of {largest:.3g} would swallow the digits of what is added to it")


def _peak(array: Array) -> float:
    return float(np.abs(array).max(initial=0))


def _is_exact(steps: Sequence[Affine]) -> bool:
    """Whether regrouping changes no rounding: at most one shift, and scales that are powers of 2."""
    shifting = [i for i, step in enumerate(steps) if step.shifts]
    return len(shifting) <= 1 and all((np.abs(np.frexp(step.scale)[0]) == 0.5).all() for step in steps)


def _through(steps: Sequence[Affine], x: Array) -> Array:
    for step in steps:
        x = step.apply(x)
    return x


def _probes(steps: Sequence[Affine], partial: Sequence[Affine], dtype: int) -> Iterator[tuple[Array, float]]:
    """Test inputs, stacked on a new first axis. Where a partial result is 0, also the final magnitude."""
    kind, reach = numpy_type(dtype), _LIMITS[dtype].reach
    axes = (-1, *[1] * len(partial[-1].shape))
    yield np.array([0, 1, -1, reach, -reach, 1 / reach, -1 / reach], kind).reshape(axes), 0
    for i, (step, so_far) in enumerate(zip(steps, partial, strict=True)):
        if _peak(so_far.scale) * reach > (most := float(np.finfo(kind).max)):
            overflowing = np.minimum(most / np.abs(so_far.scale) * 1.01, reach)
            yield np.broadcast_to(overflowing, partial[-1].shape).astype(kind)[None], 0
        if step.shifts:
            root = np.broadcast_to(-so_far.shift / so_far.scale, partial[-1].shape).astype(kind)
            root = np.where(np.isfinite(root), root, kind.type(0))
            yield root[None], _peak(_through(steps[i + 1 :], np.zeros((), kind)))
            yield np.stack([np.nextafter(root, kind.type(side)) for side in (-np.inf, np.inf)]), 0


def _differs(found: Array, wanted: Array, floor: float, dtype: int) -> Array:
    error = np.abs(found.astype(np.float64) - wanted)
    allowed = _LIMITS[dtype].tolerance * (np.abs(wanted.astype(np.float64)) + floor)
    return np.asarray(
        ~((found == wanted) | (np.isfinite(error) & (error <= allowed + float(np.finfo(found.dtype).tiny))))
    )


def _refuse_where(wrong: Array, x: Array, before: Array, after: Array, lead: str = "") -> None:
    if wrong.any():
        at, old, new = (np.broadcast_to(each, wrong.shape)[wrong][0] for each in (x, before, after))
        raise Refusal(f"{lead}regrouped, the constants would make {new:.7g} of {at:.7g}, and not {old:.7g}")


def _compare(
    steps: Sequence[Affine], partial: Sequence[Affine], dtype: int, summed: bool, trained: bool
) -> None:
    total = partial[-1]
    # Near a result of 0, the error is taken relative to a typical result.
    usual = min(1, _peak(total.shift), 1 if trained else _peak(total.scale))
    for x, remainder in _probes(steps, partial, dtype):
        before = _through(steps, x)
        # Scaled weights round differently, which we model as an error of one ulp in the sum.
        after = total.apply(x * (1 + np.finfo(x.dtype).eps) if summed else x)
        floor = min(usual, remainder) if remainder and not trained else usual
        _refuse_where(_differs(after, before, floor, dtype), x, before, after)


def _compare_narrowed(steps: Sequence[Affine], partial: Sequence[Affine], dtype: int, target: str) -> None:
    """In the target's type the old form can be wrong itself, so the new one may also be nearer the truth."""
    total = partial[-1]
    usual = min(1, _peak(total.shift))
    for x, remainder in _probes(steps, partial, dtype):
        before, after, truth = _through(steps, x), total.apply(x), total.apply(x.astype(np.float64))
        floor = min(usual, remainder) if remainder else usual
        is_nearer = np.abs(after - truth) <= np.abs(before - truth)
        wrong = _differs(after, before, floor, dtype) & _differs(after, truth, floor, dtype) & ~is_nearer
        _refuse_where(wrong, x, before, after, f"{target} computes in {type_name(dtype)}, where, ")
