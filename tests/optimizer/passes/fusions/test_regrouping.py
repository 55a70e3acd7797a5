"""Masks, epsilons and round numbers give the same results, element by element, however they are chained."""

import random

import numpy as np
import pytest

from tests.harness import ops, optimized, parse, reasons, run, seeded

TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16}
ROUND = [0, 1, -1, 1, 2, 0.5, 3, 41, 82, 255, 0.1, 1 / 3]
LAYERS = {
    "none": "t0 = Identity(x)",
    "Conv": "t0 = Conv(x, filters)",
    "Conv with a bias": "t0 = Conv(x, filters, offsets)",
    "ConvTranspose": "t0 = ConvTranspose(x, filters, offsets)",
    "MatMul": "t0 = MatMul(x, matrix)",
    "Gemm": "rows = Flatten<axis=2>(x)  dense = Gemm(rows, matrix, offsets)  t0 = Identity(dense)",
}
MOVES = [
    "{out} = Transpose({x})",
    "{out}a, {out}b = Split<axis=0>({x})  {out} = Concat<axis=0>({out}b, {out}a)",
    "{out}s = SequenceConstruct({x})  {out} = ConcatFromSequence<axis=0>({out}s)",
    "{out}s = Shape({x})  {out}f = Flatten({x})  {out} = Reshape({out}f, {out}s)",
]


def same_elements(model, x, slack=1e-4, **options):
    """The result, once each element of its output is close to the original's."""
    result = optimized(model, feeds={"x": x}, atol=max(slack, 1e-3), **options)
    np.testing.assert_allclose(run(result.model, {"x": x})[0], run(model, {"x": x})[0], slack, slack)
    return result


def chain(body, dtype="float", opset=17, **constants):
    """A model from x[n,2,2] to y, with weights that hand x on as it is."""
    eye = np.eye(2)
    arrays = {"matrix": eye, "filters": eye[..., None], "offsets": [1, -1], "one": 1, **constants}
    weights = {name: np.array(value, TYPES[dtype]) for name, value in arrays.items()}
    shape = "?,?" if "Gemm" in body else "?,?,?"
    return parse(f"g ({dtype}[n,2,2] x) => ({dtype}[{shape}] y) {{ {body} }}", opset, weights)


def grid(values, dtype="float"):
    return np.array([[[a, a], [b, a]] for a in values for b in values], TYPES[dtype])


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("low", [-1e3, -1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_mask_does_not_swallow_a_bias(layer, low):
    body = f"{LAYERS[layer]}  inverse = Sub(one, t0)  mask = Mul(inverse, low)  y = Add(bias, mask)"
    result = same_elements(chain(body, low=low, bias=0.0123), grid([0, 1]), 1e-6)
    assert ops(result)[-2:] == ["Mul", "Add"]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_bias_is_not_added_to_a_mask(layer):
    body = f"{LAYERS[layer]}  a = Add(t0, bias)  m = Add(a, low)  y = Softmax(m)"
    same_elements(chain(body, low=-1e5, bias=0.0123), grid(ROUND))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "ending", ["y = Log(r)", "y = Div(one, r)", "y = Pow(r, power)", "y = Mul(r, large)"]
)
@pytest.mark.parametrize("epsilon", [1e-12, 1e-8, 1e-5])
def test_an_epsilon_survives(layer, ending, epsilon):
    body = f"{LAYERS[layer]}  q = Sub(one, t0)  s = Mul(q, k)  r = Add(s, eps)  {ending}"
    same_elements(chain(body, k=3, eps=epsilon, power=-0.5, large=1e9), grid([0, 0.5, 1]))


def test_an_epsilon_survives_where_nothing_is_seen_to_need_it():
    result = same_elements(chain("q = Sub(one, x)  s = Mul(q, k)  y = Add(s, eps)", k=2, eps=1e-8), grid([1]))
    assert "would make 0 of 1, and not 1e-08" in reasons(result, "merge_constant_arithmetic")


@pytest.mark.parametrize(
    "factors", [(1e30, 1e30, 1e-30), (3e38, 0.5, 0.5), (1e-30, 1e-30, 1e30), (1e-30, 1e-30, 3)]
)
def test_overflow_and_underflow_stay_as_they_are(factors):
    model = chain("p = Mul(x, a)  q = Mul(p, b)  y = Mul(q, c)", **dict(zip("abc", factors, strict=True)))
    x = grid([0, 1, 2])
    np.testing.assert_allclose(run(same_elements(model, x).model, {"x": x}), run(model, {"x": x}), 1e-6)


def test_a_mask_is_not_hoisted_into_weights():
    body = "p = MatMul(x, matrix)  q = Add(p, offsets)  t = Transpose(q)  y = Mul(t, low)"
    result = same_elements(chain(body, matrix=[[0.3, 0.3], [0.7, 0.7]], low=-1e9), grid([0, 1]))
    assert "swallow" in reasons(result, "hoist_scale")


def test_a_large_factor_does_not_meet_terms_that_cancel():
    model = chain("p = MatMul(x, matrix)  y = Mul(p, low)", matrix=[[3, 3], [-1, -1]], low=-1.1e9)
    assert "magnify" in reasons(same_elements(model, np.float32([[[1, 3], [7, 21]]])), "fuse_into_matmul")


def test_a_ramp_with_an_epsilon_is_no_hard_sigmoid():
    body = "p = Add(x, start)  q = Mul(p, k)  c = Clip(q, zero, one)  r = Add(c, eps)  y = Log(r)"
    result = same_elements(
        chain(body, start=-0.1, k=41, zero=0, eps=1e-9), grid([0.1, 0.2]), target="onnxruntime"
    )
    assert "HardSigmoid" not in ops(result)


def test_a_formula_whose_terms_cancel_is_no_gelu():
    body = "p = Div(x, root)  e = Erf(p)  a = Add(e, up)  b = Add(a, down)  y = Mul(b, h)  h = Mul(x, half)"
    model = chain(body, opset=20, root=2**0.5, up=1e7, down=1 - 1e7, half=0.5)
    assert "Gelu" not in ops(same_elements(model, grid(ROUND)))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("p = Div(x, full)  q = Sub(p, mean)  y = Div(q, deviation)", ["Mul", "Add"]),
        ("p = Sub(x, full)  q = Div(p, full)  y = Mul(q, deviation)", ["Mul", "Add"]),
        ("p = Mul(x, two)  q = Mul(p, two)  y = Floor(q)", ["Mul", "Floor"]),
        ("p = Conv(x, filters)  q = Add(p, mean)  y = Floor(q)", ["Conv", "Floor"]),
        ("p = Conv(x, filters, offsets)  q = Mul(p, deviation)  y = Add(q, mean)", ["Conv"]),
    ],
)
def test_what_is_harmless_is_still_regrouped(body, left):
    model = chain(body, full=255, two=2, mean=[[0.485], [0.456]], deviation=[[0.229], [0.224]])
    assert ops(same_elements(model, grid(ROUND))) == left


