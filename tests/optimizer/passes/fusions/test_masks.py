"""PyTorch's attention masks of one repeated value, and its guard against NaN."""

import numpy as np
import onnx
import pytest

import passlens
from tests.harness import ops, optimized, parse, reasons, run

LOWEST = np.finfo(np.float32).min
NUMBERS = {"zero": 0, "one": 1, "two": 2, "lowest": LOWEST, "minus_inf": -np.inf, "eps": 1e-5, "scale": 0.5}
WHOLE = {"i0": 0, "i1": 1, "last": [-1], "heads": [0, 0, 2, 4], "column": [-1, 1]}


def model(inputs, body, rank, opset=18, **more):
    weights = {name: np.array(n, np.float32) for name, n in NUMBERS.items()}
    weights |= {name: np.array(n) for name, n in WHOLE.items()}
    return parse(f"g ({inputs}) => (float[{','.join('?' * rank)}] y) {{ {body} }}", opset, weights | more)


POSITIONS = "s = Shape(x)  n = Gather(s, i1)  r = Range(i0, n, i1)  c = Reshape(r, column)"
UNIFORM = [
    "s = Shape(x)  k = ConstantOfShape<value=bool[1]{1}>(s)  m = Where(k, zero, lowest)",
    """s = Shape(x)  k = ConstantOfShape<value=int64[1]{1}>(s)
    f = Cast<to=1>(k)  d = Sub(one, f)  m = Mul(d, lowest)""",
    f"{POSITIONS}  g = GreaterOrEqual(c, i0)  k = Expand(g, s)  m = Where(k, zero, minus_inf)",
    f"{POSITIONS}  g = Less(c, i0)  e = Equal(c, r)  k = And(e, g)  h = Not(k)  m = Where(h, zero, lowest)",
]


@pytest.mark.parametrize("size", ["300", "N"])
@pytest.mark.parametrize("mask", UNIFORM)
def test_a_mask_of_zeros_goes_at_any_size(mask, size):
    body = f'x = Einsum<equation="i,j->ij">(u, u)  {mask}  a = Add(x, m)  y = Softmax(a)'
    assert ops(optimized(model(f"float[{size}] u", body, 2))) == ["Einsum", "Softmax"]


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_large_stored_mask_is_read_to_its_end(spoiled):
    keep = np.ones((300, 300), bool)
    keep[-1, -1] = not spoiled
    body = "m = Where(keep, zero, lowest)  a = Add(x, m)  y = Softmax(a)"
    assert ("Add" in ops(optimized(model("float[300,300] x", body, 2, keep=keep)))) == spoiled


@pytest.mark.parametrize("keep", ["Greater(c, i0)", "GreaterOrEqual(c, r)"])
def test_a_mask_that_differs_by_position_stays(keep):
    body = f"{POSITIONS}  k = {keep}  m = Where(k, zero, lowest)  y = Add(x, m)"
    assert "Where" in ops(optimized(model("float[N,N] x", body, 2)))


def test_a_mask_of_zeros_that_broadcasts_stays():
    body = "s = Shape(u)  k = ConstantOfShape<value=bool[1]{1}>(s)  m = Where(k, zero, lowest)  y = Add(x, m)"
    assert "Add" in ops(optimized(model("float[1,3] x, float[N,3] u", body, 2)))


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 24, reason="a mask may be short from opset 24 on")
@pytest.mark.parametrize(
    ("mask", "inputs"), [(np.zeros((5, 5), "f"), 3), (np.ones((5, 5), bool), 3), (np.ones((5, 5), "f"), 4)]
)
def test_the_operator_attention_loses_an_idle_mask(mask, inputs):
    result = optimized(model("float[1,2,5,4] x", "y = Attention(x, x, x, m)", 4, 23, m=mask))
    assert len(result.model.graph.node[0].input) == inputs


LAYER_NORM = "h = LayerNormalization(x, gain)"
RMS_NORM = """x2 = Pow(x, two)  ms = ReduceMean(x2, last)  me = Add(ms, eps)  rt = Sqrt(me)
    iv = Reciprocal(rt)  h = Mul(x, iv)"""


def attention(norm=LAYER_NORM, mask="", values="v0 = MatMul(h, wv)", sizes="2,5", order="0,2,1,3", **more):
    body = f"""{norm}  q0 = MatMul(h, wq)  k0 = MatMul(h, wk)  {values}
        q1 = Reshape(q0, heads)  k1 = Reshape(k0, heads)  v1 = Reshape(v0, heads)
        q = Transpose<perm=[0,2,1,3]>(q1)  k = Transpose<perm=[0,2,3,1]>(k1)
        v = Transpose<perm=[{order}]>(v1)
        d = MatMul(q, k)  scores = Mul(d, scale)  {mask}  p = Softmax({"masked" if mask else "scores"})
        bad = IsNaN(p)  safe = Where(bad, zero, p)  y = MatMul(safe, v)"""
    weights = {"gain": (8,), "wq": (8, 8), "wk": (8, 8), "wv": (8, 8)} | more
    return model(f"float[{sizes},8] x, float[{sizes},8] u, bool[5] keep", body, 4, **weights)


CAUSAL = np.tril(np.ones((300, 300), bool))
STORED = "m = Where(stored, zero, minus_inf)  masked = Add(scores, m)"


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"sizes": "B,S"},
        {"norm": RMS_NORM},
        {"mask": STORED, "sizes": "2,300", "stored": CAUSAL},
        {"mask": "m = Where(keep, zero, one)  masked = Add(m, scores)"},
    ],
)
@pytest.mark.parametrize("number", [np.nan, np.inf, 1e30])
def test_the_guard_goes_and_a_nan_spreads_as_before(given, number):
    original = attention(**given)
    result = optimized(original)
    assert "IsNaN" not in ops(result)
    x = np.random.default_rng(0).standard_normal((2, 300 if "stored" in given else 5, 8), np.float32)
    x[1, 3, 2] = number
    feeds = {"x": x, "u": x, "keep": np.zeros(5, bool)}
    np.testing.assert_allclose(run(result.model, feeds), run(original, feeds), atol=1e-3)


@pytest.mark.parametrize(
    ("reason", "given"),
    [
        ("may hide a whole row", {"mask": "m = Where(keep, zero, minus_inf)  masked = Add(scores, m)"}),
        ("may hide a whole row", {"mask": "m = Where(keep, zero, lowest)  masked = Add(scores, m)"}),
        ("hides a whole row", {"mask": STORED, "sizes": "2,300", "stored": np.tril(CAUSAL, -1)}),
        ("infinite or NaN", {"mask": "m = ReduceMax(u)  masked = Add(scores, m)"}),
        ("no known bound", {"norm": "h = Relu(x)"}),
        ("no known bound", {"gain": np.full(8, 1e19, np.float32)}),
        ("values do not have", {"values": "o = LayerNormalization(u, gain)  v0 = MatMul(o, wv)"}),
        ("values do not have", {"sizes": "4,4", "order": "1,2,0,3"}),  # the batch in place of the tokens
        ("values do not have", {"sizes": "2,4", "order": "0,2,3,1"}),  # the tokens as columns
    ],
)
def test_the_guard_stays_where_it_may_act(reason, given):
    result = passlens.optimize(attention(**given))
    assert "IsNaN" in ops(result)
    assert reason in reasons(result, "drop_nan_guard")
