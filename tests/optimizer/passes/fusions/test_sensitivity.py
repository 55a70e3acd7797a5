"""Rewrites that are exact over the reals, and that floats or the file's size would not survive."""

import numpy as np
import pytest

from tests.harness import ops, optimized, parse, reasons

COUNTS = np.arange(1, 257, dtype=np.float32)


@pytest.mark.parametrize(
    "ending",
    [
        "y = Floor(q)",
        "r = Relu(q)  i = Cast<to=6>(r)  y = Cast<to=1>(i)",
        "e = Less(q, one)  y = Cast<to=1>(e)",
    ],
)
def test_a_reciprocal_stays_where_the_last_digit_counts(ending):
    result = optimized(
        f"""g (float[256] x, float[256] z) => (float[256] y) <float one = {{1}}> {{
            p = Reciprocal(z)  q = Mul(x, p)  {ending} }}""",
        feeds={"x": COUNTS, "z": COUNTS},
    )
    assert "last digit" in reasons(result, "fuse_reciprocal")


def test_constants_stay_apart_before_a_floor():
    result = optimized(
        """g (float[256] x) => (float[256] y) <float a = {41}, float b = {2}> {
            p = Div(x, a)  q = Mul(p, b)  y = Floor(q) }""",
        feeds={"x": COUNTS * 41},
    )
    assert ops(result) == ["Div", "Mul", "Floor"]


def test_a_large_offset_is_taken_off_before_anything_is_scaled():
    result = optimized(
        """g (float[256] x) => (float[256] y) <float m = {10000000}, float a = {0.37}, float b = {1.3}> {
            p = Sub(x, m)  q = Mul(p, a)  y = Mul(q, b) }""",
        feeds={"x": COUNTS + 1e7},
    )
    assert ops(result) == ["Sub", "Mul"]


@pytest.mark.parametrize("clip", ["Clip(p, low, high)", "Clip(p, low)"])
def test_merged_clips_treat_infinity_as_before(clip):
    result = optimized(
        f"""g (float[3] x) => (bool[3] y) <float low = {{-1}}, float high = {{inf}}> {{
            p = Relu(x)  c = {clip}  y = IsInf(c) }}""",
        feeds={"x": np.float32([np.inf, 1, -np.inf])},
    )
    assert ops(result) == ["Clip", "IsInf"]


@pytest.mark.parametrize(
    "body",
    [
        "a = Add(x, two)  b = Mul(a, large)  y = Mul(b, two)",
        "a = Mul(x, large)  b = Mul(a, two)  y = Pow(large, b)",
        "a = MatMul(x, w)  b = Add(a, large)  c = Flatten<axis=2>(b)  d = Mul(c, two)  y = MatMul(large, d)",
    ],
)
def test_no_copy_of_a_large_operand_bloats_the_file(body):
    model = parse(
        f"g (float[1,1] x) => (float[{'1' if 'MatMul' in body else '?,?'}] y) {{ {body} }}",
        weights={"two": np.float32([2]), "large": np.linspace(1, 2, 40_000, dtype=np.float32)}
        | ({"w": (1, 40_000)} if "MatMul" in body else {}),
    )
    assert optimized(model, atol=1e-4, skip_rule=["fuse_gemm"]).model.ByteSize() < model.ByteSize() + 32_000


def test_a_box_filter_divides_before_it_rounds():
    result = optimized(
        """g (float[1,1,16,16] x) => (uint8[1,1,14,14] y) <float nine = {9}> {
            total = Conv(x, ones)  mean = Div(total, nine)  y = Cast<to=2>(mean) }""",
        weights={"ones": np.ones((1, 1, 3, 3), np.float32)},
        feeds={"x": (COUNTS - 1).reshape(1, 1, 16, 16)},
    )
    assert "last digit" in reasons(result, "fuse_into_conv")


def test_a_large_number_that_comes_and_goes_is_no_bias():
    result = optimized(
        """g (float[1,2,3,3] x) => (float[1,2,3,3] y) <float large = {100000}> {
            c = Conv(x, w)  a = Add(c, large)  y = Sub(a, large) }""",
        weights={"w": (2, 2, 1, 1)},
    )
    assert ops(result) == ["Conv", "Add", "Sub"]


def branch(name, body):
    return f"{name}_branch = {name} () => (float[256] {name}_out) {{ {body.replace('out', f'{name}_out')} }}"


def loop(start, body):
    header = "b (int64 i, bool go, float[256] v) => (bool on, float[256] out)"
    return f"Loop(twice, , {start}) <body = {header} {{ on = Identity(go)  {body} }}>"


SCALED = "p = Div(x, a)  q = Mul(p, b)"


