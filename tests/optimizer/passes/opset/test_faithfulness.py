"""A converted model is valid, loads and computes the same at the edges too, or it is refused."""

import itertools

import numpy as np
import onnx
import pytest

import passlens
from optimizer.passes.opset.runtime import newest_opset
from tests.harness import assert_same_outputs, is_release, ops, optimized, parse, random_feeds, reasons, run

NEWEST = onnx.defs.onnx_opset_version()


def needs_runtime(opset):
    return pytest.mark.skipif(newest_opset() < opset, reason=f"onnxruntime does not load opset {opset}")


def converted(text, source, goal, **how):
    result = optimized(text, opset=source, opset_to=goal, every_step=True, **how)
    assert result.model.opset_import[0].version == goal
    return result


def refusal(text, source, goal):
    with pytest.raises(passlens.InputError, match=f"^cannot convert to opset {goal}") as error:
        passlens.optimize(parse(text, source), opset=goal)
    return str(error.value)


@pytest.mark.parametrize(("data", "statistics"), [("float16", np.float32), ("float", np.float16)])
def test_a_batch_norm_of_two_types_runs_in_one(data, statistics):
    text = f"g ({data}[1,2,3] x) => ({data}[1,2,3] y) {{ y = BatchNormalization(x, s, s, s, s) }}"
    converted(text, 15, 13, weights={"s": np.array([1.5, 2], statistics)}, atol=2e-3)


def test_an_exponent_keeps_its_digits():
    text = "g (float[3] x, double[3] e) => (float[3] y) { a = Abs(x)  y = Pow(a, e) }"
    assert ops(converted(text, 13, 11)) == ["Abs", "Cast", "Pow", "Cast"]


@pytest.mark.skipif(NEWEST < 23, reason="the scale has a type of its own from opset 23")
def test_mixed_types_that_no_rule_unifies_are_refused():
    text = "g (float[3] x, float16 s) => (uint8[3] y) { y = QuantizeLinear(x, s) }"
    assert "no QuantizeLinear that mixes float16 and float32" in refusal(text, 23, 19)


@pytest.mark.parametrize(
    ("source", "goal", "call"),
    [(18, 17, 'ReduceMean(x, "")'), (13, 12, 'ReduceSum(x, "")'), (18, 13, 'Pad(x, p, "", "")')],
)
def test_an_empty_last_input_goes_where_the_opset_has_no_slot(source, goal, call):
    converted(f"g (float[2,4] x) => (float[?,?] y) <int64[4] p = {{0,1,0,1}}> {{ y = {call} }}", source, goal)


@pytest.mark.parametrize("call", ["RandomNormalLike(x)", "Bernoulli(x)", "GlobalLpPool(x)", "HardSwish(x)"])
def test_what_is_raised_loads(call):
    model = parse(f"g (float[1,2,3] x) => (float[?,?,?] y) {{ [culprit] y = {call} }}", 17)
    try:
        after = passlens.optimize(model, opset=22).model
    except passlens.InputError as error:
        assert "culprit" in str(error) or call == "Bernoulli(x)"
        assert "onnxruntime has no" in str(error)
        after = model
        after.opset_import[0].version = 22
        with pytest.raises(Exception, match="implementation"):
            run(after, random_feeds(model))
    else:
        run(after, random_feeds(model))


@pytest.mark.skipif(newest_opset() == NEWEST, reason="onnxruntime loads every opset of onnx")
def test_an_opset_beyond_onnxruntime_gets_a_notice():
    model = parse("g (float[3] x) => (float[3] y) { y = Relu(x) }")
    notices = [each.reason for each in passlens.optimize(model, opset=NEWEST).remarks if each.notice]
    assert [f"loads no opset above {newest_opset()}" in each for each in notices] == [True]
    assert "loads no opset" not in reasons(passlens.optimize(model, opset=newest_opset()))


@needs_runtime(28)
def test_an_operator_is_not_raised_to_where_onnxruntime_overflows():
    text = "g (float[2] x) => (float[1] y) { y = ReduceLogSumExp(x) }"
    converted(text, 18, 27, feeds={"x": np.array([0, 100], np.float32)})
    assert "overflows" in refusal(text, 18, 28)


def with_empty_axes(model, result, rank):
    for shape in itertools.product((0, 2), repeat=rank):
        x = np.random.default_rng(0).random(shape, np.float32)
        assert_same_outputs(model, result.model, {"x": x})


@pytest.mark.parametrize(("source", "goal"), [(7, 13), (11, 13), (11, 18)])
def test_a_raised_softmax_takes_empty_tensors(source, goal):
    model = parse("g (float[A,B,C,D] x) => (float[A,B,C,D] y) { y = Softmax<axis=2>(x) }", source)
    with_empty_axes(model, converted(model, source, goal), 4)


