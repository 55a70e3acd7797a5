"""Unusual types, scopes and sizes, at which a move that is right elsewhere would not be."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper

import passlens
from tests.harness import ops, optimized, parse, reasons


def test_a_weight_with_scales_in_blocks_does_not_take_another_order_of_features():
    result = optimized(
        """g (float[1,2,3,4] x) => (float[1,8] y) {
            t = Transpose<perm=[0,2,3,1]>(x)
            f = Flatten(t)
            w = DequantizeLinear<axis=1, block_size=4>(q, scales)
            y = MatMul(f, w)
        }""",
        opset=21,
        weights={"q": np.arange(-96, 96, dtype=np.int8).reshape(24, 8), "scales": (24, 2)},
    )
    assert "Transpose" in ops(result)


def test_strings_are_gathered_along_the_axis_that_the_model_chose():
    model = parse(
        """g (string[2,3] x) => (string[2,3] y) <int64[2] picks = {1, 0}> {
            t = Transpose(x)  p = Gather<axis=1>(t, picks)  y = Transpose(p) }"""
    )
    result = optimized(model, feeds={"x": np.array([list("abc"), list("def")], object)})
    assert "picks strings" in reasons(result)


def test_integers_are_interpolated_in_the_layout_that_the_model_chose():
    result = optimized(
        """g (uint8[1,2,3,4] x) => (uint8[1,2,6,8] y) <float[4] scales = {1, 2, 2, 1}> {
            t = Transpose<perm=[0,2,3,1]>(x)
            r = Resize<mode="linear">(t, , scales)
            y = Transpose<perm=[0,3,1,2]>(r)
        }"""
    )
    assert "interpolates integers" in reasons(result)


def test_sizes_that_a_branch_reads_are_computed_in_that_branch():
    result = optimized(
        """g (float[2,3] x, bool c) => (float[2,3] y, int64[2] z, float[2,3] first) {
            first = Neg(x)
            y, z = If(c) <
                then_branch = a () => (float[2,3] p, int64[2] s) {
                    t = Transpose(x)  s = Shape(t)  r = Relu(t)  p = Transpose(r) },
                else_branch = b () => (float[2,3] q, int64[2] u) { q = Abs(x)  u = Shape(x) } >
        }""",
        passes=["transposes"],
    )
    assert ops(result) == ["Neg", "If"]
    assert not result.remaining


def test_no_transpose_moves_to_a_tensor_that_is_larger_while_a_size_is_1():
    result = optimized(
        """g (float[2,3,n] x) => (float[3,2,4] y) {
            t = Transpose<perm=[1,0,2]>(x)  y = Add(t, k) }""",
        weights={"k": (3, 2, 4)},
        sizes=[{"n": 1}, {"n": 4}],
    )
    assert ops(result) == ["Transpose", "Add"]


def test_a_shared_transpose_is_not_repeated_for_a_move_of_unit_axes():
    result = optimized(
        """g (float[3,6,1] x) => (float[6,1,3] a, float[6,3,1] b) {
            a = Transpose<perm=[1,2,0]>(x)  b = Transpose<perm=[0,2,1]>(a) }"""
    )
    assert ops(result).count("Transpose") == 1


def test_packed_integers_are_not_unpacked_past_the_growth_limit():
    model = parse("g (int64[200,100] x) => (int64[200,100] y) { t = Transpose(k)  y = Add(x, t) }")
    numbers = np.arange(20_000) % 7
    model.graph.initializer.append(helper.make_tensor("k", TensorProto.INT64, [100, 200], numbers.tolist()))
    assert optimized(model).model.ByteSize() < model.ByteSize() + 32_000


@pytest.mark.skipif(defs.onnx_opset_version() < 29, reason="Gemm has two axes before opset 29")
def test_the_columns_of_a_gemm_of_rank_3_are_no_channels():
    model = parse(
        """g (float[4,4,4] x) => (float[4,4,4] y) {
            p = Gemm(x, w)  y = BatchNormalization(p, v, v, v, v) }""",
        29,
        {"w": (4, 4), "v": np.full(4, 2, np.float32)},
    )
    assert ops(passlens.optimize(model)) == ["Gemm", "BatchNormalization"]


@pytest.mark.parametrize(
    ("perm", "product", "left"),
    [
        ("0,2,1", "t, v", ["MatMul"]),
        ("0,2,1", "v, t", ["MatMul"]),
        ("1,0,2", "t, v", ["MatMul", "Transpose"]),
        ("2,0,1", "v, t", ["Transpose", "MatMul"]),
        ("1,2,0", "t, v", ["Transpose", "MatMul"]),
    ],
)
def test_a_vector_changes_sides_to_meet_its_axis(perm, product, left):
    result = optimized(
        f"""g (float[3,3,3] x, float[3] v) => (float[3,3] y) {{
            t = Transpose<perm=[{perm}]>(x)  y = MatMul({product}) }}"""
    )
    assert ops(result) == left
