"""A rule of one opset on a model of another."""

import numpy as np
import onnx
import pytest

from optimizer.builders import opsets
from optimizer.errors import Refusal
from optimizer.ir.calls import Call
from optimizer.ir.graph import Value
from tests.harness import attribute, ops, optimized, reasons
from tests.optimizer.passes.rules.writing import LOG_SOFTMAX, SUBTRACT_NEGATED, only, rule_text


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>() "


def number(name, value):
    return f"{name} = Constant<value = float {{{value}}}>() "


SCALES = "s = Constant<value = float[4] {1, 1, 2, 2}>() "
# One meaning, as two opsets say it. Each reads x and makes t.
SAME = [
    ((11, "t = ReduceSum<axes=[1]>(x)"), (13, ints("a", 1) + "t = ReduceSum(x, a)")),
    (
        (13, "t = ReduceMean<axes=[-1], keepdims=0>(x)"),
        (18, ints("a", -1) + "t = ReduceMean<keepdims=0>(x, a)"),
    ),
    ((13, "t = ReduceMax(x)"), (18, "t = ReduceMax<noop_with_empty_axes=0>(x)")),
    ((11, "t = Unsqueeze<axes=[0,2]>(x)"), (21, ints("a", 0, 2) + "t = Unsqueeze(x, a)")),
    ((9, "t = Squeeze<axes=[0]>(x)"), (13, ints("a", 0) + "t = Squeeze(x, a)")),
    ((10, "t = Clip<min=0.0, max=1.0>(x)"), (13, number("l", 0) + number("h", 1) + "t = Clip(x, l, h)")),
    ((10, "t = Clip<max=1.0>(x)"), (13, number("h", 1) + 't = Clip(x, "", h)')),
    (
        (10, "t = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
        (19, ints("p", 0, 0, 1, 0, 0, 0, 0, 2) + number("v", 3) + "t = Pad(x, p, v)"),
    ),
    (
        (9, "t = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
        (13, ints("s", 1) + ints("e", 3) + ints("a", 2) + "t = Slice(x, s, e, a)"),
    ),
    ((9, "t, i = TopK<k=2>(x)"), (11, ints("k", 2) + "t, i = TopK<largest=1>(x, k)")),
    ((11, "t, r = Split<axis=3, split=[1,3]>(x)"), (18, ints("s", 1, 3) + "t, r = Split<axis=3>(x, s)")),
    ((13, "t, r = Split<axis=3>(x)"), (18, "t, r = Split<axis=3, num_outputs=2>(x)")),
    ((11, "t = Softmax<axis=3>(x)"), (13, "t = Softmax(x)")),
    ((9, "t = Concat<axis=3>(x, x)"), (13, "t = Concat<axis=-1>(x, x)")),
    ((13, ints("s", 6, 4) + "t = Reshape(x, s)"), (19, ints("s", 6, 4) + "t = Reshape<allowzero=0>(x, s)")),
    ((9, "t = MaxPool<kernel_shape=[2,2]>(x)"), (22, "t = MaxPool<kernel_shape=[2,2], dilations=[1,1]>(x)")),
    (
        (11, SCALES + "r = Constant<value = float[0] {}>() t = Resize(x, r, s)"),
        (19, SCALES + 't = Resize(x, "", s)'),
    ),
]


def graph(body):
    ends = f"size = Shape(y) {ints('all', -1)} flat = Reshape(y, all)"
    return f"g (float[1,2,3,4] x) => (int64[R] size, float[N] flat) {{ {body} {ends} }}"


@pytest.mark.parametrize(("ours", "theirs"), SAME + [pair[::-1] for pair in SAME])
def test_a_rule_is_read_and_written_in_the_opset_of_the_model(ours, theirs):
    # The replacement reads a new value, so that its operator is built anew.
    rebuilt = "i = Identity(w) " + ours[1].replace("(x", "(i").replace(", x", ", i").replace(", i =", ", j =")
    match = ours[1].replace("(x", "(w").replace(", x", ", w")
    rule = rule_text("(w) => (y)", f"{match} n = Neg(t) y = Abs(n)", f"{rebuilt} y = Abs(t)", opset=ours[0])
    result = optimized(graph(f"{theirs[1]} n = Neg(t) y = Abs(n)"), opset=theirs[0], **only(rule))
    assert len(result.steps) == 1, reasons(result)
    assert "Neg" not in ops(result)


@pytest.mark.parametrize("opset", [7, 13, 14, 21])
def test_versions_that_only_add_types(opset):
    text = "g (float[3] x, float[3] z) => (float[3] y) { n = Neg(z) y = Add(x, n) }"
    assert ops(optimized(text, opset=opset, **only(SUBTRACT_NEGATED))) == ["Sub"]


@pytest.mark.parametrize(
    ("shape", "written", "axis"),
    [("2,3", "", 1), ("2,3,4", "<axis=2>", 2), ("2,3,4", "<axis=-1>", -1), ("2,3,1,1", "", 1)],
)
def test_the_old_softmax_is_the_new_one_on_the_last_axis(shape, written, axis):
    text = f"g (float[{shape}] x) => (float[{shape}] y) {{ p = Softmax{written}(x) y = Log(p) }}"
    result = optimized(text, opset=11, **only(LOG_SOFTMAX))
    assert (ops(result), attribute(result, "axis")) == (["LogSoftmax"], axis)


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        ((13, "t = Softmax<axis=1>(w)"), (11, "t = Softmax(x)"), "spans axis 1 and all that follow"),
        ((11, "t = Softmax(w)"), (13, "t = Softmax<axis=1>(x)"), "spans axis 1 and all that follow"),
        ((11, "t = Softmax(w)"), (13, "t = Softmax(x)"), "has axis = -1, not 1"),
        (
            (13, "s = Shape(w) t = Reshape(w, s)"),
            (14, "s = Shape(x) t = Reshape<allowzero=1>(x, s)"),
            "opset 13 cannot say allowzero = 1",
        ),
        ((13, "t = ReduceMax(w)"), (18, "t = ReduceMax<noop_with_empty_axes=1>(x)"), "cannot say noop_with"),
        (
            (11, "t = ReduceSum<axes=@a>(w)"),
            (13, ints("b", 1) + "a = Abs(b) t = ReduceSum(x, a)"),
            "its axes is no constant",
        ),
        ((10, SCALES + "t = Resize(w, s)"), (13, SCALES + 't = Resize(x, "", s)'), "samples at other points"),
        (
            (13, "t, r = Split<axis=2>(w)"),
            (18, "t, r = Split<axis=2, num_outputs=2>(x)"),
            "parts must be of one",
        ),
    ],
)
def test_an_operator_that_means_something_else_does_not_match(ours, theirs, reason):
    rule = rule_text("(w) => (y)", f"{ours[1]} y = Identity(t)", f"{ours[1]} y = Sum(t)", opset=ours[0])
    result = optimized(graph(f"{theirs[1]} y = Identity(t)"), opset=theirs[0], **only(rule))
    assert not result.steps
    assert reason in reasons(result)


