"""Each way in which a node is taken to another opset, and each in which it cannot be."""

import numpy as np
import onnx
import onnxruntime
import pytest

import passlens
from tests.harness import ops, optimized, parse

SIZES = [{"N": 2, "W": 7}, {"N": 3, "W": 8}]
IMAGE = "float[N,4,3,W] x"


def graph(nodes, inputs=IMAGE, outputs="float[?,?,?,?] y", constants=""):
    return f"g ({inputs}) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {nodes} }}"


def converted(text, source, goal, weights=None, atol=1e-5):
    """By this pass alone, step by step; and then with the other passes."""
    model = parse(text, source, weights)
    for passes in (None, ["opset"]):
        result = optimized(
            model, sizes=SIZES, atol=atol, every_step=bool(passes), passes=passes, opset_to=goal
        )
        assert result.model.opset_import[0].version == goal
    return result


def rules(result):
    return [step.rule for step in result.steps if step.rule != "change_opset"]


THREE = "float[?,?,?,?] a, float[?,?,?,?] b, float[?,?,?,?] c"
INTEGERS = "i = Cast<to={}>(x)  j = {}  y = Cast<to=1>(j)"

# (nodes, constants, older opset, newer opset), written in the newer one.
RESPELLED = {
    "reduce": ("y = ReduceMean(x, k)", "int64[2] k = {1,-1}", 13, 18),
    "reduce all": ("y = ReduceMax(x)", "", 11, 20),
    "noop with axes": ("y = ReduceSum<noop_with_empty_axes=1>(x, k)", "int64[1] k = {2}", 11, 13),
    "squeeze": ("u = Unsqueeze(x, k)  y = Squeeze(u, k)", "int64[1] k = {-2}", 11, 13),
    "constant": ("k = Constant<value_ints=[1]>()  y = ReduceSum(x, k)", "", 11, 13),
    "last softmax": ("y = Softmax(x)", "", 11, 13),
    "resize": ('y = Resize<mode="linear">(x, , s)', "float[4] s = {1,1,2,2}", 11, 19),
    "dropout": ("y = Dropout<seed=1>(x, r, t)", "float r = {0.3}, bool t = {0}", 11, 13),
    "ceil_mode": ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", "", 13, 22),
    "allowzero": ("y = Reshape<allowzero=1>(x, k)", "int64[4] k = {-1,2,2,3}", 13, 14),
    "one scale": ("q = QuantizeLinear<axis=0>(x, s)  y = DequantizeLinear(q, s)", "float s = {0.1}", 11, 21),
}


@pytest.mark.parametrize("case", RESPELLED)
def test_a_node_is_respelled_there_and_back(case):
    nodes, constants, old, new = RESPELLED[case]
    down = converted(graph(nodes, constants=constants), new, old)
    assert rules(down) == []
    assert rules(optimized(down.model, sizes=SIZES, passes=["opset"], opset_to=new)) == []


@pytest.mark.parametrize(
    ("source", "nodes", "constants"),
    [
        (7, 'y = Upsample<scales=[1.0,1.0,2.5,2.0], mode="nearest">(x)', ""),
        (9, 'y = Upsample<mode="linear">(x, s)', "float[4] s = {1,1,2,1.5}"),
        (10, "y = Resize(x, s)", "float[4] s = {1,1,1.7,2}"),
        (10, "y = Resize(x, s)", "float[4] s = {1,1,0.7,0.6}"),
        (10, 'y = Resize<mode="linear">(x, s)', "float[4] s = {1,1,2,0.6}"),
        (
            11,
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn",'
            ' nearest_mode="floor">(x, e, s)',
            "float[0] e = {}, float[4] s = {1,1,1.5,0.5}",
        ),
        (9, "c = Clip<min=-1.0>(x)  y = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(c)", ""),
        (9, "s = Slice<starts=[1], ends=[9], axes=[3]>(x)  y, i = TopK<k=2>(s)", ""),
        (10, "y = Scatter<axis=1>(x, i, u)", "int64[1,1,1,1] i = {2}, float[1,1,1,1] u = {5}"),
        (11, "a, y = Split<axis=1>(x)", ""),
        (13, "y = RoiAlign<output_height=2>(x, r, b)", "float[1,4] r = {0,0,4,2}, int64[1] b = {1}"),
        (16, "y = GridSample(x, p)", ""),
    ],
)
def test_an_old_node_keeps_its_meaning(source, nodes, constants):
    inputs = IMAGE + (", float[N,2,2,2] p" if "GridSample" in nodes else "")
    assert rules(converted(graph(nodes, inputs, constants=constants), source, 21)) == []


