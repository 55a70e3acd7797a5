"""How far one output is from another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optimizer.ir.tensor import Array

FLOAT16_TOLERANCE = 1e-2  # relative to an output's largest magnitude
MASK_FILL = 1e4  # the smallest magnitude that models fill masked places with


@dataclass(frozen=True)
class Distance:
    error: float  # a share of the largest magnitude, or of the elements where they are not magnitudes
    evidence: int  # the elements compared that were finite in the expected output
    mismatch: str = ""  # a difference that no tolerance covers
    is_count: bool = False  # `error` is the share of elements that differ

    @property
    def note(self) -> str:
        """The difference in words, unless it is a numeric error."""
        return self.mismatch or (f"{self.error:.2%} of its elements differ" if self.is_count else "")


def distance(expected: Any, actual: Any, is_quantized: bool = False) -> Distance:
    """For arrays, and for the lists and dicts in which the runtime returns sequences and maps."""
    ours, theirs = list(_leaves(expected)), list(_leaves(actual))
    if len(ours) != len(theirs):
        return Distance(math.inf, 0, f"it holds {len(theirs)} tensors instead of {len(ours)}")
    parts = [_between(a, b, is_quantized) for a, b in zip(ours, theirs, strict=True)]
    worst = max(parts, key=lambda part: part.error, default=Distance(0, 0))
    # If any tensor is all NaN there is no evidence, whatever a map's keys or other tensors hold.
    is_blank = any(leaf.size and not part.evidence for leaf, part in zip(ours, parts, strict=True))
    evidence = 0 if is_blank else sum(part.evidence for part in parts)
    return Distance(worst.error, evidence, worst.mismatch, worst.is_count)


def mutual_distance(one: Any, other: Any, is_quantized: bool = False) -> Distance:
    """The same in either order, and for arrays of two numeric types too."""
    if all(isinstance(each, np.ndarray) and each.dtype.kind in "fiub" for each in (one, other)):
        common = np.promote_types(one.dtype, other.dtype)
        one, other = one.astype(common, copy=False), other.astype(common, copy=False)
    there, back = distance(one, other, is_quantized), distance(other, one, is_quantized)
    return replace(there, error=max(there.error, back.error), evidence=min(there.evidence, back.evidence))


def _leaves(output: Any) -> Iterator[Array]:
    if isinstance(output, list):
        for item in output:
            yield from _leaves(item)
    elif isinstance(output, dict):
        yield np.array(list(output))
        yield np.array(list(output.values()))
    elif output is not None:
        yield np.asarray(output)


def _between(expected: Array, actual: Array, is_quantized: bool) -> Distance:
    if expected.shape != actual.shape:
        return Distance(math.inf, 0, f"its shape is {list(actual.shape)} instead of {list(expected.shape)}")
    if expected.dtype != actual.dtype and expected.dtype.kind + actual.dtype.kind != "UU":
        return Distance(math.inf, 0, f"its type is {actual.dtype} instead of {expected.dtype}")
    is_level = is_quantized and expected.dtype.kind in "iu" and expected.itemsize <= 2
    if expected.dtype.kind not in "fc" and not is_level:
        differing = np.count_nonzero(expected != actual)
        return Distance(differing / max(1, expected.size), expected.size, is_count=True)
    finite = np.isfinite(expected)
    evidence = int(np.count_nonzero(finite))
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True) or (
        not np.isfinite(actual[finite]).all()
    ):
        return Distance(math.inf, evidence, "it has NaN or infinity in other places")
    wide = np.promote_types(expected.dtype, np.float64)
    ours, theirs = expected[finite].astype(wide), actual[finite].astype(wide)
    magnitudes = np.abs(ours)
    with np.errstate(over="ignore"):
        errors = np.abs(ours - theirs) / np.maximum(magnitudes, _scale(magnitudes))
    return Distance(float(errors.max(initial=0)), evidence)


def _scale(magnitudes: Array) -> float:
    """The largest magnitude, apart from a mask's fill value, which would hide every other error."""
    largest = float(magnitudes.max(initial=0))
    if largest >= MASK_FILL:
        rest = float(magnitudes[magnitudes < largest / 2].max(initial=0))
        if 0 < rest < largest / 100:
            return rest
    return largest or 1.0
