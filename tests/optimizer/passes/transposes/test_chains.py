import math
import random

import numpy as np
import pytest

from optimizer.passes.transposes.factors import Shuffle, carry
from tests.harness import ops, optimized, reasons


def chain(source, *links, result, **options):
    """A link is a list for a Reshape and a tuple for a Transpose."""
    weights = {f"s{i}": np.array(link) for i, link in enumerate(links) if isinstance(link, list)}
    lines = [
        f"v{i + 1} = "
        + (f"Reshape(v{i}, s{i})" if f"s{i}" in weights else f"Transpose<perm={list(link)}>(v{i})")
        for i, link in enumerate(links)
    ]
    text = f"g (float[{source}] v0) => (float[{result}] v{len(links)}) {{ {' '.join(lines)} }}"
    return optimized(text, weights=weights, **options)


def transposes(result):
    return ops(result).count("Transpose")


def test_a_split_and_a_merge_at_once():
    assert transposes(chain("6,4,5", (2, 0, 1), [5, 2, 12], (1, 2, 0), result="2,12,5")) == 0


def test_many_to_many():
    assert transposes(chain("6,4,5", (2, 0, 1), [5, 8, 3], (1, 2, 0), result="8,3,5")) == 0


def test_a_shuffle_between_two_changes_of_layout():
    links = (0, 2, 3, 1), [1, 4, 5, 2, 3], (0, 1, 2, 4, 3), [1, 4, 5, 6], (0, 3, 1, 2)
    assert transposes(chain("1,6,4,5", *links, result="1,6,4,5")) == 1


def test_symbolic_sizes():
    result = chain("n,7,4,3", (0, 2, 1, 3), [-1, 7, 3], (0, 2, 1), result="?,3,7")
    assert transposes(result) == 1


def test_sizes_without_common_factors_split_the_chain():
    result = chain("2,3", (1, 0), [2, 3], (1, 0), result="3,2")
    assert transposes(result) == 2
    assert "cuts across" in reasons(result, "merge_across_reshapes")


def test_the_rank_is_not_raised_unasked():
    links = (1, 0), [2, 3, 5, 14], (3, 1, 0, 2), [2, 7, 6, 5], (3, 1, 2, 0)
    assert transposes(chain("70,6", *links, result="5,7,6,2")) > 1
    assert transposes(chain("70,6", *links, result="5,7,6,2", max_rank=6)) == 1


def random_shape(rng, factors):
    cuts = sorted(rng.choices(range(len(factors) + 1), k=rng.randint(1, 4)))
    return tuple(math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_the_arithmetic_agrees_with_numpy(seed):
    rng = random.Random(seed)
    carried = merged = 0
    for _ in range(50):
        factors = rng.choices([2, 2, 3], k=5)
        before, after = random_shape(rng, factors), random_shape(rng, rng.sample(factors, 5))
        first, second = (tuple(rng.sample(range(len(s)), len(s))) for s in (before, after))
        x = np.arange(math.prod(factors)).reshape(before)
        if (perm := carry(before, after, first)) is not None:
            carried += 1
            assert np.array_equal(x.transpose(first).ravel(), x.reshape(after).transpose(perm).ravel())
        if both := Shuffle.of(before, first).then(Shuffle.of(after, second)):
            merged += 1
            want = x.transpose(first).reshape(after).transpose(second)
            assert np.array_equal(x.reshape(both.atoms).transpose(both.perm).ravel(), want.ravel())
    assert carried and merged
