"""Transposes for a target that runs convolutions channels-last. test_qnn.py has what its compiler says."""

import numpy as np
import onnxruntime
import pytest

from tests.harness import attribute, ops, optimized, reasons

FILTERS = {"w": (4, 4, 3, 3), "v": (4, 4, 1, 1)}
SHUFFLE = """
    g (float[1,4,7,9] x) => (float[1,4,5,7] y) <int64[5] s = {1,2,2,5,7}, int64[4] t = {1,4,5,7}> {
        a = Conv(x, w)
        b = Reshape(a, s)
        c = Transpose<perm=[0,2,1,3,4]>(b)
        d = Reshape(c, t)
        y = Conv(d, v)
    }"""


def perms(result):
    return [list(node.attribute[0].ints) for node in result.model.graph.node if node.op_type == "Transpose"]


def test_what_lies_between_two_convolutions_runs_channels_last():
    result = optimized(SHUFFLE, weights=FILTERS, target="qnn", every_step=True)
    assert ops(result) == ["Conv", "Transpose", "Reshape", "Transpose", "Reshape", "Transpose", "Conv"]
    assert perms(result)[::2] == [[0, 2, 3, 1], [0, 3, 1, 2]]
    assert "cancels one that the compiler of qnn adds" in reasons(result)
    assert not any(result.model_at(k).functions for k in range(len(result.steps)))


def test_a_second_run_gives_the_same_graph():
    once = optimized(SHUFFLE, weights=FILTERS, target="qnn")
    twice = optimized(once.model, target="qnn")
    assert (ops(twice), perms(twice)) == (ops(once), perms(once))


def test_what_the_compiler_cancels_by_itself_stays_plain():
    text = """g (float[1,4,7,9] x) => (float[1,4,5,7] y) {
        a = Conv(x, w)  b = Relu(a)  c = Conv(b, v)  d = Add(b, c)  y = Conv(d, v) }"""
    result = optimized(text, weights=FILTERS, target="qnn")
    assert ops(result) == ["Conv", "Relu", "Conv", "Add", "Conv"]
    assert "permute_region" not in [step.rule for step in result.steps]


def test_a_transpose_that_moves_nothing_stays_where_it_cancels_the_compilers():
    text = "g (float[2,4,7,9] x) => (float[2,4] y) { a = GlobalAveragePool(x)  y = Flatten(a) }"
    assert ops(optimized(text, target="qnn"))[:2] == ["GlobalAveragePool", "Transpose"]
    assert "Transpose" not in ops(optimized(text))


@pytest.mark.parametrize("options", [{}, {"target": "rknn"}, {"target": "qnn", "keep_layout": ["Conv"]}])
def test_nothing_is_wrapped_where_no_compiler_would(options):
    result = optimized(SHUFFLE, weights=FILTERS, **options)
    assert "expose_target_transposes" not in [step.rule for step in result.steps]


def test_a_target_file_says_which_operators_are_wrapped(tmp_path):
    (path := tmp_path / "mine.toml").write_text('layout = "nhwc"\nlayout_sensitive = "MaxPool"')
    assert ops(optimized(SHUFFLE, weights=FILTERS, target=path)).count("Transpose") == 1
    path.write_text('layout = "nhwc"')
    assert ops(optimized(SHUFFLE, weights=FILTERS, target=path)).count("Transpose") == 3


def test_open_sizes_and_bodies():
    text = """g (float[N,H,9,4] x, bool c) => (float[N,4,H,9] y) {
        t = Transpose<perm=[0,3,1,2]>(x)
        a = Conv(t, v)
        y = If(c) <then_branch = p () => (float[N,4,H,9] r) { b = Conv(a, v)  r = Softmax<axis=1>(b) },
                   else_branch = q () => (float[N,4,H,9] s) { s = Relu(a) }>
    }"""
    sizes = [{"N": 1, "H": 4}, {"N": 2, "H": 9}, {"N": 3, "H": 1}]
    result = optimized(text, weights={"v": FILTERS["v"]}, target="qnn", sizes=sizes, every_step=True)
    assert "expose_target_transposes" in [step.rule for step in result.steps]


@pytest.mark.parametrize(("kept", "is_wrapped"), [("Identity(x)", True), ("Compress<axis=3>(x, c)", False)])
def test_sizes_that_depend_on_the_data_keep_a_convolution_on_the_cpu_and_plain(kept, is_wrapped):
    text = f"""g (float[1,4,7,9] x, bool[9] c) => (float[1,4,7,?] y) {{
        k = {kept}  a = Conv(k, v)  b = Softmax<axis=1>(a)  y = Conv(b, v) }}"""
    feeds = {"x": np.random.default_rng(0).random((1, 4, 7, 9), np.float32), "c": np.arange(9) % 2 == 0}
    result = optimized(text, weights={"v": FILTERS["v"]}, feeds=feeds, target="qnn")
    assert ("Transpose" in ops(result)) == is_wrapped


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_of_channels_last_images_becomes_channels_first(mode):
    text = f"""g (float[1,3,5,4] x) => (float[1,6,15,4] y) <float[4] s = {{1,2,3,1}}> {{
        y = Resize<mode="{mode}">(x, "", s) }}"""
    result = optimized(text, target="qnn", every_step=True)
    assert (ops(result), perms(result)[0]) == (["Transpose", "Resize", "Transpose"], [0, 3, 1, 2])


