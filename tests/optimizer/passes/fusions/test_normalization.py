import numpy as np
import pytest

from tests.harness import attribute, ops, optimized, reasons

STATISTICS = """
    mean = ReduceMean<axes=[AXES]>(x)
    d = Sub(x, mean)
    square = Pow(d, two)
    variance = ReduceMean<axes=[AXES]>(square)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
"""
TORCH = STATISTICS + "n = Div(d, deviation)  s = Mul(n, gain)  y = Add(s, bias)"
KERAS = STATISTICS.replace("Pow(d, two)", "Mul(d, d)") + (
    "r = Reciprocal(deviation)  k = Mul(r, gain)  a = Mul(x, k)  b = Mul(mean, k)"
    "  c = Sub(bias, b)  y = Add(a, c)"
)


def fused(body, axes="-1", shape="n,4,4", outputs="", gain=(4,), source="x", **options):
    return optimized(
        f"g (float[{shape}] {source}) => (float[?,?,?] y{outputs}) {{ {body.replace('AXES', axes)} }}",
        weights={"two": np.array(2, "f"), "epsilon": np.array(0.01, "f"), "gain": gain, "bias": (1, 1, 4)},
        **{"opset": 17, "passes": ["cleanup", "fusions"], **options},
    )


@pytest.mark.parametrize("body", [TORCH, KERAS, STATISTICS + "y = Div(d, deviation)"])
@pytest.mark.parametrize(("axes", "axis"), [("-1", -1), ("2, 1", -2)])
def test_each_spelling_is_one_operator(body, axes, axis):
    result = fused(body, axes)
    assert ops(result) == ["LayerNormalization"]
    assert attribute(result, "axis") == axis


def test_a_gain_along_another_axis_stays_outside():
    assert ops(fused(TORCH, gain=(4, 1))) == ["LayerNormalization", "Mul", "Add"]


@pytest.mark.parametrize(
    ("body", "axes"),
    [
        (TORCH, "1"),
        (TORCH, "0, 2"),
        (TORCH.replace("[AXES]>(square)", "[1]>(square)"), "2"),
        (TORCH.replace("Div(d,", "Div(x,"), "2"),
        (
            TORCH.replace("Pow(d, two)", "Mul(d, x)").replace("Add(variance, epsilon)", "Add(variance, two)"),
            "2",
        ),
    ],
)
def test_a_near_miss_stays(body, axes):
    assert "LayerNormalization" not in ops(fused(body, axes))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"opset": 13}, "needs opset 17"),
        ({"outputs": ", float[?,?,?] mean"}, "also read elsewhere"),
        ({"avoid_ops": ["LayerNormalization"]}, "--avoid-ops"),
    ],
)
def test_says_why_not(options, reason):
    assert reason in reasons(fused(TORCH, **options), "fuse_layer_norm")


def test_an_axis_of_unknown_size_has_no_gain_to_write():
    assert "unknown size" in reasons(fused(STATISTICS + "y = Div(d, deviation)", shape="2,3,m"))


def test_stays_apart_where_that_lets_two_transposes_cancel():
    body = f"x = Transpose<perm=[0,2,1]>(raw) {TORCH.replace('y =', 't =')} y = Transpose<perm=[0,2,1]>(t)"
    assert "LayerNormalization" not in ops(fused(body, source="raw", passes=None))
    assert "LayerNormalization" in ops(fused(body, source="raw"))


@pytest.mark.parametrize(("between", "fuses"), [("Erf(t)", False), ("MatMul(t, matrix)", True)])
def test_looks_past_neighbours_for_transposes_that_could_cancel(between, fuses):
    body = f"""turned = Transpose<perm=[0,2,1]>(raw)  x = Relu(turned)  {TORCH.replace("y =", "t =")}
        matrix = Constant<value = float[4,4] {{1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7}}>()
        u = {between}  y = Transpose<perm=[0,2,1]>(u)"""
    left = ops(fused(body, source="raw", passes=None))
    assert ("LayerNormalization" in left, "Transpose" in left) == (fuses, fuses)
