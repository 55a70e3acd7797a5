"""Legalization at infinities, at implicit bounds, and on forms that only resemble what a rule rewrites."""

import itertools

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import passlens
from tests.harness import ops, optimized, parse, reasons, run
from tests.optimizer.passes.legalize.cases import model_of, refused

INF = np.inf


def assert_same(model, result, **feeds):
    for want, got in zip(run(model, feeds), run(result.model, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@pytest.fixture
def lacking(tmp_path):
    def lacking(names):
        (tmp_path / "npu.toml").write_text(f"lacks = '{names}'")
        return tmp_path / "npu.toml"

    return lacking


@pytest.mark.parametrize("lacks", ["Clip", "Clip Max"])
@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize("operands", ["x, b", "x, , b", "x"])
def test_a_clip_keeps_its_implicit_bounds(lacking, lacks, kind, dtype, operands):
    model = model_of(f"{kind}[4] x, {kind} b", f"Clip({operands})")
    result = optimized(model, target=lacking(lacks), passes=["legalize"])
    assert refused(result) == []
    assert_same(model, result, x=np.array([-INF, INF, np.nan, 2], dtype), b=np.array(1, dtype))


def test_an_old_clip_keeps_its_implicit_bound(lacking):
    model = model_of("float[3] x", "Clip<max=1.0>(x)", opset=10)
    assert_same(model, optimized(model, target=lacking("Clip")), x=np.float32([-INF, INF, 0]))


def test_a_clip_of_what_is_finite_needs_no_second_bound(lacking):
    model = model_of("float[4] x, float b", "t = Tanh(x) y = Clip(t, b)")
    assert ops(optimized(model, target=lacking("Clip"))) == ["Tanh", "Max"]


@pytest.mark.parametrize(("op", "axes"), list(itertools.product(["Max", "Min"], [[1], [2, 3]])))
def test_a_reduction_by_a_pool_tells_infinity_from_the_largest_float(op, axes):
    model = model_of("float[1,2,2,2] x", f"Reduce{op}(x, a)", a=axes)
    result = optimized(model, target="rknn")
    assert "MaxPool" in ops(result)
    for number in (INF, -INF, np.finfo(np.float32).max, np.finfo(np.float32).min):
        assert_same(model, result, x=np.full((1, 2, 2, 2), number, np.float32))


def test_a_maximum_of_what_has_a_floor_is_a_bare_pool():
    model = model_of("float[1,2,2,2] x", "r = Relu(x) y = ReduceMax(r, a)", a=[2, 3])
    assert ops(optimized(model, target="rknn")) == ["Relu", "MaxPool"]


@pytest.mark.parametrize("mapping", ["align_corners", "half_pixel", "asymmetric"])
@pytest.mark.parametrize("sizes", [[1, 1, 9, 7], [1, 1, 3, 3]])
def test_an_infinity_spreads_through_gathers_as_through_the_resize(mapping, sizes):
    resize = f'Resize<mode="linear", coordinate_transformation_mode="{mapping}">(x, , , s)'
    model = model_of("float[1,1,5,4] x", resize, s=sizes)
    result = optimized(model, target="rknn")
    assert "Resize" not in ops(result)
    for place in range(20):
        assert_same(model, result, x=np.where(np.arange(20) == place, INF, 1).astype("f").reshape(1, 1, 5, 4))


@pytest.mark.parametrize("near", [{"r": 0.7071}, {"a": 1.0009}, {"h": 0.5004}])
def test_a_gelu_of_other_constants_is_not_respelled(near):
    numbers = {name: np.float32(n) for name, n in ({"r": 0.5**0.5, "a": 1, "h": 0.5} | near).items()}
    body = "d = Mul(x, r)  e = Erf(d)  g = Add(e, a)  p = Mul(x, g)  y = Mul(p, h)"
    result = optimized(model_of("float[8] x", body, opset=17, **numbers), target="rknn")
    assert "only near" in reasons(result, "respell_gelu")


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 28, reason="SpaceToDepth has a mode from opset 28 on")
@pytest.mark.parametrize("mode", ["CRD", "DCR"])
@pytest.mark.parametrize(("size", "target"), [(2, "rknn"), (3, "rknn"), (2, None)])
def test_space_to_depth_keeps_its_mode(lacking, mode, size, target):
    model = model_of("float[1,3,12,12] x", f'SpaceToDepth<blocksize={size}, mode="{mode}">(x)', opset=28)
    result = passlens.optimize(model, target=target or lacking("SpaceToDepth"), opset=28)
    assert "SpaceToDepth" not in ops(result)
    feeds = {"x": np.arange(432, dtype=np.float32).reshape(1, 3, 12, 12)}
    want, got = (ReferenceEvaluator(each).run(None, feeds) for each in (model, result.model))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("fmod", "divisor"), list(itertools.product([0, 1], ["d", "k"])))
