import numpy as np
import pytest

from tests.harness import attribute, ops, optimized, reasons

NUMBERS = {
    "zero": 0, "half": 0.5, "one": 1, "three": 3, "five": 5, "six": 6, "sixth": 1 / 6, "root": 2**0.5,
    "inverse": 0.5**0.5, "slope": (2 / np.pi) ** 0.5, "cube": 0.044715, "near": 1.41,
}  # fmt: skip
GELU = "a = Div(x, root)  e = Erf(a)  b = Add(e, one)  c = Mul(x, b)  y = Mul(c, half)"
RAMP = "a = Add(x, three)  c = Clip(a, zero, six)"
SWISH = f"{RAMP}  m = Mul(x, c)  y = Div(m, six)"


def fused(body, dtype="float32", opset=20, target=None, **options):
    kind = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    return optimized(
        f"g ({kind}[4,8] x) => ({kind}[4,8] y) {{ {body} }}",
        weights={name: np.array(number, dtype) for name, number in NUMBERS.items()},
        feeds={"x": np.linspace(-8, 8, 32, dtype=dtype).reshape(4, 8)},
        opset=opset,
        atol=2e-3 if dtype == "float16" else 1e-6,
        passes=["fusions"],
        target=target,
        **options,
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("body", "left"),
    [
        (GELU, "Gelu"),
        ("h = Mul(half, x)  a = Mul(x, inverse)  e = Erf(a)  b = Add(one, e)  y = Mul(h, b)", "Gelu"),
        (
            """p = Pow(x, three)  q = Mul(p, cube)  s = Add(x, q)  a = Mul(s, slope)
            t = Tanh(a)  b = Add(t, one)  h = Mul(b, half)  y = Mul(x, h)""",
            "Gelu",
        ),
        (SWISH, "HardSwish"),
        (f"{RAMP}  m = Mul(c, sixth)  y = Mul(m, x)", "HardSwish"),
        ("h = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, h)", "HardSwish"),
        ("r = Relu(x)  y = Clip(r, , six)", "Clip"),
        ("r = Relu(x)  y = Relu(r)", "Relu"),
    ],
)
def test_a_formula_becomes_its_operator(body, left, dtype):
    assert ops(fused(body, dtype)) == [left]


@pytest.mark.parametrize(
    "body",
    [
        GELU.replace("root", "near"),
        GELU.replace("half", "six"),
        GELU.replace("Mul(x, b)", "Mul(a, b)"),
        GELU.replace("Erf", "Tanh"),
        SWISH.replace("Div(m, six)", "Div(m, five)"),
        SWISH.replace("Div(m, six)", "Div(six, m)"),
        SWISH.replace("zero", "one"),
        "h = HardSigmoid(x)  y = Mul(x, h)",
        "r = Clip(x, zero, one)  y = Clip(r, five, six)",
    ],
)
def test_a_near_miss_stays(body):
    assert not fused(body).steps


def test_an_older_opset_is_named():
    assert "needs opset 20 and the model has 17" in reasons(fused(GELU, opset=17))


def test_no_operator_that_runtimes_lack_for_the_type():
    assert "float64" in reasons(fused(SWISH, "float64"))


@pytest.mark.parametrize("options", [{"opset": 13}, {"avoid_ops": ["HardSwish"]}])
def test_without_hard_swish_a_hard_sigmoid_does_most_of_it(options):
    result = fused(SWISH, target="onnxruntime", **options)
    assert ops(result) == ["HardSigmoid", "Mul"]
    assert attribute(result, "beta") == 0.5


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("body", "left"), [(f"{RAMP}  y = Div(c, six)", []), (SWISH, ["Mul"])])
def test_only_a_target_that_asks_gets_a_hard_sigmoid(body, left, dtype):
    assert not fused(body, dtype, opset=13).steps
    assert ops(fused(body, dtype, opset=13, target="onnxruntime")) == ["HardSigmoid", *left]


def test_clips_merge_when_their_bounds_are_attributes():
    assert ops(fused("r = Relu(x)  y = Clip<max=6.0>(r)", opset=9)) == ["Clip"]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("r = Relu(f)  y = Clip(r, , six)", "Clip"),
        ("s = HardSigmoid<alpha=0.16666667>(f)  y = Mul(f, s)", "HardSwish"),
    ],
)
def test_after_a_foreign_operator_the_type_is_that_of_the_output(body, left):
    result = optimized(
        f"""<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[8] x) => (float[8] y) <float six = {{6}}> {{ f = com.microsoft.Gelu(x)  {body} }}"""
    )
    assert ops(result) == ["Gelu", left]
