import numpy as np
import pytest

from tests.harness import ops, optimized, reasons

WEIGHTS = {
    "zero": np.array(0, np.float32),
    "one": np.array(1, np.float32),
    "four": np.array(4, np.float32),
    "ones": np.ones(4, np.float32),
    "more": np.ones((2, 1, 1), np.float32),
    "magic": np.array(1.5 * 2**23, np.float32),
    "last": np.int64([-1]),
    "first": np.int64([0]),
    "k": (4,),
    "j": (4,),
}


def fused(body, shape="?,?", **options):
    text = f"g (float[n,4] x, float[4] v) => (float[{shape}] y) {{ {body} \n y = Atan(t) }}"
    return optimized(text, weights=WEIGHTS, passes=["cleanup", "fusions"], every_step=True, **options)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("t = Add(zero, x)", []),
        ("t = Sub(x, zero)", []),
        ("t = Mul(ones, x)", []),
        ("t = Div(x, one)", []),
        ("t = Pow(x, one)", []),
        ("t = Sub(zero, x)", ["Sub"]),
        ("t = Div(one, x)", ["Div"]),
        ("a = Mul(x, four)  t = Div(a, four)", []),
        ("a = Mul(x, k)  t = Div(a, four)", ["Mul"]),
        ("a = Mul(x, k)  b = Add(a, j)  c = Mul(b, four)  t = Sub(one, c)", ["Mul", "Add"]),
        ("a = Add(x, magic)  t = Sub(a, magic)", ["Add", "Sub"]),
        ("a = Reciprocal(v)  t = Mul(a, x)", ["Div"]),
        ("a = Div(one, v)  t = Mul(x, a)", ["Div"]),
        ("a = Div(four, v)  t = Mul(x, a)", ["Div", "Mul"]),
        ("a = ReduceSum(x, last)  t = Div(a, four)", ["ReduceMean"]),
        ("a = ReduceSum(x, first)  t = Div(a, four)", ["ReduceSum", "Div"]),
        ("a = Neg(x)  t = Neg(a)", []),
        ("a = Less(x, v)  b = Not(a)  t = Where(b, x, v)", ["Less", "Where"]),
        ("s = Shape(x)  e = Expand(v, s)  t = Add(x, e)", ["Add"]),
        ("s = Shape(x)  e = Expand(v, s)  t = Add(v, e)", ["Shape", "Expand", "Add"]),
        ("s = Shape(x)  e = ConstantOfShape<value = float[1] {1}>(s)  t = Mul(x, e)", []),
        ("s = Shape(x)  e = Expand(four, s)  t = Div(e, x)", ["Div"]),
        ("s = Shape(x)  e = Expand(one, s)  t = Mul(v, e)", ["Shape", "Expand", "Mul"]),
        ("s = Shape(x)  e = Expand(one, s)  n = ReduceSum(e, last)  t = Div(x, n)", ["Div"]),
    ],
)
def test_leaves_only_what_is_needed(body, left):
    assert ops(fused(body)) == [*left, "Atan"]


def test_a_one_that_broadcasts_stays():
    assert "broadcast" in reasons(fused("t = Mul(x, more)", "?,?,?"), "drop_neutral_operand")


def test_times_zero_keeps_nan_and_infinity():
    feeds = {"x": np.float32([[np.nan, np.inf, -1, 1]]), "v": np.ones(4, np.float32)}
    result = fused("t = Mul(x, zero)", feeds=feeds)
    assert "NaN" in reasons(result, "drop_neutral_operand")


def test_plus_zero_stays_before_a_division():
    feeds = {"x": np.float32([[-0.0, 0.0, -1, 1]]), "v": np.ones(4, np.float32)}
    result = fused("a = Add(x, zero)  b = Mul(a, v)  t = Div(v, b)", feeds=feeds)
    assert "-0" in reasons(result, "drop_neutral_operand")


@pytest.mark.parametrize("dtype", ["int64", "float16"])
def test_integer_and_half_precision_arithmetic_is_not_regrouped(dtype):
    result = optimized(
        f"g ({dtype}[4] x) => ({dtype}[4] y) {{ a = Div(x, k)  y = Mul(a, k) }}",
        weights={"k": np.array(3, dtype)},
    )
    assert ops(result) == ["Div", "Mul"]


@pytest.mark.parametrize(
    ("fill", "left"), [(0, ["LSTM"]), (1, ["Shape", "Concat", "ConstantOfShape", "LSTM"])]
)
def test_a_recurrent_layer_needs_no_state_of_zeros(fill, left):
    result = optimized(
        f"""g (float[3,n,2] x) => (float[3,1,n,4] y) <int64[1] one = {{1}}, int64[1] four = {{4}}> {{
            batch = Shape<start=1, end=2>(x)
            dims = Concat<axis=0>(one, batch, four)
            state = ConstantOfShape<value = float[1] {{{fill}}}>(dims)
            y = LSTM<hidden_size=4>(x, w, r, , , state, state)
        }}""",
        weights={"w": (1, 16, 2), "r": (1, 16, 4)},
        passes=["fusions"],
    )
    assert ops(result) == left