def test_a_raised_softmax_of_unknown_rank_takes_empty_tensors():
    model = parse("g (float[A,B,C] x) => (float[A,B,C] y) { y = Softmax(x) }", 11)
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.ClearField("shape")
    with_empty_axes(model, passlens.optimize(model, opset=13), 3)


def test_a_reshape_takes_empty_tensors_without_allowzero():
    text = """g (float[A,B,C] x) => (float[?,?,?] y) <int64[3] order = {2,0,1}> {
        s = Shape(x)  k = Gather(s, order)  y = Reshape<allowzero=1>(x, k) }"""
    model = parse(text, 14)
    with_empty_axes(model, converted(model, 14, 13), 3)


@pytest.mark.parametrize("target", [[0, 5], [5, 0], [0, 0], [-1, 5]])
def test_a_reshape_to_sizes_from_outside_does_too(target):
    text = "g (float[A,B] x, int64[2] k) => (float[?,?] y) { y = Reshape<allowzero=1>(x, k) }"
    x = np.ones((3, 0) if 0 in target else (10, 2), np.float32)
    converted(text, 14, 13, feeds={"x": x, "k": np.array(target)})


def test_a_reshape_that_needs_no_allowzero_stays_one_node():
    text = "g (float[A,B] x) => (float[A,B] y) { k = Shape(x)  n = Neg(x)  y = Reshape<allowzero=1>(n, k) }"
    assert ops(converted(text, 14, 13, passes=["opset"])) == ["Shape", "Neg", "Reshape"]


def test_a_one_hot_is_raised_whatever_its_indices():
    text = "g (int64[3] i) => (float[3,4] y) <int64[1] n = {4}, float[2] v = {0,1}> { y = OneHot(i, n, v) }"
    converted(text, 9, 13, feeds={"i": np.array([3, -1, 7])})


def pool(attributes, sizes="1,2,6,6", op="AveragePool"):
    return f"g (float[{sizes}] x) => (float[?,?,?,?] y) {{ y = {op}<{attributes}>(x) }}"


@pytest.mark.parametrize("op", ["AveragePool", "LpPool", "MaxPool"])
def test_a_pool_whose_last_window_starts_in_the_padding_leaves_opset_22(op):
    text = pool("ceil_mode=1, kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1]", "1,2,5,5", op)
    result = converted(text, 22, 21)
    inferred = onnx.shape_inference.infer_shapes(result.model).graph.output[0].type.tensor_type.shape
    assert [dim.dim_value for dim in inferred.dim] == [1, 2, 3, 3]


def test_same_with_a_stride_beyond_the_window():
    attributes = 'kernel_shape=[2,2], strides=[3,3], auto_pad="SAME_UPPER"'
    converted(pool(attributes), 19, 13)
    assert "stride beyond the window" in refusal(pool(attributes, "1,2,H,W"), 19, 13)


COUNTING = "ceil_mode=1, count_include_pad=1, kernel_shape=[3,3], strides=[3,3]"


@pytest.mark.parametrize(("source", "goal"), [(18, 19), (19, 18)])
def test_a_counted_overhang_does_not_cross_opset_19(source, goal):
    assert "overhangs" in refusal(pool(f"{COUNTING}, pads=[1,1,1,1]"), source, goal)
    assert "overhangs" in refusal(pool(f"{COUNTING}, pads=[1,1,1,1]", "1,2,H,W"), source, goal)
    converted(pool(f"{COUNTING}, pads=[1,1,1,1]", "1,2,7,7"), source, goal)


def test_without_padding_an_overhang_is_lowered_uncounted():
    (node,) = converted(pool(COUNTING, "1,2,7,7"), 19, 18).model.graph.node
    assert "count_include_pad" not in [each.name for each in node.attribute]


def test_uneven_counted_padding_is_not_raised_to_opset_19():
    assert "uneven padding" in refusal(
        pool("count_include_pad=1, kernel_shape=[2,2], pads=[0,0,1,1]"), 18, 19
    )
    converted(pool("count_include_pad=1, kernel_shape=[2,2], pads=[1,0,0,1]"), 18, 19)


@pytest.mark.skipif(not is_release("onnxruntime", "1.32"), reason="earlier releases do not zero such a row")
@pytest.mark.parametrize(("source", "goal"), [(23, 17), (24, 25), (25, 24), (25, 17)])
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_row_of_attention_that_is_masked_with_the_lowest_float(source, goal, dtype):
    text = f"g ({dtype}[1,1,2,2] x, {dtype}[2,2] m) => ({dtype}[1,1,2,2] y) {{ y = Attention(x, x, x, m) }}"
    kind = np.float32 if dtype == "float" else np.float16
    mask = np.array([[1, 1], [0, 1]], kind) * np.finfo(kind).min
    feeds = {"x": np.array([[[[0.6, 0.1], [-1.2, 0.3]]]], kind), "m": mask}
    converted(text, source, goal, feeds=feeds, atol=2e-3)
