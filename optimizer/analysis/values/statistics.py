"""The range and distribution of one tensor, gathered piece by piece in constant memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from optimizer.ir.tensor import Array
from optimizer.runtimes.float16 import OVERFLOW, UNDERFLOW

_BLOCK = 1 << 18  # elements at a time
_MOST_BINS = 96


@dataclass
class Bins:
    """Counts in the intervals [k, k + 1) * 2**exponent. Such bins merge exactly when the range grows."""

    exponent: int
    first: int = 0  # the k of `counts[0]`
    counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def add(self, numbers: Array, least: float, most: float) -> None:
        """`least` and `most` span these numbers and all earlier ones."""
        # No finer than float32 resolves, which also keeps every k small.
        span = max(most / _MOST_BINS - least / _MOST_BINS, max(-least, most) * 2.0**-20)
        exponent = max(self.exponent, math.frexp(span)[1]) if span else self.exponent
        first, last = (math.floor(math.ldexp(end, -exponent)) for end in (least, most))
        first -= least < 0 <= first  # a tiny number became -0
        places = np.floor(np.ldexp(numbers, -exponent)).astype(np.intp) - first
        counts = np.bincount(places.clip(0, last - first), minlength=last - first + 1)
        former = (self.first + np.arange(len(self.counts))) >> min(exponent - self.exponent, 62)
        np.add.at(counts, (former - first).clip(0, last - first), self.counts)
        self.exponent, self.first, self.counts = exponent, first, counts


@dataclass
class Statistics:
    """`min` and `max` are those of the finite elements, and None without any."""

    is_float: bool
    has_histograms: bool = True
    count: int = 0
    nan: int = 0
    infinite: int = 0
    min: float | None = None
    max: float | None = None
    peak: float = 0.0  # the largest finite magnitude; of a float16 result, before it was rounded
    least_beyond: float = math.inf  # the least finite magnitude that float16 cannot hold
    has_positive_beyond: bool = False
    zeros: int = 0
    bins: Bins | None = None
    octaves: dict[int, int] = field(default_factory=dict)  # counts of magnitudes in [2**k, 2**(k + 1))

    @property
    def overflows(self) -> bool:
        """Whether a finite element would be infinite in float16."""
        return self.is_float and self.peak >= OVERFLOW

    @property
    def underflows(self) -> bool:
        """Whether every element would be zero in float16, though not all are."""
        return self.is_float and 0 < self.peak <= UNDERFLOW

    def add(self, array: Array) -> None:
        flat = array.reshape(-1)
        for start in range(0, flat.size, _BLOCK):
            self._add(flat[start : start + _BLOCK])

    def add_unrounded(self, array: Array) -> None:
        """The same elements as they were before a Cast to float16."""
        wide = Statistics(True, has_histograms=False)
        wide.add(array)
        self.peak, self.least_beyond = max(self.peak, wide.peak), min(self.least_beyond, wide.least_beyond)
        self.has_positive_beyond |= wide.has_positive_beyond

    def _add(self, block: Array) -> None:
        self.count += block.size
        if block.dtype not in (np.float32, np.float64):
            block = block.astype(np.float32 if block.itemsize <= 2 else np.float64)
        with np.errstate(all="ignore"):
            least, most = float(block.min()), float(block.max())
            if not (math.isfinite(least) and math.isfinite(most)):
                self.nan += int(np.count_nonzero(np.isnan(block)))
                self.infinite += int(np.count_nonzero(np.isinf(block)))
                if not (block := block[np.isfinite(block)]).size:
                    return
                least, most = float(block.min()), float(block.max())
            self.min = least if self.min is None else min(self.min, least)
            self.max = most if self.max is None else max(self.max, most)
            self.peak = max(self.peak, -least, most)
            if max(-least, most) >= OVERFLOW:
                magnitudes = np.abs(block)
                self.least_beyond = min(self.least_beyond, float(magnitudes[magnitudes >= OVERFLOW].min()))
                self.has_positive_beyond |= most >= OVERFLOW
            if self.has_histograms:
                self.bins = self.bins or Bins(-1000 if self.is_float else 0)
                self.bins.add(block, self.min, self.max)
                self._count_octaves(block)

    def _count_octaves(self, block: Array) -> None:
        zeros = block.size - int(np.count_nonzero(block))
        self.zeros += zeros
        exponents = np.frexp(block)[1]  # 0 for a zero
        lowest = min(int(exponents.min()), 0)
        counts = np.bincount(exponents - lowest, minlength=1 - lowest)
        counts[-lowest] -= zeros
        for place in np.flatnonzero(counts).tolist():
            self.octaves[place + lowest - 1] = self.octaves.get(place + lowest - 1, 0) + int(counts[place])