def behind(body, **weights):
    return optimized(
        f"""g (float[256] x, bool c) => (float[?] y)
            <float a = {{41}}, float b = {{2}}, int64 twice = {{2}}, int64[1] k = {{256}}> {{ {body} }}""",
        weights=weights,
        feeds={"x": COUNTS * 41, "c": np.array(True)},
    )


@pytest.mark.parametrize(
    "body",
    [
        f"{SCALED}  l, r = Split<num_outputs=2>(q)  y = Floor(r)",
        f"{SCALED}  s = SplitToSequence(q)  t = SequenceAt(s, twice)  y = Ceil(t)",
        f"{SCALED}  t = Where(c, q, x)  e = Equal(t, b)  y = Cast<to=1>(e)",
        f"{SCALED}  t = CumSum(q, axis)  y = Mod<fmod=1>(t, b)",
        f"{SCALED}  t = Sub(q, b)  y = Sign(t)",
        f"{SCALED}  t = ArgMax(q)  y = Cast<to=1>(t)",
        f"{SCALED}  t, at = TopK(q, k)  y = Cast<to=1>(at)",
        f"{SCALED}  t = QuantizeLinear(q, b)  y = Cast<to=1>(t)",
        f"{SCALED}  t = MatMul(q, eye)  y = Floor(t)",
        f"{SCALED}  t = Sub(q, b)  y = Sqrt(t)",
        f"{SCALED}  y = If(c) <{branch('then', 'out = Floor(q)')}, {branch('else', 'out = Neg(x)')}>",
        f"t = If(c) <{branch('then', 'p = Div(x, a)  out = Mul(p, b)')}, {branch('else', 'out = Neg(x)')}>"
        "  y = Floor(t)",
        f"{SCALED}  y = {loop('q', 'out = Floor(v)')}",
        f"y = {loop('x', 'f = Floor(v)  p = Div(f, a)  out = Mul(p, b)')}",
        f"{SCALED}  t0 = Abs(q)  {' '.join(f't{i + 1} = Max(t{i}, b)' for i in range(40))}  y = Floor(t40)",
    ],
)
def test_a_step_is_found_however_far_off(body):
    result = behind(body, eye=np.eye(256, dtype=np.float32), axis=np.array(0))
    assert "last digit" in reasons(result, "merge_constant_arithmetic")


@pytest.mark.parametrize(
    "ending",
    [
        "t = MatMul(q, trained)  u = ArgMax(t)  y = Cast<to=1>(u)",
        "y, at = TopK(q, k)",
        "s = Shape(q)  u = Cast<to=1>(s)  f = Floor(u)  y = Add(q, f)",
    ],
)
def test_a_step_that_no_round_number_reaches_is_no_obstacle(ending):
    assert "Div" not in ops(behind(f"{SCALED}  {ending}", trained=(256, 8)))


@pytest.mark.parametrize(("weights", "fuses"), [((4, 4, 3), True), (np.ones((4, 4, 3), np.float32), False)])
def test_before_a_step_only_trained_weights_take_a_batch_norm(weights, fuses):
    result = optimized(
        """g (float[1,4,8] x) => (float[1,4,6] y) {
            c = Conv(x, w)  n = BatchNormalization(c, k, k, k, v)  y = Floor(n) }""",
        weights={"w": weights, "k": (4,), "v": np.full(4, 9, np.float32)},
    )
    assert ("BatchNormalization" not in ops(result)) == fuses


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("fuse_gelu", "p = Div(x, root)  e = Erf(p)  a = Add(e, one)  m = Mul(a, x)  q = Div(m, two)"),
        ("fuse_hard_swish", "p = Add(x, three)  c = Clip(p, zero, six)  m = Mul(c, x)  q = Div(m, six)"),
        ("fuse_hard_sigmoid", "p = Add(x, three)  c = Clip(p, zero, six)  q = Div(c, six)"),
        ("fuse_mean", "p = ReduceSum(x, axes)  q = Div(p, six)"),
        (
            "fuse_layer_norm",
            "m = ReduceMean(x, axes)  d = Sub(x, m)  s = Mul(d, d)  v = ReduceMean(s, axes)"
            "  e = Add(v, one)  r = Sqrt(e)  q = Div(d, r)",
        ),
    ],
)
def test_a_formula_stays_written_out_before_a_step(rule, body):
    numbers = {"zero": 0, "one": 1, "root": 2**0.5, "two": 2, "three": 3, "six": 6}
    result = optimized(
        f"g (float[6] x) => (float[?] y) {{ {body}  t = Mul(q, k)  y = Ceil(t) }}",
        opset=20,
        weights={name: np.array(n, np.float32) for name, n in numbers.items()}
        | {"axes": np.int64([0]), "k": np.full(6, 6, np.float32)},
        feeds={"x": COUNTS[:6] - 4},
        target="onnxruntime" if rule == "fuse_hard_sigmoid" else None,
    )
    assert "last digit" in reasons(result, rule)
