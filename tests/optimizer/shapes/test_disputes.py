"""Operators whose size ONNX infers otherwise than onnxruntime computes it."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import passlens
from tests.harness import attribute, ops, optimized, parse, reasons, run
from tests.optimizer.passes.shapes.sizing import inferred, shape_text

SHAPE = (1, 2, 5, 10)
FEEDS = {"input": np.random.default_rng(0).random(SHAPE, np.float32)}
CEIL_POOL = "MaxPool<kernel_shape=[2,3], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x)"
WEIGHTS = {
    "one": np.array(1),
    "two": np.array([2]),
    "back": np.array([-1]),
    "end": np.array([2**63 - 1]),
    "none": np.zeros(0, np.int64),
    "even": np.array([1, 1, 1.8, 1.8], np.float32),
    "uneven": np.array([1, 1, 1.5, 1.8], np.float32),
    "filters": (2, 2, 3, 3),
    "slopes": (3, 1, 1, 1),
}
DISPUTED = [
    f"y = {CEIL_POOL}",
    "y = AveragePool<kernel_shape=[2,3], strides=[2,2], pads=[1,0,1,0], ceil_mode=1, count_include_pad=1>(x)",
    'y = MaxPool<kernel_shape=[2,2], strides=[2,2], auto_pad="SAME_LOWER", ceil_mode=1>(x)',
    'y = MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(x)',
    'y = ConvTranspose<strides=[3,3], auto_pad="SAME_LOWER", output_padding=[0,1]>(x, filters)',
    "y = Slice(x, two, end, two, back)",
    "y = Resize(x, , even)",
    "y = Resize(x, , uneven)",
    "y = PRelu(x, slopes)",
    "y = Squeeze(x, none)",
    "s = SplitToSequence<axis=2, keepdims=0>(x, one)  y = SequenceAt(s, one)",
]


def model_with(text, source, first):
    """The result meets a tensor of its true shape, which ONNX sees only once it is folded."""
    probe = parse(f"g (float[1,2,5,10] input) => (y) {{ x = Neg(input)  {text} }}", 17, WEIGHTS)
    real = run(probe, FEEDS)[0]
    return parse(
        f"""g (float[{source}] input) => (float[?] z, int64[?] sizes) {{
            {first}  {text}  t = Abs(true)  r = Reshape(flat, t)  u = Add(y, r)
            z = Reshape(u, back)  sizes = Shape(y)
        }}""",
        17,
        WEIGHTS | {"true": np.array(real.shape), "flat": (real.size,)},
    )


@pytest.mark.parametrize("text", DISPUTED)
def test_pinning_keeps_the_size_of_the_runtime(text):
    model = model_with(text, "n,2,h,w", "x = Neg(input)")
    result = optimized(model, feeds=FEEDS, input_shape={"input": SHAPE})
    tuned = ort.InferenceSession(result.model.SerializeToString()).run(None, FEEDS)
    for got, want in zip(tuned, run(model, FEEDS), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("text", DISPUTED)
def test_folding_before_the_operator_leaves_a_model_that_loads(text):
    first = "a = Shape(input)  b = Abs(a)  x = Reshape(input, b)"
    optimized(model_with(text, "1,2,5,10", first), feeds=FEEDS)


@pytest.mark.parametrize("text", DISPUTED)
def test_folding_beside_the_operator_leaves_a_model_that_loads(text):
    optimized(model_with(text, "1,2,5,10", "x = Neg(input)"), feeds=FEEDS)


@pytest.mark.parametrize(("opset", "shape"), [(17, "[1, 2, ?1, 5]"), (22, "[1, 2, 3, 5]")])
def test_a_disputed_size_is_unknown(opset, shape):
    graph = inferred(f"g (float[1,2,5,10] x) => (float[?,?,?,?] y) {{ y = {CEIL_POOL} }}", opset)
    assert shape_text(graph, "y") == shape


def test_a_dispute_that_the_original_shows_is_left_alone():
    result = optimized(f"g (float[1,2,5,10] x) => (float[1,2,4,5] y) {{ y = {CEIL_POOL} }}", opset=17)
    assert not result.steps


def test_a_model_that_needs_the_size_of_the_standard_keeps_it():
    model = parse(
        f"g (float[n,2,h,w] x) => (float[?,?,?,?] y) {{ p = {CEIL_POOL}  y = Add(p, k) }}", 17, {"k": (4, 5)}
    )
    result = passlens.optimize(model, input_shape={"x": SHAPE})
    onnx.checker.check_model(result.model, full_check=True)
    assert attribute(result, "ceil_mode") == 1
    assert "would fail" in reasons(result, "settle_disputed_size")


def test_an_axis_that_only_the_runtime_drops_is_not_counted():
    optimized(
        """g (float[4,3] x) => (float[?] y) <int64 one = {1}, int64[1] flat = {-1}, int64 i = {0}> {
            s = SplitToSequence<keepdims=0>(x, one)  t = SequenceInsert(s, x)  r = SequenceAt(t, i)
            m = ReduceMean<axes=[0]>(r)  d = Sub(r, m)  y = Reshape(d, flat)
        }""",
        opset=13,
    )


def test_a_slice_of_opset_10_is_not_taken_for_as_long_as_its_input():
    optimized(
        """g (float[n,h,w] x) => (float[?,?,?] y, float[?,?,?] z) <int64[1] a = {1}, int64[1] b = {99}> {
            r = Sin(x)  q = Cos(x)  z = Exp(q)  t = Transpose<perm=[0,2,1]>(r)  y = Slice(t, a, b, a)
        }""",
        opset=10,
    )


@pytest.mark.parametrize("opset", [13, 14])
def test_an_empty_tensor_keeps_its_shape_under_max_rank(opset):
    result = optimized(
        """g (float[2,3,2,3,4] x) => (float[?,?,?,?,?] y) <int64[1] z = {0}, int64[1] a = {1}> {
            s = Slice(x, z, z, a)  y = Transpose<perm=[0,2,3,4,1]>(s)
        }""",
        opset=opset,
        max_rank=4,
    )
    assert opset >= 14 or ops(result) == ["Slice", "Transpose"]


def test_an_empty_operand_says_nothing_of_the_sizes_of_a_concat():
    optimized(
        "g (float[n,3] x) => (int64[2] y) { c = Concat<axis=1>(past, x)  y = Shape(c) }",
        weights={"past": (1, 0)},
    )


def test_a_disputed_operator_keeps_its_layout():
    model = model_with(
        next(text for text in DISPUTED if "ConvTranspose" in text), "n,2,h,w", "x = Neg(input)"
    )
    assert "ConvTranspose" in ops(optimized(model, feeds=FEEDS, input_shape={"input": SHAPE}, layout="nhwc"))
