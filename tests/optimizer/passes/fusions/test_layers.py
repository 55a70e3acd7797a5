from functools import partial

import numpy as np
import onnx
import pytest

import passlens
from tests.harness import assert_same_outputs, attribute, ops, optimized, parse, random_feeds, reasons

fused = partial(optimized, passes=["cleanup", "fusions"], every_step=True, trust_dim_names=True)
NORM = {"gain": (6,), "shift": (6,), "mean": (6,), "var": np.linspace(0.5, 2, 6, dtype=np.float32)}
IMAGE = "g (float[n,4,6,6] x) => (float[?,?,?,?] y)"


@pytest.mark.parametrize("opset", [7, 18])
@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("Conv(x, w)", (6, 4, 3, 3)),
        ('Conv<group=2, auto_pad="SAME_UPPER">(x, w, b)', (6, 2, 3, 3)),
        ("ConvTranspose<strides=[2,2]>(x, w, b)", (4, 6, 2, 2)),
        ("ConvTranspose<group=2>(x, w)", (4, 3, 2, 2)),
    ],
)
def test_a_run_of_per_channel_operators_joins_the_convolution(layer, weight, opset):
    result = fused(
        f"""{IMAGE} {{
            c = {layer}
            n = BatchNormalization(c, gain, shift, mean, var)
            m = Mul(k, n)
            s = Sub(j, m)
            y = Div(s, one)
        }}""",
        weights={"w": weight, "b": (6,), "k": (6, 1, 1), "j": (1, 6, 1, 1), "one": (1,), **NORM},
        opset=opset,
    )
    assert ops(result) == [layer.split("<")[0].split("(")[0]]
    assert len(result.steps) == 1


@pytest.mark.parametrize("shape", [(6,), (6, 1), (1, 1, 6, 1, 1)])
def test_a_constant_along_another_axis_stays(shape):
    header = IMAGE.replace("?,?,?,?", ",".join("?" * max(4, len(shape))))
    result = fused(f"{header} {{ c = Conv(x, w)  y = Mul(c, k) }}", weights={"w": (6, 4, 1, 1), "k": shape})
    assert ops(result) == ["Conv", "Mul"]


def test_a_result_that_is_needed_unnormalized_stays():
    result = fused(
        f"{IMAGE} {{ c = Conv(x, w)  n = BatchNormalization(c, gain, shift, mean, var)  y = Add(c, n) }}",
        weights={"w": (6, 4, 1, 1), **NORM},
    )
    assert "also needed without" in reasons(result, "fuse_into_conv")


@pytest.mark.parametrize(("channels", "left"), [(4, 0), (200, 1)])
def test_a_shared_weight_is_copied_if_small_and_never_changed(channels, left):
    result = fused(
        f"""g (float[1,{channels},3,3] x) => (float[1,{channels},3,3] y) {{
            a = Conv(x, w)
            m = Mul(a, k)
            r = Relu(m)
            y = Conv(r, w)
        }}""",
        weights={"w": (channels, channels, 1, 1), "k": (channels, 1, 1)},
    )
    assert ops(result).count("Mul") == left
    assert ("weights are shared" in reasons(result)) == bool(left)


@pytest.mark.parametrize(("weight", "factor", "reason"), [(300, 300, "finite"), (1e-3, 1e-3, "too small")])
def test_half_precision_weights_must_stay_in_range(weight, factor, reason):
    result = fused(
        "g (float16[1,1,2] x) => (float16[1,2,2] y) { c = Conv(x, w)  y = Mul(c, k) }",
        weights={"w": np.float16([[[weight]], [[1]]]), "k": np.float16([[factor], [1]])},
        feeds={"x": np.float16([[[0.01, 0.5]]])},
    )
    assert ops(result) == ["Conv", "Mul"]
    assert reason in reasons(result)


def test_quantized_weights_are_left_alone():
    result = fused(
        f"{IMAGE} <float s = {{0.1}}> {{ w = DequantizeLinear(q, s)  c = Conv(x, w)  y = Add(c, k) }}",
        weights={"q": np.ones((6, 4, 1, 1), np.int8), "k": (6, 1, 1)},
    )
    assert ops(result) == ["DequantizeLinear", "Conv", "Add"]
    assert "quantized" in reasons(result)


def test_weights_that_are_inputs_get_one_notice_and_fuse_once_frozen():
    text = "g (float[1,4,2] x, float[6,4,1] w) => (float[1,6,2] y) { c = Conv(x, w)  y = Mul(c, k) }"
    weights = {"w": (6, 4, 1), "k": (6, 1)}
    result = fused(text, weights=weights)
    assert ops(result) == ["Conv", "Mul"]
    assert ["--freeze-initializers" in remark.reason for remark in result.remarks if remark.notice] == [True]
    frozen = fused(text, weights=weights, freeze_initializers=True)
    assert ops(frozen) == ["Conv"]
    assert not frozen.remarks


