"""Each case is right with onnxruntime's optimizer on, and one step away from a form that is not."""

import numpy as np
import onnxruntime as ort
import pytest

from tests.harness import OLDEST_RUNTIME, ops, optimized, parse, random_feeds, reasons

WEIGHTS = {
    "s": np.array(0.5, np.float32),
    "fine": np.array(0.01, np.float32),
    "u": np.array(128, np.uint8),
    "i": np.array(0, np.int8),
    "scales": np.array([0.1, 0.2, 0.05], np.float32),
    "zeros": np.array([128] * 3, np.uint8),
    "bytes": np.arange(120, 129, dtype=np.uint8).reshape(3, 3),
    "byte_filter": np.arange(124, 133, dtype=np.uint8).reshape(3, 3, 1),
    "half": np.arange(9, dtype=np.float16).reshape(3, 3),
    "vector": (3,),
    "matrix": (3, 3),
    "filter": (3, 3, 1),
    "signed": np.array([[-5, 4, 8], [8, -3, 9], [4, -9, 1]], np.int8),
    "column": (3, 1),
    "third": np.array(1 / 3, np.float32),
    "ends": np.array([1, 1]),
    "rim": np.array([0, 0, 1, 0, 0, 1]),
    "axis": np.array([1]),
    "flat": np.array([3, 9]),
}
PAIR = "q = QuantizeLinear(x, s, u) d = DequantizeLinear(q, s, u)"
FINE_PAIR = "p = QuantizeLinear(c, fine, u) y = DequantizeLinear(p, fine, u)"


def twice_negated(source, target):
    return f"{target}_ = Neg({source}) {target} = Neg({target}_)"


def model_of(body, opset=17, dtype="float", rank=3):
    return parse(f"g ({dtype}[3,3,3] x) => ({dtype}[{','.join('?' * rank)}] y) {{ {body} }}", opset, WEIGHTS)


def run_optimized(model, feeds):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


CASES = {
    "pairs": (model_of(f"{PAIR} {twice_negated('d', 'c')} {FINE_PAIR}"), "merges the two roundings"),
    "pairs around a Transpose that does nothing": (
        model_of(f"{PAIR} c = Transpose<perm=[0,1,2]>(d) {FINE_PAIR}"),
        "merges the two roundings",
    ),
    "Conv": (
        model_of(f"{PAIR} a = Conv(d, filter) {twice_negated('a', 'c')} {FINE_PAIR}"),
        "quantizes those too",
    ),
    "Conv behind a Pad": (
        model_of(f"{PAIR} t = Pad(d, rim) a = Conv(t, filter) {twice_negated('a', 'c')} {FINE_PAIR}"),
        "quantizes those too",
    ),
    "Conv behind a Transpose": (
        model_of(f"{PAIR} t = Transpose(d) {twice_negated('t', 'a')} c = Conv(a, filter) {FINE_PAIR}"),
        "quantizes those too",
    ),
    "MatMul and Add": (
        model_of(f"{PAIR} {twice_negated('d', 'a')} m = MatMul(a, matrix) c = Add(m, vector) {FINE_PAIR}"),
        "quantizes those too",
    ),
    "quantized weight": (
        model_of("w = DequantizeLinear<axis=0>(bytes, scales, zeros) t = Transpose(w) y = MatMul(x, t)"),
        "rounds the floats",
    ),
    "scales along the channels that a Conv sums": (
        model_of(
            f"{PAIR} {twice_negated('d', 'a')} w = DequantizeLinear<axis=1>(byte_filter, scales, zeros)"
            f"c = Conv(a, w) {FINE_PAIR}"
        ),
        "another axis than its filters",
    ),
    "pairs along two axes": (
        model_of(
            "q = QuantizeLinear(x, scales, zeros) d = DequantizeLinear(q, scales, zeros)"
            f"{twice_negated('d', 'c')} p = QuantizeLinear<axis=0>(c, scales, zeros)"
            "y = DequantizeLinear<axis=0>(p, scales, zeros)"
        ),
        "can drop both",
    ),
    "int8 into MatMul and Add": (
        model_of(
            "q = QuantizeLinear(x, s, i) d = DequantizeLinear(q, s, i) m = MatMul(d, matrix)"
            f"{twice_negated('m', 'a')} y = Add(a, vector)",
            opset=21,
        ),
        "fails to load",
    ),
    "int8": (
        model_of(
            "q = QuantizeLinear(x, s, i) d = DequantizeLinear(q, s, i)"
            f"{twice_negated('d', 'a')} y = Reshape(a, flat)",
            opset=21,
            rank=2,
        ),
        "fails to load",
    ),
    "scales along rows": (
        model_of(
            "q = QuantizeLinear(x, scales, zeros) d = DequantizeLinear(q, scales, zeros)"
            f"{twice_negated('d', 'a')} w = DequantizeLinear(bytes, s, u) y = MatMul(a, w)"
        ),
        "another axis than its columns",
    ),
    **{
        f"float16 {perm}": (
            model_of(
                f"t = Transpose<perm={perm}>(x) {twice_negated('t', 'a')} y = {product}", dtype="float16"
            ),
            "crashes",
        )
        for perm, product in (([1, 0, 2], "MatMul(a, half)"), ([1, 2, 0], "MatMul(half, a)"))
    },
}


@pytest.mark.parametrize("name", CASES)
def test_leaves_no_form_that_the_optimizer_of_onnxruntime_gets_wrong(name):
    model, reason = CASES[name]
    result = optimized(model, atol=1e-3)
    assert reason in reasons(result)
    if OLDEST_RUNTIME and name == "quantized weight":
        pytest.skip("onnxruntime 1.22 aborts on the original, whose Transpose has no perm")
    feeds = random_feeds(model)
    np.testing.assert_allclose(run_optimized(result.model, feeds), run_optimized(model, feeds), atol=1e-4)


