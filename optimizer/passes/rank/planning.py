"""Writes a permutation as few Transposes of low rank. Knows nothing of graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, pairwise, permutations
from math import comb, factorial
from typing import NamedTuple

from optimizer.ir.permutation import Perm, inverse, permuted

Axes = tuple[int, ...]
_BUDGET = 40_000  # orders tried for each further Transpose; enough to try all up to rank 7


class Move(NamedTuple):
    """One Transpose. Each of its axes is a group of the original axes, merged by a Reshape."""

    groups: tuple[Axes, ...]
    perm: Perm


def plan(perm: Perm, ones: Sequence[int], limit: int) -> list[Move] | None:
    """Transposes of rank `limit` or less that do `perm`. `ones` are the axes of size 1.

    None where there are none: below rank 3, Transposes only rotate the axes.
    """
    target = [axis for axis in perm if axis not in ones]
    place = {axis: index for index, axis in enumerate(target)}
    order = sorted(target)
    moves: list[Move] = []
    while len(runs := _runs(order, place)) > 1:
        wanted = _ranks([place[run[0]] for run in runs])
        if len(runs) <= limit:
            return [*moves, Move(runs, inverse(wanted))]
        if limit < 3:
            return None
        cuts, step = _first_move(wanted, limit)
        groups = tuple(sum(runs[start:end], ()) for start, end in pairwise(cuts))
        moves.append(Move(groups, step))
        order = list(sum(permuted(groups, step), ()))
    return moves


def _runs(order: Sequence[int], place: dict[int, int]) -> tuple[Axes, ...]:
    """Group the axes that are adjacent both now and in the target order."""
    runs: list[Axes] = []
    for axis in order:
        if runs and place[axis] == place[runs[-1][-1]] + 1:
            runs[-1] += (axis,)
        else:
            runs.append((axis,))
    return tuple(runs)


def _ranks(items: Sequence[int]) -> Perm:
    return tuple(map(sorted(items).index, items))


def _merged(state: Perm) -> Perm:
    return _ranks([item for before, item in pairwise((-2, *state)) if item != before + 1])


@lru_cache(maxsize=1024)
def _first_move(start: Perm, limit: int) -> tuple[Axes, Perm]:
    """How a shortest way to sort `start` begins: where to cut it, and the new order of the pieces.

    The search is breadth first. Past its budget it goes on from the lowest ranks only.
    """
    moves = comb(len(start) - 1, limit - 1) * factorial(limit)
    if moves > _BUDGET:
        return _joining_move(start)
    frontier: dict[Perm, tuple[Axes, Perm] | None] = {start: None}
    while True:
        reached: dict[Perm, tuple[Axes, Perm] | None] = {}
        for state in sorted(frontier, key=len)[: _BUDGET // moves]:
            for move, after in _moves(state, limit):
                if len(after) <= limit:
                    return frontier[state] or move
                reached.setdefault(after, frontier[state] or move)
        frontier = reached


def _moves(state: Perm, limit: int) -> Iterator[tuple[tuple[Axes, Perm], Perm]]:
    """Each Transpose that lets more axes travel together, and what is then left to do."""
    for rank in range(2, limit + 1):
        orders = [order for order in permutations(range(rank)) if len(_merged(order)) == rank]
        for inner in combinations(range(1, len(state)), rank - 1):
            cuts = (0, *inner, len(state))
            pieces = [state[start:end] for start, end in pairwise(cuts)]
            for order in orders:
                if any(pieces[a][-1] + 1 == pieces[b][0] for a, b in pairwise(order)):
                    yield (cuts, order), _merged(sum(permuted(pieces, order), ()))


def _joining_move(state: Perm) -> tuple[Axes, Perm]:
    """For ranks too high to search: bring the second axis behind the first, or the first to the front."""
    first, second = state.index(0), state.index(1)
    if first < second:
        return (0, first + 1, second, len(state)), (0, 2, 1)
    return (0, first, len(state)), (1, 0)