@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("Gemm<alpha=0.5, beta=2.0>(x, w, b)", (6, 6)),
        ("Gemm<transB=1>(x, w, b)", (6, 6)),
        ("Gemm(x, w)", (6, 6)),
        ("MatMul(x, w)", (6, 6)),
    ],
)
def test_a_batch_norm_joins_a_dense_layer(layer, weight):
    result = fused(
        f"""g (float[n,6] x) => (float[n,6] y) {{
            c = {layer}  y = BatchNormalization(c, gain, shift, mean, var)
        }}""",
        weights={"w": weight, "b": (6,), **NORM},
    )
    assert ops(result) == ["Gemm"]


def test_a_gemm_keeps_a_mul_by_rows():
    result = fused(
        "g (float[6,6] x) => (float[6,6] y) { c = Gemm(x, w)  y = Mul(c, k) }",
        weights={"w": (6, 6), "k": (6, 1)},
    )
    assert ops(result) == ["Gemm", "Mul"]


def test_above_rank_2_a_matmul_takes_the_scale_and_leaves_the_shift():
    result = fused(
        "g (float[n,3,4] x) => (float[n,3,6] y) { c = MatMul(x, w)  m = Mul(c, k)  y = Add(m, b) }",
        weights={"w": (4, 6), "k": (6,), "b": (6,)},
    )
    assert ops(result) == ["MatMul", "Add"]


def test_a_matmul_takes_a_scale_that_follows_its_bias():
    result = fused(
        "g (float[n,3,4] x) => (float[n,3,6] y) { c = MatMul(x, w)  a = Add(b, c)  y = Mul(a, k) }",
        weights={"w": (4, 6), "k": (6,), "b": (6,)},
    )
    assert ops(result) == ["MatMul", "Add"]


DENSE = "g (float[n,4] x, float[4,6] w, float[n,6] b) => (float[n,6] y) { c = MatMul(x, w)  y = Add(b, c) }"


def test_matmul_and_add_are_a_gemm():
    assert ops(fused(DENSE, opset=9)) == ["Gemm"]


def test_an_avoided_gemm_is_not_created():
    result = fused(DENSE, avoid_ops=["Gemm"])
    assert ops(result) == ["MatMul", "Add"]
    assert "--avoid-ops" in reasons(result)


def test_no_gemm_for_integers_or_where_the_add_broadcasts_the_product():
    assert ops(fused(DENSE.replace("float", "int64"))) == ["MatMul", "Add"]
    assert "broadcast the product" in reasons(fused(DENSE.replace("[n,4]", "[1,4]")))


@pytest.mark.parametrize(("target", "bias", "left"), [("-1, 2, 6", 6, "Gemm"), ("-1, 4, 3", 3, "MatMul")])
def test_a_bias_crosses_a_reshape_that_keeps_the_columns(target, bias, left):
    result = fused(
        f"""g (float[4,5] x) => (float[?,?,?] y) <int64[3] s = {{{target}}}> {{
            c = MatMul(x, w)
            r = Reshape(c, s)
            y = Add(r, b)
        }}""",
        weights={"w": (5, 6), "b": (bias,)},
    )
    assert ops(result)[0] == left


def test_a_gemm_without_bias_keeps_its_flags():
    result = fused(DENSE.replace("MatMul", "Gemm<transB=1, beta=0.0>").replace("[4,6]", "[6,4]"))
    assert ops(result) == ["Gemm"]
    assert attribute(result, "transB") == 1


def test_rounding_by_a_large_offset_survives():
    result = fused(
        f"{IMAGE} {{ c = Conv(x, w)  up = Add(c, offset)  y = Sub(up, offset) }}",
        weights={"w": (6, 4, 1, 1), "offset": np.array(1.5 * 2**23, np.float32)},
    )
    assert ops(result) == ["Conv", "Add", "Sub"]


def test_a_weight_in_external_data_is_scaled_in_blocks(tmp_path):
    text = "g (float[1,1500,2] x) => (float[1,1600,2] y) { c = Conv(x, w)  y = Mul(c, k) }"
    weights = {"w": (1600, 1500, 1), "k": (1600, 1)}
    onnx.save(parse(text, weights=weights), tmp_path / "in.onnx", save_as_external_data=True)
    passlens.optimize(tmp_path / "in.onnx").save(tmp_path / "out.onnx")
    original, saved = parse(text, weights=weights), onnx.load(tmp_path / "out.onnx")
    assert [node.op_type for node in saved.graph.node] == ["Conv"]
    assert_same_outputs(original, saved, random_feeds(original))
