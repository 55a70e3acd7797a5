import random
from itertools import pairwise, permutations

import numpy as np
import pytest

from optimizer.passes.rank.planning import plan


def carry_out(moves, array):
    sizes = array.shape
    for move in moves:
        merged = [np.prod([sizes[axis] for axis in group]) for group in move.groups]
        array = array.reshape(merged).transpose(move.perm)
    return array.ravel()


def fewest_by_brute_force(rank, limit):
    everything = list(permutations(range(rank)))
    moves = [p for p in everything if sum(b != a + 1 for a, b in pairwise(p)) < limit]
    counts, count = {everything[0]: 0}, 0
    while len(counts) < len(everything):
        count += 1
        for state in [state for state, known in counts.items() if known == count - 1]:
            for move in moves:
                counts.setdefault(tuple(state[axis] for axis in move), count)
    return counts


@pytest.mark.parametrize(("rank", "limit"), [(4, 3), (5, 3), (5, 4), (6, 3), (6, 4), (6, 5)])
def test_takes_the_fewest_transposes(rank, limit):
    array = np.arange(2**rank).reshape([2] * rank)
    for perm, count in fewest_by_brute_force(rank, limit).items():
        moves = plan(perm, [], limit)
        assert len(moves) == count
        assert all(len(move.perm) <= limit for move in moves)
        np.testing.assert_array_equal(carry_out(moves, array), array.transpose(perm).ravel())


@pytest.mark.parametrize(("rank", "limit"), [(8, 3), (10, 4), (16, 5), (18, 9)])
def test_is_right_at_high_ranks_and_with_axes_of_size_one(rank, limit):
    rng = random.Random(rank)
    perm, ones = tuple(rng.sample(range(rank), rank)), rng.sample(range(rank), 2)
    array = np.arange(2 ** (rank - 2)).reshape([1 if axis in ones else 2 for axis in range(rank)])
    moves = plan(perm, ones, limit)
    assert all(len(move.perm) <= limit for move in moves)
    np.testing.assert_array_equal(carry_out(moves, array), array.transpose(perm).ravel())


def test_rank_two_only_rotates():
    assert [move.perm for move in plan((2, 3, 0, 1), [], 2)] == [(1, 0)]
    assert plan((0, 2, 1), [], 2) is None
