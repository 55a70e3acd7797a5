import numpy as np
import onnx
import pytest

import passlens
from tests.harness import attribute, ops, optimized, parse, reasons

SIZES = {3: "7", 4: "6,8", 5: "4,5,6"}
VECTORS = {"s": (4,), "b": (4,), "m": (4,), "v": np.float32([1, 2, 3, 4])}


def unknown(rank):
    return ",".join("?" * rank)


def lowered(model, **options):
    return optimized(model, layout="nhwc", **options)


def domains(result):
    return {node.op_type: node.domain for node in result.model.graph.node if node.op_type != "Transpose"}


def window(rank):
    return f"kernel_shape={[2] * (rank - 2)}"


CALLS = {
    "Conv": lambda rank: ("Conv(x, w)", {"w": (5, 4, *[2, 3, 1][: rank - 2])}),
    "Conv grouped": lambda rank: ("Conv<group=2>(x, w, b)", {"w": (4, 2, *[2] * (rank - 2)), "b": (4,)}),
    "Conv depthwise": lambda rank: (
        'Conv<group=4, auto_pad="SAME_UPPER">(x, w, "")',
        {"w": (8, 1, *[3] * (rank - 2))},
    ),
    "ConvTranspose": lambda rank: ("ConvTranspose(x, w, b)", {"w": (4, 4, *[2] * (rank - 2)), "b": (4,)}),
    "ConvTranspose grouped": lambda rank: (
        f"ConvTranspose<group=2, strides={[2] * (rank - 2)}>(x, w)",
        {"w": (4, 3, *[3, 2, 1][: rank - 2])},
    ),
    "MaxPool": lambda rank: (f"MaxPool<{window(rank)}>(x)", {}),
    "AveragePool": lambda rank: (f"AveragePool<{window(rank)}, pads={[1] * (2 * rank - 4)}>(x)", {}),
    "LpPool": lambda rank: (f"LpPool<{window(rank)}, p=1>(x)", {}),
    "GlobalAveragePool": lambda rank: ("GlobalAveragePool(x)", {}),
    "GlobalMaxPool": lambda rank: ("GlobalMaxPool(x)", {}),
    "GlobalLpPool": lambda rank: ("GlobalLpPool(x)", {}),
    "BatchNormalization": lambda rank: ("BatchNormalization<epsilon=1.0>(x, s, b, m, v)", VECTORS),
    "InstanceNormalization": lambda rank: ("InstanceNormalization(x, s, b)", {"s": (4,), "b": (4,)}),
}


def check_call(call, weights, rank, opset):
    text = f"g (float[N,4,{SIZES[rank]}] x) => (float[{unknown(rank)}] y) {{ y = {call} }}"
    result = lowered(text, opset=opset, weights=weights, io_layout="nhwc", sizes=[{"N": 2}])
    name = call.split("<")[0].split("(")[0] + {3: "1D", 4: "", 5: "3D"}[rank]
    assert [(node.domain, node.op_type) for node in result.model.graph.node] == [("passlens.nhwc", name)]


@pytest.mark.parametrize("rank", [3, 4, 5])
@pytest.mark.parametrize("kind", CALLS)
def test_runs_channels_last_in_each_rank(kind, rank):
    check_call(*CALLS[kind](rank), rank, 18)


@pytest.mark.parametrize("opset", [7, 9, 11, 15, 21])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "BatchNormalization"])
def test_runs_in_each_opset(kind, opset):
    check_call(*CALLS[kind](4), 4, opset)


@pytest.mark.parametrize(
    "call",
    [
        "LRN<size=3, alpha=0.5>(x)",
        "DepthToSpace<blocksize=2>(x)",
        'DepthToSpace<blocksize=2, mode="CRD">(x)',
        "SpaceToDepth<blocksize=2>(x)",
    ],
)
def test_lowers_operators_of_rank_four(call):
    check_call(call, {}, 4, 18)


@pytest.mark.parametrize(("rank", "grid"), [(4, (2, 3, 3, 2)), (5, (2, 3, 3, 3, 3))])
def test_grid_sample_keeps_its_grid(rank, grid):
    check_call("GridSample<align_corners=1>(x, grid)", {"grid": grid}, rank, 20)