def test_a_resize_of_three_axes_out_of_four_has_no_such_form():
    text = 'g (float[1,3,5,4] x) => (float[1,6,10,8] y) <float[4] s = {1,2,2,2}> { y = Resize(x, "", s) }'
    assert "Transpose" not in ops(optimized(text, target="qnn"))


def test_a_softmax_over_channels_follows_its_convolution_onto_the_last_axis():
    text = """g (float[1,4,7,9] x) => (float[1,4,5,7] y) {
        a = Conv(x, w)  b = Softmax<axis=1>(a)  y = Conv(b, v) }"""
    result = optimized(text, weights=FILTERS, target="qnn", every_step=True)
    assert ops(result) == ["Conv", "Transpose", "Softmax", "Transpose", "Conv"]
    assert attribute(result, "axis") == 3


def test_a_softmax_is_not_taken_off_the_last_axis():
    text = """g (float[2,3,4] x) => (float[2,3,4] y) {
        a = Transpose<perm=[0,2,1]>(x)  b = Softmax(a)  y = Transpose<perm=[0,2,1]>(b) }"""
    result = optimized(text, target="qnn")
    assert ops(result) == ["Transpose", "Softmax", "Transpose"]
    assert "runs along the last axis on qnn" in reasons(result)


def product(right, perm, left="2,3,5,4", result="2,3,5,6"):
    return f"""g (float[{left}] q, float[{right}] k) => (float[{result}] y) {{
        t = Transpose<perm=[{perm}]>(k)  y = MatMul(q, t) }}"""


def test_a_product_reads_its_right_operand_transposed():
    assert ops(optimized(product("2,3,6,4", "0,1,3,2"), target="qnn")) == ["Einsum"]
    one_head = product("2,6,1,4", "0,2,3,1", "2,1,5,4", "2,1,5,6")
    assert ops(optimized(one_head, target="qnn")) == ["Reshape", "Einsum"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (product("2,3,6,4", "0,1,3,2"), {}),
        (product("2,3,6,4", "0,1,3,2"), {"target": "qnn", "avoid_ops": ["Einsum"]}),
        (product("N,3,6,4", "0,1,3,2", "N,3,5,4", "N,3,5,6"), {"target": "qnn"}),
        (product("2,6,3,4", "0,2,3,1"), {"target": "qnn"}),
        (product("2,1,6,4", "0,1,3,2"), {"target": "qnn"}),
    ],
)
def test_no_einsum_where_it_would_only_hide_a_transpose_or_may_be_empty(text, options):
    assert "Einsum" not in ops(optimized(text, **options))


def quantized_squeeze(scale):
    text = """g (int8[1,256,1] x) => (int8[1,256] y) <int64[1] axes = {2}, int8 z = {-3}> {
        a = Squeeze(x, axes)  b = DequantizeLinear(a, s, z)  c = Tanh(b)  y = QuantizeLinear(c, s, z) }"""
    every = np.arange(-128, 128, dtype=np.int8).reshape(1, 256, 1)
    return optimized(text, weights={"s": np.array(scale, np.float32)}, feeds={"x": every}, target="qnn")


def test_integers_move_inside_a_quantized_group():
    assert ops(quantized_squeeze(0.013))[:3] == ["DequantizeLinear", "Squeeze", "QuantizeLinear"]


def test_a_scale_that_would_overflow_makes_no_group():
    assert "move_between_quantizers" not in [step.rule for step in quantized_squeeze(1e37).steps]


def parts(cuts, axis=0):
    return f"""g (float[2,5,2,3,2] x) => (float[2,3,5,2] y)
        <int64[1] i = {{0}}, int64[1] j = {{1}}, int64[1] k = {{2}}, int64[1] axes = {{{axis}}}> {{
        t = Transpose<perm=[2,0,3,1,4]>(x)  {cuts}
        c = Squeeze(a, axes)  d = Squeeze(b, axes)  e = Softmax(c)  y = Mul(e, d) }}"""


@pytest.mark.parametrize(
    "cuts", ["a, b = Split<num_outputs=2>(t)", "a = Slice(t, i, j, axes)  b = Slice(t, j, k, axes)"]
)
def test_a_reshape_holds_a_transpose_in_front_of_its_parts(cuts):
    result = optimized(parts(cuts), target="qnn", skip_rule=["permute_region"])
    assert ops(result)[:2] == ["Transpose", "Reshape"]


def test_but_not_of_parts_along_an_axis_that_it_would_merge():
    text = parts("a, b = Split<axis=1, num_outputs=2>(t)", axis=1)
    assert ops(optimized(text, target="qnn", skip_rule=["permute_region"]))[:2] == ["Transpose", "Split"]


@pytest.mark.parametrize(("opset", "written"), [(13, 20), (21, 21)])
def test_onnxruntime_still_loads_a_convolution_of_dequantized_int8(opset, written):
    text = """g (float[2,6,4,5] x) => (float[6,4,2,5] y) <float s = {0.03}, int8 z = {0}> {
        t = Transpose<perm=[1,2,0,3]>(x)  q = QuantizeLinear(t, s, z)  d = DequantizeLinear(q, s, z)
        y = Conv(d, v) }"""
    result = optimized(text, opset=opset, weights={"v": FILTERS["v"]}, target="qnn")
    assert result.model.opset_import[0].version == written
    onnxruntime.InferenceSession(result.model.SerializeToString())
