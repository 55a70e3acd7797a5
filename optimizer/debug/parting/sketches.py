"""A few elements of each tensor: enough to tell which are alike, after the tensors themselves are gone."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from optimizer.debug.parting.layouts import STRAIGHT, Layout, Shape, layouts_between
from optimizer.debug.parting.tally import MASK_FILL
from optimizer.ir.tensor import Array

_ELEMENTS = 256
_TURNED = 1.3  # how much better a layout must fit for each further axis that it moves


@lru_cache(maxsize=4096)
def _places(size: int, layout: Layout) -> Array:
    picked = np.random.default_rng(0).choice(size, min(size, _ELEMENTS), replace=False)
    return layout.places(picked)


def _tame(numbers: Array) -> Array:
    """A mask's fill value would outweigh all else."""
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32)
    return np.where((numbers > MASK_FILL) & (numbers < 1e15), numbers, np.float32(0))


class Sketch:
    def __init__(self, array: Array, others: Iterable[Shape] = ()) -> None:
        """It can be compared with the sketches of tensors that have one of the shapes `others`."""
        self.shape, self.size, self.dtype = array.shape, array.size, array.dtype
        flat = array.ravel()
        if array.dtype.kind not in "fiub":
            flat = np.zeros(self.size, bool)
        layouts = {STRAIGHT, *(each for other in others for each in layouts_between(self.shape, other))}
        self._picked = {layout: _tame(flat[_places(self.size, layout)]) for layout in layouts}

    @cached_property
    def negatives(self) -> float:
        """Their share."""
        return float(np.count_nonzero(self._picked[STRAIGHT] < 0)) / max(self._picked[STRAIGHT].size, 1)

    def distances(self, other: Sketch, is_rectified: bool = False) -> dict[Layout, tuple[float, float]]:
        """In each layout, the error and the angle between the two, which no factor or offset changes."""
        layouts = layouts_between(self.shape, other.shape)
        ours = np.array([self._picked[layout] for layout in layouts], np.float64)
        theirs = other._picked[STRAIGHT].astype(np.float64)
        if is_rectified:
            ours, theirs = np.maximum(ours, 0), np.maximum(theirs, 0)
        errors = _apart(ours, theirs)
        angles = np.minimum(_apart(_direction(ours), _direction(theirs)), 1) if self.size > 2 else errors
        weights = [_TURNED ** max(len(layout.perm) - 1, 0) for layout in layouts]
        pairs = zip((errors * weights).tolist(), (np.minimum(angles, errors) * weights).tolist(), strict=True)
        return dict(zip(layouts, pairs, strict=True))


def _norm(rows: Array) -> Array:
    return np.sqrt((rows * rows).sum(axis=-1))


def _apart(ours: Array, theirs: Array) -> Array:
    return _norm(ours - theirs) / np.maximum(np.maximum(_norm(ours), _norm(theirs)), math.ulp(0))


def _direction(rows: Array) -> Array:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return centred / np.maximum(_norm(centred), math.ulp(0))[..., None]


def likely_layouts(ours: Array, theirs: Array) -> list[Layout]:
    """More than one where a few elements cannot decide, as in a tensor that is nearly all zeros."""
    if not ours.size or len(layouts_between(ours.shape, theirs.shape)) == 1:
        return [STRAIGHT]
    distances = Sketch(ours, [theirs.shape]).distances(Sketch(theirs))
    least = min(angle for _, angle in distances.values())
    return [layout for layout, (_, angle) in distances.items() if angle <= 1.2 * least + 1e-5]