def test_keeps_a_vector_on_the_left_of_a_channels_last_operator():
    model = model_of("c = Conv(x, filter) y = MatMul(vector, c)", rank=2)
    result = optimized(model, layout="nhwc")
    assert "a vector on the right" in reasons(result)
    feeds = random_feeds(model)
    np.testing.assert_allclose(run_optimized(result.model, feeds), run_optimized(model, feeds), atol=1e-4)


def test_keeps_a_pad_that_lists_its_axes_away_from_a_channels_last_operator():
    model = model_of("c = Conv(x, filter) p = Pad(c, ends, , axis) y = Transpose<perm=[0,2,1]>(p)", 18)
    result = optimized(model, layout="nhwc")
    assert "lists its axes" in reasons(result)
    feeds = random_feeds(model)
    np.testing.assert_allclose(run_optimized(result.model, feeds), run_optimized(model, feeds), atol=1e-4)


def test_keeps_the_add_that_spares_floats_from_being_rounded():
    body = "w = DequantizeLinear(signed, s, i) a = MatMul(x, w) b = Add(a, column) c = Mul(b, third)"
    model = parse(f"g (float[3,3] x) => (float[3,3] y) {{ {body} y = Mul(c, third) }}", 17, WEIGHTS)
    feeds = random_feeds(model)
    result = run_optimized(optimized(model).model, feeds)
    np.testing.assert_allclose(result, run_optimized(model, feeds), atol=1e-5)


def test_a_channels_last_conv_counts_as_a_conv():
    assert "Neg" in ops(optimized(CASES["Conv"][0], layout="nhwc"))


def test_pairs_with_one_scale_may_meet():
    same = "p = QuantizeLinear(c, s, u) y = DequantizeLinear(p, s, u)"
    assert "Neg" not in ops(optimized(model_of(f"{PAIR} {twice_negated('d', 'c')} {same}")))


def test_a_form_that_the_original_has_stops_no_step():
    result = optimized(model_of(f"{PAIR} a = Identity(d) b = Conv(a, filter) c = Identity(b) {FINE_PAIR}"))
    assert "Identity" not in ops(result)


def test_a_form_in_one_place_allows_none_in_another():
    first = f"{PAIR} e = QuantizeLinear(d, fine, u) f = DequantizeLinear(e, fine, u) g = Sin(f)"
    second = (
        f"h = QuantizeLinear(g, s, u) k = DequantizeLinear(h, s, u) {twice_negated('k', 'c')} {FINE_PAIR}"
    )
    assert "Neg" in ops(optimized(model_of(f"{first} {second}")))


@pytest.mark.skipif(OLDEST_RUNTIME, reason="these forms were found in a later one")
@pytest.mark.parametrize("options", [{"target": "qnn"}, {"io_layout": "nhwc"}, {"layout": "nhwc"}])
@pytest.mark.parametrize(
    ("attributes", "sizes"), [('mode="cubic"', [1, 3, 2, 3]), ('mode="linear", axes=[2,3]', [8, 12])]
)
def test_no_pass_brings_a_transpose_to_a_resize_that_runs_in_one_layout(attributes, sizes, options):
    text = f"""g (float[1,3,4,6] x) => (float[?,?,?,?] y) {{
        r = Resize<{attributes}>(x, , , sizes)  a = Relu(r)  y = Add(a, r)  c = Conv(x, w) }}"""
    model = parse(text, 18, {"sizes": np.array(sizes), "w": (3, 3, 1, 1)})
    result = optimized(model, **options)
    x = random_feeds(model)["x"]
    actual = run_optimized(result.model, {"x": x.transpose(result.io.get("x", range(4))).copy()})
    expected = run_optimized(model, {"x": x}).transpose(result.io.get("y", range(4)))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_layout_that_would_bring_a_form_is_refused_with_a_notice():
    text = "g (float[1,3,4,6] x) => (float[?,?,?,?] y) { p = Pad(x, ends, , axis)  y = Conv(p, w) }"
    result = optimized(parse(text, 18, WEIGHTS | {"w": (2, 5, 1, 1)}), io_layout="nhwc")
    assert "x" not in result.io
    assert any(each.notice and "`x`" in each.reason for each in result.remarks)


def test_a_channels_last_conv_behind_a_signed_dequantize_loads():
    text = """g (float[1,3,4] x) => (float[1,3,4] y) {
        q = QuantizeLinear(x, s, i)  d = DequantizeLinear(q, s, i)  y = Conv(d, filter) }"""
    model = parse(text, 21, WEIGHTS)
    result, feeds = optimized(model, layout="nhwc"), random_feeds(model)
    np.testing.assert_allclose(run_optimized(result.model, feeds), run_optimized(model, feeds), atol=1e-5)


def test_an_expand_of_open_sizes_keeps_two_roundings_apart():
    text = f"g (float[n,3] x) => (float[n,3] y) {{ {PAIR} z = Shape(x) c = Expand(d, z) {FINE_PAIR} }}"
    assert "merges the two roundings" in reasons(optimized(text, weights=WEIGHTS))


def test_a_center_crop_counts_as_a_pad_with_axes():
    model = model_of("c = Conv(x, filter) y = CenterCropPad<axes=[2]>(c, axis)", 18)
    assert "lists its axes" in reasons(optimized(model, io_layout="nhwc", layout="nhwc"))