@pytest.mark.parametrize(
    ("rule", "source", "goal", "nodes", "constants"),
    [
        ("isolate_softmax_axis", 11, 13, "y = Softmax(x)", ""),
        ("isolate_softmax_axis", 11, 13, "y = Hardmax<axis=-2>(x)", ""),
        ("isolate_softmax_axis", 13, 11, "y = LogSoftmax<axis=1>(x)", ""),
        ("slice_whole_shape", 15, 13, "s = Shape<start=-1>(x)  f = Cast<to=1>(s)  y = Add(x, f)", ""),
        ("drop_unread_mask", 10, 13, "y, mask = Dropout(x)", ""),
        ("pad_all_axes", 18, 13, "y = Pad(x, p, , k)", "int64[4] p = {1,2,3,4}, int64[2] k = {-1,1}"),
        ("spell_out_wrap", 19, 11, 'y = Pad<mode="wrap">(x, p)', "int64[8] p = {0,0,2,1,0,0,1,3}"),
        ("resize_all_axes", 18, 11, "y = Resize<axes=[3,2]>(x, , s)", "float[2] s = {2,3}"),
        ("resize_all_axes", 18, 13, "y = Resize<axes=[3,2]>(x, , , s)", "int64[2] s = {5,9}"),
        ("drop_empty_reduction", 18, 13, "y = ReduceMax<noop_with_empty_axes=1>(x, k)", "int64[0] k = {}"),
        ("cast_exponent", 13, 11, "y = Pow(x, k)", "int64 k = {3}"),
        ("spell_out_trilu", 14, 11, "y = Trilu(x, k)", "int64 k = {2}"),
        ("spell_out_trilu", 14, 13, INTEGERS.format(9, "Trilu<upper=0>(i)"), ""),
        ("compare_integers", 14, 13, INTEGERS.format(6, "Relu(i)"), ""),
        ("compare_integers", 13, 11, INTEGERS.format(7, "Clip(i, a, b)"), "int64 a = {0}, int64 b = {1}"),
        ("compute_in_wider_type", 20, 13, INTEGERS.format(9, "ReduceMin(i, k)"), "int64[1] k = {2}"),
        ("compute_in_wider_type", 12, 11, INTEGERS.format(3, "MaxPool<kernel_shape=[2,2]>(i)"), ""),
        ("drop_unread_node", 20, 13, "unread = Gelu(x)  y = Neg(x)", ""),
        ("spell_out_operator", 20, 11, 'y = Gelu<approximate="tanh">(x)', ""),
        ("spell_out_operator", 14, 11, "y = HardSwish(x)", ""),
        ("spell_out_operator", 18, 11, "y = Mish(x)", ""),
        ("spell_out_operator", 15, 11, "i = Cast<to=6>(x)  y = CastLike(i, x)", ""),
        ("spell_out_operator", 12, 11, "b = LessOrEqual(x, k)  y = Cast<to=1>(b)", "float k = {1}"),
        (
            "spell_out_quantizer",
            13,
            11,
            "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)",
            "float[4] s = {0.01,0.2,0.3,0.4}, int8[4] z = {1,-2,3,0}",
        ),
    ],
)
def test_what_the_opset_cannot_say_is_a_step_of_its_own(rule, source, goal, nodes, constants):
    assert rules(converted(graph(nodes, constants=constants), source, goal))[0] == rule


@pytest.mark.parametrize("axis", [1, 3])
def test_a_split_with_a_smaller_last_part(axis):
    text = graph(f"a, b, c = Split<axis={axis}, num_outputs=3>(x)", "float[N,7,3,W] x", THREE)
    assert ("Split" in ops(converted(text, 18, 11))) == (axis == 1)


def test_a_split_whose_sizes_come_at_run_time():
    model = parse(graph("a, b, c = Split<axis=1>(x, k)", "float[2,4,3,2] x, int64[3] k", THREE), 13)
    feeds = {"x": np.arange(48, dtype=np.float32).reshape(2, 4, 3, 2), "k": np.array([1, 0, 3])}
    assert "Split" not in ops(optimized(model, feeds=feeds, opset_to=11, passes=["opset"]))


@pytest.mark.parametrize(
    ("source", "goal", "nodes", "weights"),
    [
        (17, 13, "y = LayerNormalization<axis=2>(x, s, b)", {"s": (3, 5), "b": (3, 5)}),
        (21, 18, "y = GroupNormalization<num_groups=2>(x, s, b)", {"s": (4,), "b": (4,)}),
        (23, 13, "y = RMSNormalization(x, s)", {"s": (5,)}),
        (23, 13, "y = Attention<is_causal=1>(x, x, x)", {}),
    ],
)
def test_no_fusion_puts_a_newer_operator_back(source, goal, nodes, weights):
    if source > 22 and not hasattr(onnx.TensorProto, "FLOAT8E8M0"):
        pytest.skip("the oldest onnxruntime cannot run the original")
    text = graph(nodes, "float[N,4,3,5] x")
    result = optimized(text, opset=source, weights=weights, opset_to=goal, every_step=True)
    assert nodes.split()[2].split("<")[0].split("(")[0] not in ops(result)


