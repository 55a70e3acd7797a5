"""No pass changes a last digit where a reader would show it."""

import numpy as np
import pytest

import passlens
from tests.harness import ops, optimized, parse, reasons

ROUND = np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4) * 41
NUMBERS = {"k": 41, "two": 2, "four": 4}


def rewritten(body, x=ROUND, **options):
    weights = {name: np.array(number, np.float32) for name, number in NUMBERS.items()}
    weights |= {"w": (4, 4), "axes": np.int64([2, 3]), "gain": np.ones(4, np.float32)}
    text = f"g (float[1,1,4,4] x) => (float[?,?,?,?] y) {{ {body} }}"
    return optimized(text, weights=weights, feeds={"x": x}, **options)


@pytest.fixture
def lacks_div(tmp_path):
    (path := tmp_path / "chip.toml").write_text('lacks = "Div"\n')
    return path


@pytest.mark.parametrize(
    "ending",
    ["y = Floor(d)", "i = Cast<to=6>(d)  y = Cast<to=1>(i)", "s = Sub(two, d)  a = Abs(s)  y = Log(a)"],
)
def test_no_legalization_changes_a_digit_that_shows(ending, lacks_div):
    result = rewritten(f"d = Div(x, k)  {ending}", target=lacks_div)
    assert "Div" in ops(result) and "last digit" in reasons(result)


@pytest.mark.parametrize(
    "body",
    [
        "d = Div(x, k)  y = Relu(d)",
        "d = Div(x, four)  y = Floor(d)",  # exact
        "m = MatMul(x, w)  r = Relu(m)  d = Div(r, k)  y = Floor(d)",  # round only by chance
    ],
)
def test_a_legalization_that_nothing_shows_is_made(body, lacks_div):
    assert "Div" not in ops(rewritten(body, target=lacks_div))


def test_a_step_makes_round_numbers_of_trained_ones(lacks_div):
    body = "m = MatMul(x, w)  r = Round(m)  d = Div(r, k)  y = Floor(d)"
    assert "Div" in ops(rewritten(body, target=lacks_div))


def test_no_opset_is_reached_at_that_price():
    model = parse("g (float[4] x) => (float[4] y) { h = HardSwish(x)  y = Ceil(h) }")
    assert ops(optimized(model, opset_to=13))[-1] == "Ceil"  # the same two roundings
    model = parse("g (float[4] x) => (float[4] y) { h = Gelu(x)  y = Ceil(h) }", 20)
    with pytest.raises(passlens.InputError, match="last digit"):
        passlens.optimize(model, opset=13)


CANCELLED = "d = Div({}, k)  m = Mul(d, two)  s = Sub(two, m)"


@pytest.mark.parametrize(
    "ending",
    [
        "r = ReduceMean(s, axes)  y = Log(r)",
        "r = ReduceL2(s, axes)  y = Reciprocal(r)",
        "r = GlobalAveragePool(s)  y = Log(r)",
        "r = Tanh(s)  y = Log(r)",
        "r = LayerNormalization(s, gain)  y = Log(r)",
        "y = LpNormalization(s)",
        "y = LayerNormalization<epsilon=1e-12>(s, gain)",
    ],
)
def test_regrouped_constants_miss_no_zero_that_shows(ending):
    result = rewritten(f"{CANCELLED.format('x')}  {ending}", x=np.full_like(ROUND, 41))
    assert "can magnify" in reasons(result, "merge_constant_arithmetic")


@pytest.mark.parametrize(("activation", "is_merged"), [("Softplus", True), ("Relu", False)])
def test_behind_trained_weights_a_sum_cancels_only_where_it_saturates(activation, is_merged):
    body = f"p = MatMul(x, w)  a = {activation}(p)  {CANCELLED.format('a')}  y = LpNormalization(s)"
    assert ("Div" not in ops(rewritten(body, x=ROUND / 400))) == is_merged
