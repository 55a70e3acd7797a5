"""Convolutions, pools and Resize: the usual forms, and seeded windows of every kind."""

import numpy as np
import pytest

from tests.harness import OLDEST_RUNTIME, reasons, seeded
from tests.lowering import builtins, lowered, model_of, refusal

X = "float[1,4,8,6] x"
W = f"{X}, float[6,4,3,3] W, float[6] B"
UP = f"{X}, float[4,3,4,4] W, float[3] B"
TWICE = "(x, , #[1.0, 1.0, 2.0, 2.0])"
TORCH = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'


@pytest.mark.parametrize(
    ("inputs", "body", "expected", "options"),
    [
        (W, "Conv(x, W, B)", "CONV_2D", {"padding": "VALID"}),
        (W, "Conv<pads=[1,1,1,1]>(x, W)", "CONV_2D", {"padding": "SAME"}),
        (W, "p = Pad(x, #[0,0,0,0,0,0,1,1]) y = Conv<strides=[2,2]>(p, W)", "CONV_2D", {"padding": "SAME"}),
        (W, "Conv<pads=[1,1,1,1], strides=[2,2]>(x, W)", "PAD CONV_2D", {"padding": "VALID"}),
        (W, "c = Conv(x, W, B) y = Clip(c, #0.0, #6.0)", "CONV_2D", {"fused_activation_function": "RELU6"}),
        (f"{X}, float[8,1,3,3] W", "Conv<group=4>(x, W)", "DEPTHWISE_CONV_2D", {"depth_multiplier": 2}),
        (f"{X}, float[6,2,3,3] W", "Conv<group=2>(x, W)", "CONV_2D", {}),
        ("float[2,4,9] x, float[6,4,3] W", "c = Conv(x, W) y = Relu(c)", "RESHAPE CONV_2D RESHAPE", {}),
        ("float[1,2,4,5,6] x, float[3,2,2,3,3] W", "Conv<pads=[0,1,1,1,1,1]>(x, W)", "CONV_3D", {}),
        (UP, "ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, W, B)", "TRANSPOSE_CONV", {"padding": "SAME"}),
        (X, "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", "MAX_POOL_2D", {"padding": "SAME"}),
        (X, "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", "PADV2 MAX_POOL_2D", {}),
        (X, "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "AVERAGE_POOL_2D", {"padding": "SAME"}),
        (
            X,
            "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
            "PAD AVERAGE_POOL_2D",
            {},
        ),
        (X, f"Resize<{TORCH}>{TWICE}", "RESIZE_NEAREST_NEIGHBOR", {"half_pixel_centers": 0}),
        (X, f'Resize<mode="linear">{TWICE}', "RESIZE_BILINEAR", {"half_pixel_centers": 1}),
        ("float[1,8,3,5] x", "DepthToSpace<blocksize=2>(x)", "DEPTH_TO_SPACE", {"block_size": 2}),
        (X, "SpaceToDepth<blocksize=2>(x)", "SPACE_TO_DEPTH", {"block_size": 2}),
        (X, "LRN<size=3, alpha=0.5, beta=0.7, bias=2.0>(x)", "LOCAL_RESPONSE_NORMALIZATION", {"radius": 1}),
    ],
)
def test_the_usual_forms_need_no_transpose(inputs, body, expected, options):
    result = lowered(*model_of(inputs, body), io_layout="free", every_step=True)
    assert builtins(result) == expected.split()
    assert options.items() <= result.trace.graph.sorted_nodes()[-1].attrs.items()


def test_zeros_pad_a_maximum_of_what_is_never_negative():
    body = "r = Relu(x) y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)"
    assert builtins(lowered(*model_of(X, body), io_layout="free")) == ["RELU", "PAD", "MAX_POOL_2D"]


@pytest.mark.parametrize("groups", [1, 2])
def test_pytorchs_group_norm_runs_channels_last(groups):
    inputs = f"{W}, float[{groups}] G, float[{groups}] S, float[5,6,1,1] V"
    body = f"""c = Conv(x, W) r = Reshape(c, #[0, {groups}, -1]) n = InstanceNormalization(r, G, S)
        b = Reshape(n, #[1, 6, 6, 4]) y = Conv(b, V)"""
    assert "Transpose" not in builtins(lowered(*model_of(inputs, body), io_layout="free"))


def test_the_node_that_holds_up_the_opset_is_named_first():
    body = (
        "r = Relu(x) y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(r)"
    )
    assert refusal(model_of(X, body, opset=17)[0]).startswith("AveragePool: ")


def test_a_pixel_shuffle_is_one_transpose():
    result = lowered(
        *model_of(W.replace("[6", "[8"), 'c = Conv(x, W) y = DepthToSpace<blocksize=2, mode="CRD">(c)')
    )
    assert builtins(result).count("Transpose") == 2  # the other is that of the input


def test_callers_keep_their_layout_and_hear_what_another_would_save():
    result = lowered(*model_of(W, "c = Conv(x, W, B) y = Tanh(c)"))
    assert not result.io and builtins(result).count("Transpose") == 2
    assert "--io-layout free would save 2 Transposes" in reasons(result)
    first, last = sorted(result.remaining, key=lambda entry: -entry.bytes)
    assert "the input `x` is NCHW" in first.reason and "(CONV_2D) needs NHWC" in first.reason
    assert "the output `y`" in last.reason
    assert all(node.alive for entry in result.remaining for node in entry.region)


def test_costs_count_the_lowered_layers():
    model = model_of(f"{W}, float[4,5] D", "c = Conv(x, W, B) y = MatMul(c, D)")
    before, after = (costs.totals for costs in lowered(*model).costs)
    assert after["macs"] == before["macs"] > 0 and after["parameters"] == before["parameters"]


def window(seed):
    rng = np.random.default_rng(seed)
    op = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")[seed % 4]
    count = rng.choice([1, 2, 2, 2, 3])

    def each(low, high):
        return rng.integers(low, high + 1, count).tolist()

    kernel, strides, group = each(1, 4), each(1, 3), rng.choice([1, 1, 2, 4]) if count < 3 else 1
    attrs = {"kernel_shape": kernel, "strides": strides}
    if rng.random() < 0.2 and (count < 3 or "Conv" in op):
        attrs["auto_pad"] = f'"{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
        attrs["strides"] = strides = list(map(min, strides, kernel))
    else:
        attrs["pads"] = [int(rng.integers(size)) for size in kernel * 2]
        attrs |= {"dilations": each(1, 2)} if rng.random() < 0.3 else {}
        if op == "ConvTranspose":
            attrs["output_padding"] = [int(rng.integers(stride)) for stride in strides]
        attrs |= {"ceil_mode": int(rng.random() < 0.3)} if "Pool" in op else {}
    if op == "AveragePool" and not attrs.get("ceil_mode"):
        attrs["count_include_pad"] = rng.integers(2)
    inputs, operands = f"float{[int(rng.integers(1, 3)), 4, *each(7, 10)]} x", "x"
    if "Conv" in op:
        name, attrs["group"] = rng.choice(["W", "W", "w"]), group
        shape = [8, 4 // int(group)] if op == "Conv" else [4, 8 // int(group)]
        inputs, operands = f"{inputs}, float{shape + kernel} {name}, float[8] B", f"x, {name}, B"
    return inputs, f"{op}<{', '.join(f'{name}={value}' for name, value in attrs.items())}>({operands})"


@pytest.mark.skipif(OLDEST_RUNTIME, reason="onnxruntime 1.22 miscounts an uneven padding in an average")
@seeded(60, fires="lower_image_operator conv_of_spread_input count_pool_padding pool_by_taps")
def test_windows(seed):
    return lowered(*model_of(*window(seed), opset=22))


def resize(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 8, rng.choice([3, 4, 4, 4]))
    axes = rng.choice(len(shape), rng.integers(1, 3), replace=False) if seed % 3 else [-2, -1]
    scales = np.ones(len(shape))
    scales[axes] = [rng.choice([2, 2, 3, 4, 1.5, 0.5, 0.7] if shape[axis] > 3 else [2, 3]) for axis in axes]
    sizes = f"#{scales.tolist()}" if rng.random() < 0.5 else f", #{(shape * scales).astype(int).tolist()}"
    attrs = {
        "mode": ["nearest", "linear"],
        "coordinate_transformation_mode": ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"],
        "nearest_mode": ["floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"],
    }
    chosen = {name: rng.choice(choices) for name, choices in attrs.items()}
    if chosen["mode"] == "linear":  # onnxruntime takes no other axes for that
        return None if (scales[:-2] != 1).any() else _resize(shape, chosen, sizes)
    return _resize(shape, chosen, sizes)


def _resize(shape, attrs, sizes):
    words = ", ".join(f'{name}="{value}"' for name, value in attrs.items())
    return f"float{shape.tolist()} x", f"Resize<{words}>(x, , {sizes})"


@seeded(60, fires="lower_image_operator resize_as_gathers")
def test_resizes(seed):
    return lowered(*model_of(*(resize(seed) or resize(0))))


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        (X, "y, y1 = MaxPool<kernel_shape=[2,2]>(x)", "Indices"),
        ("float[1,4,4,4,4] x, float[4,2,2,2,2] W", "Conv<group=2>(x, W)", "no groups in three dimensions"),
        (f"{X}, float[6,4,1,1] W", 'Conv<strides=[4,4], auto_pad="SAME_UPPER">(x, W)', "less than nothing"),
        (X, 'Resize<mode="linear", antialias=1>(x, , #[1.0, 1.0, 0.5, 0.5])', "without a filter"),
    ],
)
def test_what_tflite_does_otherwise_stays(inputs, body, reason):
    assert reason in refusal(model_of(inputs, body)[0])
