import itertools
import math
import operator
import random

import pytest

from optimizer.ir.dims import as_factor, evaluate, exact_quotient, format_shape, nominal, symbol
from optimizer.shapes.arithmetic import (
    broadcast,
    ceil_div,
    floor_div,
    maximum,
    minimum,
    modulo,
    shortened,
    trunc_div,
)
from optimizer.shapes.bounds import at_least, require


@pytest.fixture
def h():
    return symbol(1, "h", 224)


@pytest.fixture
def w():
    return symbol(2, "w", 224)


def test_nested_divisions_collapse(h):
    assert floor_div(floor_div(h, 2), 2) == floor_div(h, 4)
    assert ceil_div(ceil_div(h, 2), 4) == floor_div(h + 7, 8)
    assert floor_div(6 * h + 9, 6) == h + 1


def test_equal_sizes_are_one_object_within_a_model(h, w):
    assert (h + w) * (h - w) is h * h - w * w
    assert floor_div(3 + h, w) is floor_div(h + 3, w)
    assert symbol(1, "h", 224) + 1 != h + 1


def test_a_division_is_not_undone_by_a_product(h):
    assert floor_div(h, 2) * 2 != h


def test_padding_to_a_multiple_has_one_form(h):
    assert h + modulo(7 - modulo(h, 7), 7) == 7 * ceil_div(h, 7)
    quarter = floor_div(h, 4)
    assert shortened(quarter + modulo(quarter, 2)) == 2 * ceil_div(quarter, 2)


def test_products_divide_exactly(h, w):
    assert exact_quotient(floor_div(h, 4) * floor_div(w, 4) * 96, floor_div(h, 4)) == 96 * floor_div(w, 4)
    assert exact_quotient((h - 2) * (w - 2) * 3, h - 2) == 3 * w - 6
    assert exact_quotient(h * w + 1, h) is None
    assert exact_quotient(3 * h, 2) is None


def test_a_size_may_be_zero_until_the_model_needs_more(h):
    assert minimum(h, 1) != 1 and not at_least(h, 8)
    assert require(floor_div(h, 4) - 1, 1)
    assert at_least(h, 8) and not at_least(h, 9)
    assert minimum(h, 1) == 1


def test_unequal_sizes_broadcast_to_neither(h, w):
    assert broadcast(h, w) == broadcast(w, h) not in (h, w)
    assert broadcast(broadcast(h, w), w) == broadcast(h, w)
    assert broadcast(h, minimum(h, 512)) == h


def test_sizes_read_as_formulas(h, w):
    shape = (4 * h + 1, floor_div(h, 4), floor_div(h + 3, 4) * w, 5 - w, 96)
    assert format_shape(shape) == "[4·h + 1, h/4, w·((h + 3)/4), 5 - w, 96]"


def test_nominal_sizes_are_never_zero(h):
    assert (nominal(floor_div(h, 4)), nominal(floor_div(h, 1000))) == (56, 1)


OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (lambda a, b: shortened(a - b), operator.sub),
    (minimum, min),
    (maximum, max),
    (floor_div, operator.floordiv),
    (ceil_div, lambda a, b: -(-a // b)),
    (trunc_div, lambda a, b: int(math.copysign(1, a * b)) * (abs(a) // abs(b))),
    (modulo, operator.mod),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_expressions_agree_with_integers(seed, h, w):
    rng = random.Random(seed)
    points = list(itertools.product([0, 1, 2, 5, 12, 31], [0, 1, 3, 8]))
    pool = [(h, [p[0] for p in points]), (w, [p[1] for p in points])]
    for _ in range(14):
        number = rng.choice([-7, -2, -1, 1, 2, 2, 3, 4, 7])
        (a, lefts), (b, rights) = (
            rng.choice(pool),
            rng.choice([rng.choice(pool), (number, [number] * len(points))]),
        )
        symbolic, concrete = rng.choice(OPERATIONS[: 6 if 0 in rights else None])
        dim, wanted = symbolic(a, b), list(map(concrete, lefts, rights))
        for (height, width), value in zip(points, wanted, strict=True):
            assert evaluate(dim, {as_factor(h): height, as_factor(w): width}.get) == value, dim
        assert not at_least(dim, min(wanted) + 1) and not at_least(-dim, 1 - max(wanted)), dim
        pool.append((dim, wanted))