def test_lowers_the_quantized_convs():
    rng = np.random.default_rng(0)
    result = lowered(
        """g (uint8[1,3,5,5] x) => (uint8[1,3,3,3] y, int32[1,3,3,3] z, int32[1,3,3,3] plain)
        <float s = {0.1}, uint8 p = {7}, float[3] ws = {0.01, 0.02, 0.03}, uint8[3] wp = {9, 9, 9},
         int32[3] b = {5, -60, 700}> {
            y = QLinearConv(x, s, p, w, ws, wp, s, p, b)
            z = ConvInteger(x, w, "", p)
            plain = ConvInteger(x, w)
        }""",
        weights={"w": rng.integers(0, 30, (3, 3, 3, 3), np.uint8)},
        feeds={"x": rng.integers(0, 30, (1, 3, 5, 5), np.uint8)},
        io_layout="nhwc",
    )
    assert sorted(ops(result)) == ["ConvInteger", "ConvInteger", "QLinearConv"]
    assert set(domains(result).values()) == {"passlens.nhwc"}


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_indices_keep_their_meaning(order):
    result = lowered(
        f"""g (float[1,3,4,4] x) => (float[1,3,3,3] y, int64[1,3,3,3] i) {{
            y, i = MaxPool<kernel_shape=[2,2], storage_order={order}>(x)
        }}""",
        every_step=True,
    )
    assert domains(result) == {"MaxPoolWithIndices": "passlens.nhwc"}


def test_unread_indices_are_dropped():
    result = lowered("g (float[1,3,4,4] x) => (float[1,3,3,3] y) { y, i = MaxPool<kernel_shape=[2,2]>(x) }")
    assert domains(result) == {"MaxPool": "passlens.nhwc"}


CHAIN = """g (float[1,3,8,8] x) => (float[1,4,3,3] y) {
    [first] c = Conv(x, w, b)
    [pool] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
    [last] y = Conv(p, u)
}"""
CHAIN_WEIGHTS = {"w": (4, 3, 3, 3), "b": (4,), "u": (4, 4, 1, 1)}


def test_conversions_are_steps_that_name_layouts():
    result = lowered(CHAIN, weights=CHAIN_WEIGHTS, every_step=True)
    assert ops(result) == ["Transpose", "Conv", "MaxPool", "Conv", "Transpose"]
    assert [node.name for node in result.model.graph.node[1:4]] == ["first", "pool", "last"]
    first = result.steps[0]
    assert "encode NCHW → NHWC and filter OIHW → OHWI, decode NHWC → NCHW" in first.summary
    assert [entry["domain"] for entry in first.details["conversions"]] == [
        "feature",
        "filter",
        "bias",
        "feature",
    ]
    assert sum("NHWC → NCHW and NCHW → NHWC cancel" in step.summary for step in result.steps) == 2


@pytest.mark.parametrize("kept", ["MaxPool", "pool"])
def test_keeps_an_operator_type_or_a_node_channels_first(kept):
    result = lowered(CHAIN, weights=CHAIN_WEIGHTS, keep_layout=(kept,))
    assert domains(result) == {"Conv": "passlens.nhwc", "MaxPool": ""}
    assert "--keep-layout" in reasons(result, "lower_to_channels_last")


def test_points_users_of_vendor_compilers_to_a_target():
    def notices(**options):
        result = passlens.optimize(parse(CHAIN, weights=CHAIN_WEIGHTS), **options)
        return [remark.reason for remark in result.remarks if remark.notice]

    (notice,) = notices(layout="nhwc")
    assert "vendor" in notice and "--target" in notice
    assert notice in notices(layout="nhwc", stop_after=1)
    assert notices(io_layout="nhwc") == notices(layout="nhwc", keep_layout=("Conv", "MaxPool")) == []


@pytest.mark.parametrize("io_layout", ["keep", "nchw", "nhwc", "free"])
def test_lowering_a_lowered_model_changes_nothing(io_layout):
    once = lowered(CHAIN, weights=CHAIN_WEIGHTS, io_layout=io_layout).model
    twice = lowered(onnx.load_from_string(once.SerializeToString()), io_layout=io_layout)
    assert twice.steps == []
    assert twice.model == once


def test_lowers_the_rest_of_a_partly_lowered_model():
    partly = lowered(CHAIN, weights=CHAIN_WEIGHTS, keep_layout=("last",)).model
    result = lowered(partly)
    assert ops(result) == ["Transpose", "Conv", "MaxPool", "Conv", "Transpose"]
    assert len(result.model.functions) == 2


