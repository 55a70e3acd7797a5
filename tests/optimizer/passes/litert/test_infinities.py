import numpy as np
import pytest

from tests.harness import parse
from tests.interpreter import converted, operators

FEEDS = {"x": np.ones((2, 3), np.float32), "keep": np.array([[True, False, True], [False] * 3])}


def masked(rest):
    text = f"""g (float[2,3] x, bool[2,3] keep) => (float[2,3] y) {{
        m = Where(keep, zero, low)  t = Tanh(x)  s = Add(t, m)  {rest}
    }}"""
    numbers = {"zero": 0, "low": -np.inf, "half": 0.5}
    return parse(text, weights={name: np.array(each, np.float32) for name, each in numbers.items()})


@pytest.mark.parametrize(
    "rest",
    [
        "y = Mul(s, half)",
        "p = Softmax(s)  n = IsNaN(p)  y = Where(n, zero, p)",
        "top = ReduceMax(s)  e = Equal(s, low)  y = Where(e, top, t)",
    ],
)
def test_the_infinity_of_a_mask_stays_where_it_shows(rest):
    converted(masked(rest), feeds=FEEDS)


def test_nothing_is_added_before_a_plain_softmax():
    feeds = FEEDS | {"keep": np.eye(2, 3, dtype=bool)}
    assert "MINIMUM:float32" not in operators(converted(masked("y = Softmax(s)"), feeds=feeds)[1])


@pytest.mark.parametrize(
    "body",
    [
        "c = Clip(x, low, high)",
        "c = Clip(x, low, limit)",
        "c = Max(x, low)",
        "c = Min(x, row)",
        "t = Mul(row, limit)  c = Max(t, gaps)",
        "c = Max(x, limit)",
        "t = Mul(row, limit)  c = Min(x, t)",
        "c = HardSigmoid(x)",
        "s = Add(x, huge)  c = Sigmoid(s)",
        "s = Add(x, mask)  e = Equal(s, mask)  c = Where(e, low, s)",
    ],
)
def test_a_bound_keeps_a_nan(body):
    """As in `nan_to_num(clamp(x))`."""
    text = f"g (float[3] x, float limit) => (float[3] y) {{ {body}  n = IsNaN(c)  y = Where(n, fill, c) }}"
    numbers = {"low": 0.5, "high": 2, "fill": 7, "gaps": [0, np.nan, 9]}
    numbers |= {"row": [1, 2, 3], "huge": [0, 0, 1e30], "mask": [0, 0, -np.inf]}
    weights = {name: np.array(each, np.float32) for name, each in numbers.items()}
    feeds = {"x": np.array([np.nan, 4, -1], np.float32), "limit": np.array(2, np.float32)}
    converted(parse(text, weights=weights), feeds=feeds)


def test_nothing_is_added_to_a_maximum_that_nobody_tests():
    model = parse("g (float[3] x, float[3] z) => (float[3] y) { y = Max(x, z) }")
    assert operators(converted(model)[1]) == ["MAXIMUM:float32"]


@pytest.mark.parametrize("other", [(2, 2, 2, 2, 3), (2, 1, 2, 1, 3), (1, 2, 1, 2, 1), (3,)])
def test_a_tested_maximum_keeps_the_nan_of_either_operand_at_any_rank(other):
    shape, rng = (2, 2, 2, 2, 3), np.random.default_rng(0)
    ports = f"(float{list(shape)} x, float{list(other)} z) => (bool{list(shape)} y)"
    feeds = {name: rng.normal(size=each).astype(np.float32) for name, each in (("x", shape), ("z", other))}
    feeds["x"].flat[-1] = feeds["z"].flat[0] = np.nan
    converted(parse(f"g {ports} {{ m = Max(x, z)  y = IsNaN(m) }}"), feeds=feeds)