def test_a_remainder_keeps_its_sign(fmod, divisor):
    text = f"g (int64[13,1] x, int64[4] d) => (int64[13,?] y) {{ y = Mod<fmod={fmod}>(x, {divisor}) }}"
    feeds = {"x": np.arange(-6, 7)[:, None], "d": np.array([-4, -1, 3, 5])}
    result = optimized(parse(text, weights={"k": np.array(4)}), feeds=feeds, target="rknn")
    assert "Mod" not in ops(result)


def test_a_remainder_of_positions_needs_no_sign():
    model = model_of("float[2,9] x", "v, i = TopK(x, k) y = Mod(i, n)", k=[3], n=4)
    assert ops(optimized(model, target="rknn")) == ["TopK", "Div", "Mul", "Sub"]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("b h i d, b h j d -> b h i j", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc,bchw->bqhw", [(2, 3, 3), (2, 3, 3, 3)]),
        ("ij,jk", [(3, 3), (3, 3)]),
        ("ij,jk,kl->li", [(3, 3), (3, 3), (3, 3)]),
        ("bi,ioj,bj->bo", [(2, 3), (3, 4, 5), (2, 5)]),
        ("bij,bjk->bik", [(1, 3, 4), (2, 4, 5)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (1, 2, 4, 1)]),
        ("iji,jk->ki", [(3, 2, 3), (2, 4)]),
        ("ii->", [(3, 3)]),
        ("ij,kj->i", [(3, 4), (5, 4)]),
    ],
)
def test_rockchip_gets_no_einsum(equation, shapes):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in zip(names, shapes, strict=True))
    shape = np.einsum(equation.replace(" ", ""), *map(np.ones, shapes)).shape
    body = f'y = Einsum<equation="{equation}">({", ".join(names)})'
    result = optimized(f"g ({inputs}) => (float{list(shape) or ''} y) {{ {body} }}", target="rknn")
    assert "Einsum" not in ops(result)


@pytest.mark.parametrize(
    ("batch", "indices"), [(0, [[1], [-1]]), (0, [[[0, 2], [1, -3]]]), (1, [[[2, 0]], [[1, 3]]])]
)
def test_gathers_the_rows_of_a_gather_nd(batch, indices):
    model = model_of("float[2,3,4] x", f"GatherND<batch_dims={batch}>(x, i)", i=indices)
    assert "GatherND" not in ops(optimized(model, target="rknn"))


def test_keeps_a_gather_nd_that_fails():
    result = passlens.optimize(model_of("float[2,3] x", "GatherND(x, i)", i=[[2]]), target="rknn")
    assert "out of range" in reasons(result, "gather_nd_as_gather")


def test_an_infinite_slope_leaves_positive_elements_alone():
    model = model_of("float[4] x, float[4] u", "PRelu(x, u)")
    result = optimized(model, target="rknn")
    assert "PRelu" not in ops(result)
    feeds = {"x": np.float32([2, 2, -2, -2]), "u": np.float32([INF, np.nan, INF, 3])}
    assert run(result.model, feeds)[0].tolist() == [2, 2, -INF, -6]  # onnxruntime 1.22's own PRelu gives NaN