def test_lowers_inside_bodies():
    result = lowered(
        """g (float[1,3,4,4] x, bool c) => (float[1,3,2,2] y) {
            y = If(c) <then_branch = a () => (float[1,3,2,2] p) { p = Conv(x, w) },
                       else_branch = b () => (float[1,3,2,2] q) { q = MaxPool<kernel_shape=[3,3]>(x) }>
        }""",
        weights={"w": (3, 3, 3, 3)},
        sizes=[{}] * 4,
    )
    inner = [*attribute(result, "then_branch").node, *attribute(result, "else_branch").node]
    assert [node.domain for node in inner if node.op_type != "Transpose"] == ["passlens.nhwc"] * 2


def test_an_old_ir_version_rises_to_one_with_functions():
    text = """<ir_version: 3, opset_import: ["": 8]>
        g (float[1,3,4,4] x, float[3,3,3,3] w) => (float[1,3,2,2] y) { y = Conv(x, w) }"""
    model = lowered(text, weights={"w": (3, 3, 3, 3)}).model
    assert model.ir_version == 8
    assert [info.name for info in model.graph.input] == ["x"]


@pytest.mark.parametrize(
    ("opset", "signature", "body", "reason"),
    [
        (15, "float[2,4,3] x", "y, a, c = BatchNormalization<training_mode=1>(x, s, b, m, v)", "training"),
        (18, "float[2,4,3] x, int64[K] k", "r = Reshape(x, k) y = GlobalMaxPool(r)", "rank of its input"),
        (18, "float[1,4,2,2,2,2] x", "y = GlobalMaxPool(x)", "4 spatial dimensions"),
        (21, "float[2,4,3] x", "y = GroupNormalization<num_groups=2>(x, s, b)", "no channels-last"),
        (7, "float[2,4,1] x", "y = BatchNormalization<spatial=0>(x, s, b, m, v)", "spatial=0"),
    ],
)
def test_refuses(opset, signature, body, reason):
    model = parse(f"g ({signature}) => (float[] y) {{ {body} }}", opset, VECTORS)
    result = passlens.optimize(model, layout="nhwc", passes=["layout"])
    assert result.steps == []
    assert reason in reasons(result)


def test_a_function_that_only_has_our_name_is_not_taken_for_ours():
    result = lowered(
        """<ir_version: 10, opset_import: ["": 18, "passlens.nhwc": 1]>
        g (float[1,3,3,3] x) => (float[1,3,3,3] t, float[1,3,1,1] y) {
            t = passlens.nhwc.GlobalMaxPool(x)
            y = GlobalMaxPool(x)
        }
        <domain: "passlens.nhwc", opset_import: ["": 18]> GlobalMaxPool (X) => (Y) { Y = Neg(X) }""",
        io_layout="nchw",
    )
    assert result.steps == []
    assert "already defines" in reasons(result)


def test_says_that_a_function_of_the_model_stays_channels_first():
    result = lowered(
        """<ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[1,3,3,3] x) => (float[1,3,1,1] y) { y = own.Block(x) }
        <domain: "own", opset_import: ["": 18]> Block (X) => (Y) { Y = GlobalMaxPool(X) }"""
    )
    assert "GlobalMaxPool inside the model's function Block" in reasons(result)


@pytest.mark.parametrize("kept", [(), ("pool",), ("last",)])
def test_no_transpose_parts_a_quantized_operator_from_its_quantize_and_dequantize(kept):
    result = lowered(
        """g (float[1,3,8,8] x) => (float[1,4,3,3] y)
        <float s = {0.25}, int8 z = {0}, float[4] ws = {0.25, 0.5, 0.125, 0.25}> {
            q0 = QuantizeLinear(x, s, z)  d0 = DequantizeLinear(q0, s, z)
            f = DequantizeLinear<axis=0>(w, ws)
            c = Conv(d0, f)
            q1 = QuantizeLinear(c, s, z)  d1 = DequantizeLinear(q1, s, z)
            [pool] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d1)
            q2 = QuantizeLinear(p, s, z)  d2 = DequantizeLinear(q2, s, z)
            g = DequantizeLinear<axis=0>(u, ws)
            [last] e = Conv(d2, g)
            q3 = QuantizeLinear(e, s, z)  y = DequantizeLinear(q3, s, z)
        }""",
        weights={
            "w": np.arange(108, dtype=np.int8).reshape(4, 3, 3, 3) % 3,
            "u": np.ones((4, 4, 1, 1), np.int8),
        },
        keep_layout=kept,
    )
    operators = [node for node in result.trace.graph.nodes() if node.op_type in ("Conv", "MaxPool")]
    assert len(operators) == 3
    for node in operators:
        assert all(value.made_by("DequantizeLinear") for value in node.inputs)
        assert [user.op for user in node.output.consumers] == ["QuantizeLinear"]
