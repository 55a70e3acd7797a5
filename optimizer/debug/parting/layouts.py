"""The ways in which a tensor of one shape can hold the elements of a tensor of another."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate, pairwise, permutations
from operator import mul
from typing import NamedTuple

import numpy as np

from optimizer.ir.tensor import Array

Shape = tuple[int, ...]

_HIGHEST_RANK = 6
_MOST_LAYOUTS = 24


class Layout(NamedTuple):
    """Theirs is `ours.reshape(view).transpose(perm)`, but for a reshape."""

    view: Shape
    perm: tuple[int, ...]

    def applied(self, ours: Array) -> Array:
        """Flat, and in their order."""
        return ours.reshape(self.view).transpose(self.perm).ravel() if self.perm else ours.ravel()

    def places(self, theirs: Array) -> Array:
        """Where we have the elements that they have at these flat places."""
        if not self.perm:
            return theirs
        index = np.unravel_index(theirs, [self.view[axis] for axis in self.perm])
        return np.ravel_multi_index([index[axis] for axis in np.argsort(self.perm)], self.view)


STRAIGHT = Layout((), ())


@lru_cache(maxsize=4096)
def layouts_between(ours: Shape, theirs: Shape) -> tuple[Layout, ...]:
    """For shapes of one size, the simplest first. One may split axes that the other has merged."""
    if 0 in ours:
        return (STRAIGHT,)
    ours, theirs = (tuple(size for size in shape if size > 1) for shape in (ours, theirs))
    found = [_merged(ours, perm) for perm in _orders(ours, theirs)]
    for order in _orders(theirs, ours):
        found.append(_merged(tuple(theirs[axis] for axis in order), tuple(np.argsort(order).tolist())))
    return tuple(sorted(dict.fromkeys([STRAIGHT, *found]), key=lambda each: len(each.perm))[:_MOST_LAYOUTS])


def _orders(fine: Shape, coarse: Shape) -> list[tuple[int, ...]]:
    """The orders of the axes of `fine` in which neighbours merge into those of `coarse`."""
    if not len(coarse) <= len(fine) <= _HIGHEST_RANK:
        return []
    cuts = set(accumulate(coarse, mul))
    orders = permutations(range(len(fine)))
    return [order for order in orders if cuts <= set(accumulate((fine[axis] for axis in order), mul))]


def _merged(view: Shape, perm: tuple[int, ...]) -> Layout:
    """With the axes that stay neighbours as one, so that equal layouts look equal."""
    heads = [axis for before, axis in pairwise((-2, *perm)) if axis != before + 1]
    if len(heads) < 2:
        return STRAIGHT
    starts = sorted(heads)
    sizes = (int(np.prod(view[start:end])) for start, end in pairwise([*starts, len(view)]))
    return Layout(tuple(sizes), tuple(map(starts.index, heads)))