def test_a_replacement_that_the_opset_cannot_say_is_refused():
    rule = rule_text(
        "(x) => (y)",
        "e = Exp(x) " + ints("a", 1) + "s = ReduceSum(e, a) y = Div(e, s)",
        "y = Softmax<axis=1>(x)",
    )
    body = "{ e = Exp(x) s = ReduceSum<axes=[1]>(e) y = Div(e, s) }"
    assert ops(optimized(f"g (float[2,3] x) => (float[2,3] y) {body}", opset=11, **only(rule))) == ["Softmax"]
    result = optimized(f"g (float[2,3,4] x) => (float[2,3,4] y) {body}", opset=11, **only(rule))
    assert not result.steps
    assert "Softmax differs between opsets 18 and 11" in reasons(result)


def call(op, opset, *shapes, **attrs):
    inputs = [Value(1, "v") for _ in shapes]
    for value, shape in zip(inputs, shapes, strict=True):
        value.dtype, value.shape = onnx.TensorProto.FLOAT, shape
    return Call(op, opset, inputs, attrs, 1)


@pytest.mark.parametrize(
    ("given", "opset", "attrs"),
    [
        (call("GridSample", 16, (1, 1, 2, 2), (1, 2, 2, 2)), 20, {"mode": "linear"}),
        (call("GridSample", 20, (1, 1, 2, 2), (1, 2, 2, 2), mode="cubic"), 16, {"mode": "bicubic"}),
        (call("RoiAlign", 10, None, None, None), 16, {"coordinate_transformation_mode": "output_half_pixel"}),
        (call("DFT", 20, (1, 4, 4, 2)), 17, {"axis": -2}),
        (call("BatchNormalization", 7, *[None] * 5, spatial=1), 15, {}),
    ],
)
def test_defaults_and_words_that_changed_are_spelled_out(given, opset, attrs):
    assert opsets.translate(given, opset).attrs == attrs


def test_the_default_axis_of_an_old_dft_becomes_an_input():
    np.testing.assert_array_equal(opsets.translate(call("DFT", 17, (1, 4, 4, 2)), 20).inputs[2].numpy(), 1)


@pytest.mark.parametrize(
    ("given", "opset"),
    [
        (call("RoiAlign", 16, None, None, None), 10),
        (call("DequantizeLinear", 13, (2, 3), (3,)), 10),
        (call("BatchNormalization", 7, *[None] * 5, spatial=0), 9),
        (call("Pad", 19, None, None, mode="wrap"), 18),
        (call("MaxPool", 12, None, kernel_shape=(2,), strides=(3,), ceil_mode=1), 22),
        (call("Sum", 13, (2, 3), (3,)), 7),
        (call("Concat", 13, None, axis=-1), 9),
        (call("Resize", 10, None, None), 13),
    ],
)
def test_other_changes_of_meaning_are_refused(given, opset):
    with pytest.raises(Refusal):
        opsets.translate(given, opset)


def test_a_version_that_nobody_reviewed_is_not_assumed_to_be_the_same(monkeypatch):
    monkeypatch.setattr(opsets, "REVIEWED", 13)
    with pytest.raises(Refusal, match="newer than those that passlens knows"):
        opsets.translate(call("Add", 13, None, None), 14)
