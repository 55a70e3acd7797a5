"""What stops Rockchip's build: the rewrites, and the forecast. None of this runs its compiler."""

import numpy as np
import pytest

import passlens
from optimizer.analysis.forecast import forecast_at
from optimizer.analysis.forecast.following import Forecaster
from tests.harness import ops, optimized, parse, reasons, run
from tests.optimizer.passes.legalize.cases import model_of


def branching(then, other="b = Sigmoid(x)", shape="2,4", **weights):
    text = f"""g (float[2,4] x, bool[1] c, int64 n) => (float[?,?] y) {{
        y = If(c) <then_branch = t () => (float[{shape}] a) {{ {then} }},
                   else_branch = e () => (float[2,4] b) {{ {other} }}> }}"""
    return parse(text, weights={name: np.asarray(each) for name, each in weights.items()})


NESTED = """a = If(c) <then_branch = u () => (float[2,4] p) { p = Tanh(x) },
                       else_branch = v () => (float[2,4] q) { q = Relu(x) }>"""


@pytest.mark.parametrize("then", ["a = Log(x)", "a = Gather<axis=1>(x, i)", NESTED])
def test_an_if_on_data_becomes_a_where(then):
    model = branching(then, i=[3, 0, -1, 1])
    result = optimized(model, target="rknn")
    assert "If" not in ops(result)
    assert (result.forecast.before.verdict, result.forecast.after.verdict) == ("will not build", None)
    for condition in (True, False):
        feeds = {"x": np.float32([[-1, 0, 1, 2]] * 2), "c": np.array([condition]), "n": np.array(0)}
        np.testing.assert_array_equal(run(result.model, feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("then", "shape", "reason"),
    [
        ("a = Transpose(x)", "4,2", "same fixed shape"),
        ("r = Gather(x, n) a = Add(x, r)", "2,4", "may need the condition"),
        ("q = Div(n, n) f = Cast<to=1>(q) a = Add(x, f)", "2,4", "may need the condition"),
        ("a = RandomNormalLike(x)", "2,4", "may need the condition"),
    ],
)
def test_an_if_stays_where_its_condition_may_guard_a_branch(then, shape, reason):
    result = passlens.optimize(branching(then, shape=shape), target="rknn")
    assert ops(result) == ["If"]
    assert reason in reasons(result, "if_as_where")
    lines, report = "\n".join(result.forecast.lines()), result.report()["target"]
    assert "The result will not build:\n  " in lines
    assert report["fails"]["after"].startswith("will not build: ")
    assert "If" in [each["op"] for each in report["failing_nodes"]]
    assert "If" not in [each["op"] for each in report["cpu_nodes"]]


def joint_projection(gemm="Gemm(f, w, b)", weights="p = Softmax(d)", w=(8, 24)):
    body = f"""f = Reshape(x, rows)  g = {gemm}  j = Reshape(g, joint)
        q, k, v = Split<axis=2, num_outputs=3>(j)
        q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
        qt = Transpose<perm=[0,2,1,3]>(q4)  kt = Transpose<perm=[0,2,3,1]>(k4)
        vt = Transpose<perm=[0,2,1,3]>(v4)
        d = MatMul(qt, kt)  {weights}  o = MatMul(p, vt)
        t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, rows)"""
    return model_of("float[2,5,8] x", body, rows=[-1, 8], joint=[2, 5, 24], heads=[2, 5, 2, 4], w=w, b=(24,))


@pytest.mark.parametrize(
    ("model", "verdict"),
    [
        (joint_projection(), "will not build"),
        (joint_projection("Gemm<transB=1>(f, w, b)", w=(24, 8)), "will not build"),
        (joint_projection(weights="s = Softmax(d) p = Cast<to=1>(s)"), None),  # until the idle Cast goes
    ],
)
def test_the_projection_of_queries_keys_and_values_is_no_gemm(model, verdict):
    result = optimized(model, target="rknn", every_step=True)
    assert ops(result)[:3] == ["MatMul", "Add", "Split"]
    assert "Cast" not in ops(result)
    assert (result.forecast.before.verdict, result.forecast.after.verdict) == (verdict, None)


def test_a_projection_stays_a_gemm_without_a_bias_or_with_a_factor():
    assert "Gemm" in ops(optimized(joint_projection("Gemm(f, w)"), target="rknn"))
    scaled = optimized(joint_projection("Gemm<beta=2.0>(f, w, b)"), target="rknn")
    assert "scales" in reasons(scaled, "unflatten_joint_projection")
    assert scaled.forecast.after.verdict is None


@pytest.mark.parametrize(
    ("body", "opset", "before", "after"),
    [
        ("NonZero(x)", 18, "will not build", "will not build"),
        ("r = RandomUniformLike(x) y = Add(x, r)", 18, "will not build", "will not build"),
        ("Relu(x)", 20, "will not build", None),
        ("LayerNormalization(x, w)", 18, "will not build", None),
        ("t = Tanh(x) y = PRelu(x, t)", 18, "will not build", None),
        ('Einsum<equation="a b c, c -> a b">(x, w)', 18, "will not run", None),
        ("Mod<fmod=1>(x, w)", 18, "will not run", "will not run"),
        ("Sin(x)", 18, None, None),
    ],
)
def test_the_forecast_says_what_will_fail(body, opset, before, after):
    result = passlens.optimize(model_of("float[2,3,4] x", body, opset, w=(4,)), target="rknn")
    assert (result.forecast.before.verdict, result.forecast.after.verdict) == (before, after)
    forecaster = Forecaster(result.trace.at(0), result.options.back_end)
    for k in range(1, len(result.steps) + 1):
        forecaster.advance()
        assert forecaster.deployment() == forecast_at(result.trace.at(k), result.options.back_end)


def test_an_if_on_sizes_is_no_failure():
    text = """g (float[N,4] x) => (float[?,4] y) { s = Size(x)  c = Greater(s, n)
        z = If(c) <then_branch = t () => (float[N,4] a) { a = Relu(x) },
                   else_branch = e () => (float[N,4] b) { b = Tanh(x) }>  y = Sigmoid(z) }"""
    result = passlens.optimize(parse(text, weights={"n": np.array(9)}), target="rknn")
    assert result.report()["target"]["fails"] == {"before": None, "after": None}
