"""Finds the parts of a conversion that lose too much, by adaptive group testing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_AIM = 0.7  # of the error allowed, since errors add up only roughly
_SEAM = 4  # parts on each side of a split


class _Group(Generic[T]):
    def __init__(self, parts: Sequence[T], excess: float) -> None:
        self.parts, self.energy = parts, min(excess, 1e100) ** 2


def culprits(
    parts: Sequence[T], excess: float, excess_of: Callable[[Sequence[T]], float], trials: int
) -> list[T]:
    """Few parts without which the error should be within what is allowed, which is an excess of 1.

    Independent rounding errors add up in their squares. So the worst group is halved, and each half is
    measured alone, until single parts explain the error or the trials are spent.
    """
    groups = [_Group(parts, excess)]
    for _ in range(trials // 2):
        wide = [group for group in _blamed(groups) if len(group.parts) > 1]
        if not wide:
            break
        worst = max(wide, key=lambda group: group.energy)
        middle = len(worst.parts) // 2
        halves = [_Group(half, excess_of(half)) for half in (worst.parts[:middle], worst.parts[middle:])]
        if sum(half.energy for half in halves) < min(1, worst.energy / 4):
            # The error needs parts of both halves, which are likely to be neighbours.
            if len(worst.parts) <= 2 * _SEAM:
                return [part for group in _blamed(groups) for part in group.parts]
            seam = worst.parts[middle - _SEAM : middle + _SEAM]
            if (found := excess_of(seam)) <= 1:
                return [part for group in _blamed(groups) for part in group.parts]
            halves = [_Group(seam, found)]
        groups.remove(worst)
        groups += halves
    return [part for group in _blamed(groups) for part in group.parts]


def _blamed(groups: list[_Group[T]]) -> list[_Group[T]]:
    """At least one: those with the most error for their size, until the others are within the aim."""
    ranked = sorted(groups, key=lambda group: group.energy / len(group.parts))
    spared = 0
    while spared < len(ranked) - 1 and math.fsum(g.energy for g in ranked[: spared + 1]) <= _AIM**2:
        spared += 1
    return ranked[spared:]
