"""Finds the parts of a conversion that lose too much, by adaptive group testing."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

_AIM = 0.6  # of the error allowed, since a choice made on some inputs does worse on others
_SEAM = 4  # parts on each side of a split


class _Group(NamedTuple):
    parts: range
    cost: float
    energy: float  # the square of its excess


def culprits(
    costs: Sequence[float], excess: float, excess_of: Callable[[Sequence[int]], float], trials: int
) -> list[int]:
    """Cheap parts, by index, without which the error should be within what is allowed: an excess of 1.

    Independent rounding errors add up about in their squares. So groups that have to go are halved, and
    each half is measured alone, until single parts explain the error or the trials are spent.
    """

    def group(parts: range, excess: float) -> _Group:
        return _Group(parts, sum(costs[part] for part in parts), min(excess, 1e100) ** 2)

    groups = [group(range(len(costs)), excess)]
    whole: set[range] = set()  # whose error no smaller group has
    for _ in range(trials // 2):
        groups.sort(key=lambda each: each.energy / each.cost)
        spared = sum(total <= _AIM**2 for total in accumulate(each.energy for each in groups[:-1]))
        wide = [each for each in groups[spared:] if len(each.parts) > 1 and each.parts not in whole]
        if not wide:
            break
        widest = max(wide, key=lambda each: each.cost)
        parts, middle = widest.parts, len(widest.parts) // 2
        pieces = [group(half, excess_of(half)) for half in (parts[:middle], parts[middle:])]
        if widest.energy > max(1, 4 * sum(each.energy for each in pieces)):
            # The error needs parts of both halves, which are likely to be neighbours.
            start, end = max(0, middle - _SEAM), middle + _SEAM
            if parts[start:end] == parts or (found := excess_of(parts[start:end])) <= 1:
                whole.add(parts)
                continue
            whole.add(parts[start:end])
            pieces = [group(side, 0) for side in (parts[:start], parts[end:]) if side]
            pieces.append(group(parts[start:end], found))
        groups.remove(widest)
        groups += pieces
    groups.sort(key=lambda each: each.energy / each.cost)
    # How many groups can stay is measured, since the largest errors seldom fall on one element.
    counts = range(1, len(groups))
    spared = bisect_left(counts, True, key=lambda count: excess_of(_parts_of(groups[:count])) > _AIM)
    return _parts_of(groups[spared:])


def _parts_of(groups: Iterable[_Group]) -> list[int]:
    return sorted(part for group in groups for part in group.parts)