def test_a_group_norm_of_opset_18_keeps_its_scale_for_each_group():
    text = graph("y = GroupNormalization<num_groups=2>(x, s, b)")
    assert rules(converted(text, 18, 21, {"s": (2,), "b": (2,)})) == ["spell_out_operator"]


def test_gelu_is_spelled_as_compilers_fuse_it():
    result = optimized(graph("y = Gelu(x)"), opset=20, opset_to=19)
    assert ops(result) == ["Div", "Erf", "Add", "Mul", "Mul"]


@pytest.mark.parametrize(
    ("source", "goal", "nodes"),
    [
        (13, 21, "d = DequantizeLinear(x, s, z)  r = Reshape(d, k)  t = Transpose(r)  y = Sigmoid(t)"),
        (13, 21, "d = DequantizeLinear(x, s, z)  m = MatMul(d, w)  y = Add(m, b)"),
    ],
)
def test_onnxruntimes_optimizer_still_loads_a_model_of_int8(source, goal, nodes):
    text = graph(
        nodes, "int8[N,3,4] x", "float[?,?,?] y", "float s = {0.1}, int8 z = {1}, int64[3] k = {-1,2,6}"
    )
    result = converted(text, source, goal, {"w": (4, 5), "b": (5,)})
    assert "keep_dequantize_loadable" in rules(result)
    for model in (
        result.model,
        passlens.optimize(parse(text, source, {"w": (4, 5), "b": (5,)}), opset=goal).model,
    ):
        onnxruntime.InferenceSession(model.SerializeToString())


def test_a_reshape_to_an_empty_tensor_stays_empty():
    text = graph("y = Reshape<allowzero=1>(x, k)", "float[3,0] x", "float[0,5] y", "int64[2] k = {0,5}")
    assert "Reshape" not in ops(converted(text, 14, 13))


@pytest.mark.parametrize(
    ("source", "goal", "nodes", "more", "cause"),
    [
        (16, 13, "y = GridSample(x, p)", "float[N,2,2,2] p", "opset 13 has no GridSample"),
        (18, 13, "y = ReduceMax(x, k)", "int64[1] k", "axes is no constant"),
        (18, 13, "y = Resize<antialias=1>(x, , s)", "float[4] s", "cannot say antialias = 1"),
        (
            18,
            13,
            'y = Resize<axes=[2], keep_aspect_ratio_policy="not_larger">(x, , , s)',
            "int64[1] s",
            "ratio",
        ),
        (10, 13, "y = Resize(x, s)", "float[4] s", "samples at other points"),
        (18, 13, "y = Pad(x, p, , k)", "int64[2] p, int64[1] k", "known only at run time"),
        (16, 13, "y = RoiAlign(x, r, b)", "float[1,4] r, int64[1] b", "output_half_pixel"),
        (16, 13, 'y = ScatterND<reduction="add">(x, i, x)', "int64[N,1] i", "cannot say reduction"),
        (13, 22, "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)", "bool b", "ceil_mode"),
        (19, 18, "q = Cast<to=17>(x)  y = Cast<to=1>(q)", "bool b", "no Cast of float8e4m3fn"),
        (
            21,
            19,
            "y = DequantizeLinear<block_size=2>(q, s)",
            "int8[1,4,1,1] q, float[1,2,1,1] s",
            "block_size",
        ),
        (13, 11, "d, m = Dropout(x)  y = Where(m, d, x)", "bool b", "mask is not defined"),
        (13, 17, "y = LayerNormalization(x, s)", "float16[4] s", "vendor's own"),
        (9, 13, "y = ImageScaler(x)", "bool b", "experimental"),
        (13, 20, "y = Gelu(x)", "bool b", "vendor's own"),
    ],
)
def test_what_cannot_be_converted_is_named(source, goal, nodes, more, cause):
    model = parse(graph(nodes, f"{IMAGE}, {more}"), source)
    next(node for node in model.graph.node if node.op_type != "Constant").name = "culprit"
    with pytest.raises(passlens.InputError, match=f"^cannot convert to opset {goal}: .*'culprit'.*{cause}"):
        passlens.optimize(model, opset=goal, passes=["opset"])


def test_the_default_axes_of_a_mean_variance_normalization_are_written_out():
    text = "g (float[2,3,4,5] x) => (float[2,3,4,5] y) { y = MeanVarianceNormalization(x) }"
    assert optimized(text, opset=9, opset_to=13, atol=1e-4).model.opset_import[0].version == 13


@pytest.mark.parametrize("options", [{"target": "qnn"}, {"opset_to": 21}])
def test_an_operator_that_runs_only_by_its_definition_still_loads(options):
    optimized("g (double[2,3] x, double[3] s) => (double[2,3] y) { y = PRelu(x, s) }", **options)
