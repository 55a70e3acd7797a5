"""How far two tensors are apart, over any number of samples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from optimizer.ir.tensor import Array

MASK_FILL = -5e3  # masked places hold -1e4 or less, plus what was there before
MOST_DECIBELS = 200.0  # either way, since JSON has no infinity
_BLOCK = 1 << 18  # elements


@dataclass
class Tally:
    """Sums of products of the elements of `a`, the reference, and `b`."""

    aa: float = 0.0
    bb: float = 0.0
    ab: float = 0.0
    noise: float = 0.0  # of their difference with itself
    count: int = 0
    mismatch: str = ""  # a difference that no figure covers

    def __add__(self, other: Tally) -> Tally:
        sums = self.aa + other.aa, self.bb + other.bb, self.ab + other.ab, self.noise + other.noise
        return Tally(*sums, self.count + other.count, self.mismatch or other.mismatch)

    @property
    def error(self) -> float:
        """The norm of the difference over that of `a`, or 1 where only `b` is not zero."""
        error = math.sqrt(self.noise / (self.aa or self.bb)) if self.noise else 0.0
        most = 10 ** (MOST_DECIBELS / 20)
        return error if error < most and not self.mismatch else most

    @property
    def sqnr(self) -> float:
        return min(-20 * math.log10(self.error) + 0.0, MOST_DECIBELS) if self.error else MOST_DECIBELS

    @property
    def cosine(self) -> float:
        norms = math.sqrt(self.aa) * math.sqrt(self.bb)
        if self.mismatch or not 0 < norms < math.inf:
            return float(not self.error)
        return max(-1.0, min(self.ab / norms, 1.0))


def tally(a: Array, b: Array) -> Tally:
    """For flat arrays of one size. Places that are masked in both, or alike not finite, do not count."""
    total = Tally()
    is_masked = _is_masked(a)
    for start in range(0, a.size, _BLOCK):
        ours, theirs = (each[start : start + _BLOCK].astype(np.float64) for each in (a, b))
        if is_masked:
            kept = ~((ours <= MASK_FILL) & (theirs <= MASK_FILL))
            ours, theirs = ours[kept], theirs[kept]
        total += _block(ours, theirs)
    return total


def _block(a: Array, b: Array) -> Tally:
    with np.errstate(all="ignore"):
        gap = a - b
        noise = float(gap @ gap)
        if math.isfinite(noise) or (finite := np.isfinite(a) & np.isfinite(b)).all():
            return Tally(float(a @ a), float(b @ b), float(a @ b), noise, a.size)
    is_alike = np.array_equal(a[~finite], b[~finite], equal_nan=True)
    return _block(a[finite], b[finite]) + Tally(mismatch="" if is_alike else "NaN or infinity in one only")


def _is_masked(a: Array) -> bool:
    """Whether its lowest elements lie far from all others, and so would hide any error in those."""
    if a.dtype.kind != "f" or not a.min(initial=0) <= MASK_FILL:
        return False
    rest = a[a > MASK_FILL]
    return bool(np.abs(rest).max() < -MASK_FILL / 5) if rest.size else bool(a.min() <= -6e4)


def top1_agreement(a: Array, b: Array) -> tuple[int, int]:
    """In how many places both choose the same class, and of how many. An image's classes are its channels."""
    axes = [axis for axis in ((1, -1) if a.ndim > 3 else (-1,)) if a.ndim and a.shape[axis] > 1]
    if not a.size or not axes or a.dtype.kind not in "fiu" or (a.dtype.kind != "f" and a.itemsize > 2):
        return 0, 0
    axis = min(axes, key=lambda each: a.shape[each])
    same = a.argmax(axis) == b.argmax(axis)
    return int(np.count_nonzero(same)), int(np.size(same))