def random_chain(seed):
    draw = random.Random(seed)
    dtype = draw.choice(["float"] * 4 + ["double", "float16"])
    layer = draw.choice(["none", "MatMul", "Gemm"] if dtype == "double" else list(LAYERS))
    info = np.finfo(TYPES[dtype])
    special = [-100, -1e4, float(info.min), -np.inf, 1e-3, 1e-5, *[-1e9, 1e-8, 1e-12] * (dtype != "float16")]
    lines, constants = [LAYERS[layer]], {"offsets": draw.choices(ROUND, k=2)}
    length = draw.randint(2, 5)
    for i in range(length):
        x, out = f"t{i}", f"t{i + 1}"
        if draw.random() < 0.15:
            lines.append(draw.choice(MOVES[1:]).format(x=x, out=out))
            continue
        op, pool = draw.choice(["Add", "Sub", "Mul", "Div"]), draw.choice([ROUND, ROUND, special])
        pair = draw.choices(pool, k=2)
        constants[f"c{i}"] = draw.choice([pair[0], pair[0], pair if layer == "Gemm" else np.c_[pair]])
        operands = f"c{i}, {x}" if op != "Div" and draw.random() < 0.4 else f"{x}, c{i}"
        lines.append(f"{out} = {op}({operands})")
    lines.append(draw.choice(MOVES).format(x=f"t{length}", out="last"))
    endings = ["Identity", "Identity", "Floor", "Sign", "Log", "Sqrt", "Reciprocal", "Softmax"]
    lines.append(f"y = {draw.choice(endings)}(last)")
    return chain("  ".join(lines), dtype, **constants), grid(ROUND, dtype)


@seeded(80, fires="merge_constant_arithmetic fuse_into_conv fuse_into_matmul")
def test_random_chains_keep_each_element(seed):
    model, x = random_chain(seed)
    return same_elements(model, x, 2e-2 if x.dtype == np.float16 else 1e-4)


def test_a_zero_keeps_its_sign_before_a_division():
    result = same_elements(chain("p = MatMul(x, matrix)  n = Neg(p)  y = Reciprocal(n)"), grid([0, 1]))
    assert "sign" in reasons(result, "fuse_into_matmul")


@pytest.mark.parametrize("layer", ["MatMul", "Gemm"])
@pytest.mark.parametrize(("bias", "ending"), [(1e-8, "Log"), (-1e5, "Softmax")])
def test_a_long_sum_does_not_start_at_an_epsilon_or_a_mask(layer, bias, ending):
    weights = {"w": np.repeat(np.float32([[1, 1], [-1, -1]]), 300, 0), "b": np.full(2, bias, np.float32)}
    text = f"g (float[1,600] x) => (float[1,2] y) {{ p = {layer}(x, w)  a = Add(p, b)  y = {ending}(a) }}"
    assert "Add" in ops(same_elements(parse(text, weights=weights), np.ones((1, 600), np.float32)))
