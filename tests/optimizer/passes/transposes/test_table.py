"""Each operator between a Transpose and its inverse: both must go, or both must stay."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.harness import ops, optimized, parse, random_feeds, reasons, run

CYCLE = (0, 2, 3, 1)
SWAP_LAST = (0, 1, 3, 2)
SWAP_FIRST = (1, 0, 2, 3)
SHAPES = [(2, 3, 4, 5), (3, 3, 3, 3)]


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(*numbers):
    return np.array(numbers, np.float32)


def wrapped(body, shape, perm, opset, weights, out=None):
    """`body` makes `r` from `t`, of this shape. In goes transpose(t, perm), out comes transpose(r, out)."""
    weights = {name: weight(shape) if callable(weight) else weight for name, weight in weights.items()}
    text = f"""g (float{[shape[axis] for axis in perm]} x) => (float y) {{
        t = Transpose<perm={np.argsort(perm).tolist()}>(x)
        {body}
        y = Transpose<perm={list(out or perm)}>(r)
    }}"""
    model = parse(text, opset, weights)
    model.graph.output[0].ClearField("type")
    [y] = run(model, random_feeds(model))
    dtype = numpy_helper.from_array(y).data_type
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", dtype, y.shape))
    return model


def case(body, opset=18, perm=CYCLE, out=None, **weights):
    return pytest.param(body, opset, perm, out, weights, id=f"{body.split('=', 1)[1][:44].strip()}-{opset}")


def channels(shape):
    return (shape[1],)


def positive_channels(shape):
    return np.linspace(0.5, 2, shape[1], dtype=np.float32)


CROSSED = [
    case("r = Relu(t)", 7),
    case("r = Clip(t, low, high)", low=np.array(0, np.float32), high=np.array(1, np.float32)),
    case("r, mask = Dropout(t)"),
    case("q, scale, zero = DynamicQuantizeLinear(t) r = DequantizeLinear(q, scale, zero)"),
    case("r = Sub(c, t)", 7, c=lambda s: s[-1:]),
    case("r = PRelu(t, c)", c=lambda s: (s[1], 1, 1)),
    case("m = Less(t, c) r = Where(m, t, d)", c=lambda s: s[-2:], d=lambda s: (s[1], 1, s[3])),
    case("q = QuantizeLinear<axis=-3>(t, s) r = DequantizeLinear(q, s)", s=positive_channels),
    case(
        "q = QuantizeLinear<axis=1, block_size=2>(t, s) r = DequantizeLinear<axis=1, block_size=2>(q, s)",
        21,
        s=lambda s: np.random.default_rng(0).uniform(0.01, 0.1, (s[0], 2, *s[2:])).astype(np.float32),
    ),
    case("r = Concat<axis=-2>(t, c, t)", c=lambda s: s),
    case("a, r, b = Split<axis=1>(t)", 13),
    case("a, r = Split<num_outputs=2>(t)", perm=SWAP_FIRST),
    case("r, i = TopK<axis=1>(t, k)", k=ints(2)),
    case("v, r = TopK<k=2>(t)", 9),
    case("r = LpNormalization<axis=1>(t)"),
    case("r = Compress<axis=2>(t, c)", c=np.array([True, False, True])),
    case("r = GatherElements<axis=1>(t, i)", i=lambda s: np.random.default_rng(0).integers(0, 3, s)),
    case("r = CumSum<reverse=1>(t, a)", a=np.array(-3, np.int32)),
    case("r = Softmax<axis=1>(t)", 13),
    case("r = LogSoftmax<axis=2>(t)", 11, SWAP_LAST),
    case("r = Hardmax<axis=2>(t)", 11, SWAP_FIRST),
    case("r = Trilu(t, k)", perm=SWAP_LAST, k=np.array(1)),
    case(
        "r = ReverseSequence<batch_axis=0, time_axis=1>(t, n)", perm=SWAP_FIRST, n=lambda s: np.full(s[0], 2)
    ),
    case("r = Slice<starts=[0,1], ends=[1,3]>(t)", 9),
    case("r = Slice(t, a, b)", a=ints(0, 1), b=ints(1, 3)),
    case("r = Slice(t, a, b, c, d)", a=ints(2, 0), b=ints(0, 2), c=ints(-1, 1), d=ints(-1, 1)),
    case("r = Pad<pads=[0,1,2,0,0,0,1,2]>(t)", 7),
    case('r = Pad<mode="reflect">(t, p)', 11, p=ints(0, 1, 2, 0, 0, 0, 1, 2)),
    case('r = Pad(t, p, "", a)', p=ints(1, 0, 0, 2), a=ints(-1, 1)),
    case("r = Tile(t, n)", n=ints(1, 2, 1, 3)),
    case("r = CenterCropPad<axes=[1, 3]>(t, n)", n=ints(2, 7)),
    case("m = ReduceMax<axes=[2]>(t) e = Expand(m, n) r = Add(e, t)", 13, n=lambda s: ints(s[2], 1)),
    case("n = Shape(t) c = ConstantOfShape<value=float[1]{2}>(n) r = Mul(c, t)"),
    case("r = Upsample<scales=[1.0,1.0,2.0,3.0]>(t)", 7),
    case("r = Resize(t, s)", 10, s=floats(1, 1, 2, 3)),
    case('r = Resize<mode="linear">(t, e, s)', 11, e=floats(), s=floats(1, 1, 2, 1.5)),
    case('r = Resize<mode="linear">(t, "", "", n)', n=lambda s: ints(*s[:2], 7, 2)),
    case('r = Resize<axes=[3, 1]>(t, "", s)', s=floats(2, 3)),
    case("r = ReduceSum<axes=[1], keepdims=0>(t)", 11, out=(0, 1, 2)),
    case("r = ReduceL2<keepdims=0>(t, a)", out=(0, 2, 1), a=ints(-2)),
    case("r = ReduceMax(t)"),
    case("r = ReduceSum<noop_with_empty_axes=1, keepdims=0>(t)"),
    case("r = ArgMax<axis=3, keepdims=0>(t)", out=(0, 2, 1)),
    case("r = Gather<axis=1>(t, i)", i=ints(2, 0)),
    case("r = Gather<axis=2>(t, i)", out=(0, 2, 1), i=np.array(1)),
    case("r = Gather<axis=1>(t, i)", out=(0, 3, 4, 1, 2), i=np.array([[0, 1], [2, 1]])),
    case("i = Cast<to=7>(t) r = OneHot<axis=0>(i, d, v)", out=(0, 1, 3, 4, 2), d=np.array(3), v=floats(0, 1)),
    case("r = GatherND(t, i)", perm=SWAP_LAST, i=np.array([[1], [0]])),
    case("r = ScatterND(t, i, u)", i=np.array([[1]]), u=lambda s: (1, *s[1:])),
    case("r = Unsqueeze<axes=[2]>(t)", 11, out=(0, 2, 3, 4, 1)),
    case("r = Flatten<axis=2>(t)", perm=(2, 3, 0, 1), out=(1, 0)),
    case("r = MatMul(t, w)", perm=(2, 0, 1, 3), w=lambda s: (s[3], 2)),
    case("r = MatMul(t, w)", perm=SWAP_FIRST, w=lambda s: (s[1], s[3], 2)),
    case("r = LayerNormalization(t, a, b)", perm=SWAP_FIRST, a=lambda s: s[-1:], b=lambda s: s[-1:]),
    case("r = LayerNormalization<axis=2>(t, a)", perm=SWAP_LAST, a=lambda s: s[-2:]),
    case("r = InstanceNormalization(t, a, b)", perm=SWAP_LAST, a=channels, b=channels),
    case("r = MaxPool<kernel_shape=[2,3], strides=[1,2], pads=[1,0,0,2]>(t)", perm=SWAP_LAST),
    case("r = Conv<dilations=[2,1], pads=[1,0,0,2]>(t, w)", perm=SWAP_LAST, w=(2, 3, 2, 3)),
    case("r = ConvTranspose<strides=[2,1], output_padding=[1,0]>(t, w)", perm=SWAP_LAST, w=(3, 2, 2, 3)),
]

# These cross only by becoming other operators.
WRITTEN_OUT = [
    case("r = LayerNormalization(t, a, b)", a=lambda s: s[-1:], b=lambda s: s[-1:]),
    case("r = RMSNormalization(t, a)", 23, a=lambda s: s[-1:]),
    case("r = Softmax<axis=2>(t)", 11),
    case("r = LogSoftmax<axis=3>(t)", 11),
    case("r = InstanceNormalization(t, a, b)", a=channels, b=channels),
    case("r = BatchNormalization(t, a, b, a, v)", a=channels, b=channels, v=positive_channels),
    case("r = GlobalMaxPool(t)", 13),
    case("r = MatMul(t, w)", perm=SWAP_LAST, w=lambda s: (s[3], 7)),
    case("r = MatMul(t, w)", perm=(0, 3, 1, 2), w=lambda s: (s[3], 7)),
]

HELD = [
    case("r = Conv(t, w)", w=(3, 3, 1, 1)),
    case("v, r = MaxPool<kernel_shape=[1,1]>(t)", perm=SWAP_LAST),
    case("r = Hardmax<axis=2>(t)", 11, SWAP_LAST),
    case("r = Trilu(t)"),
    case('r = Resize<mode="cubic">(t, "", s)', s=floats(1, 1, 2, 2)),
    case('r = Resize<mode="linear">(t, "", s)', perm=(2, 0, 3, 1), s=floats(1, 1, 2, 2)),
    case('r = Einsum<equation="abcd->abcd">(t)'),
    case("r = GatherND(t, i)", perm=SWAP_FIRST, i=np.array([[1], [0], [1]])),
    case("r = ReverseSequence<batch_axis=0, time_axis=1>(t, n)", n=lambda s: np.full(s[0], 2)),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("body", "opset", "perm", "out", "weights"), CROSSED)
def test_crosses(body, opset, perm, out, weights, shape):
    result = optimized(wrapped(body, shape, perm, opset, weights, out), passes=["transposes"])
    assert "Transpose" not in ops(result)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("body", "opset", "perm", "out", "weights"), WRITTEN_OUT)
def test_crosses_only_when_aggressive(body, opset, perm, out, weights, shape):
    model = wrapped(body, shape, perm, opset, weights, out)
    assert "Transpose" in ops(optimized(model, passes=["transposes"]))
    assert "Transpose" not in ops(optimized(model, aggressive=True))


@pytest.mark.parametrize(("body", "opset", "perm", "out", "weights"), HELD)
def test_refuses_and_names_the_operator(body, opset, perm, out, weights):
    model = wrapped(body, SHAPES[1], perm, opset, weights, out)
    result = optimized(model, passes=["transposes"], aggressive=True)
    assert ops(result).count("Transpose") == 2
    assert f"({model.graph.node[1].op_type})" in reasons(result)


def test_float16_statistics_do_not_overflow():
    model = parse(
        """g (float16[2,4,3] x) => (float16[2,4,3] y) {
            t = Transpose<perm=[0,2,1]>(x)
            r = LayerNormalization(t, scale)
            y = Transpose<perm=[0,2,1]>(r)
        }""",
        weights={"scale": np.ones(4, np.float16)},
    )
    large = {"x": random_feeds(model)["x"] * np.float16(1000)}
    assert "Transpose" not in ops(optimized(model, feeds=large, aggressive=True, atol=2e-3))


def test_parameters_known_only_at_run_time_are_reordered_there():
    result = optimized(
        """g (float[2,3,4] x, int64[6] pads, int64 axis) => (float[?,?,?] y) {
            t = Transpose<perm=[2,0,1]>(x)
            p = Pad(t, pads)
            c = CumSum(p, axis)
            y = Transpose<perm=[1,2,0]>(c)
        }""",
        feeds={
            "x": np.arange(24, dtype=np.float32).reshape(2, 3, 4),
            "pads": ints(1, 0, 2, 0, 3, 1),
            "axis": np.array(-3),
        },
    )
    assert "Transpose" not in ops(result)


def test_dropout_that_may_train_is_not_crossed():
    result = optimized(
        """g (float[2,3] x, bool training) => (float[2,3] y) {
            t = Transpose(x)
            d = Dropout(t, "", training)
            y = Transpose(d)
        }""",
        feeds={"x": np.ones((2, 3), np.float32), "training": np.array(False)},
    )
    assert "random numbers" in reasons(result)
