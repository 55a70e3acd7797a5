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
