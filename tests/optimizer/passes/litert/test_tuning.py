"""The rewrites for XNNPACK keep the results, and leave alone what they would not help."""

import numpy as np
import pytest

from tests.harness import seeded
from tests.lowering import builtins, lowered, model_of

IMAGE = "float[1,4,32,36] x"
NORM = "float[2,5,8] x, float[8] G, float[8] B, float[8,6] W, float[8,3] V"
HEADS = "float[2,6,3,4] q, float[2,2,1,4,5] k"
MIRROR = 'Pad<mode="{}">(x, #{})'


def steps(inputs, body):
    return {step.rule for step in lowered(*model_of(inputs, body), io_layout="free").steps}


@pytest.mark.parametrize(
    ("rule", "inputs", "body"),
    [
        (
            "split_long_depthwise",
            f"{IMAGE}, float[4,1,7,7] W",
            "c = Conv<group=4, pads=[3,3,3,3]>(x, W) y = Relu(c)",
        ),
        ("split_long_depthwise", "float[2,4,20] x, float[4,1,31] W", "Conv<group=4, pads=[15,15]>(x, W)"),
        ("regroup_thin_conv", f"{IMAGE}, float[1,4,5,5] W, float[1] B", "Conv<pads=[2,2,2,2]>(x, W, B)"),
        ("regroup_thin_conv", f"{IMAGE}, float[32,4,4,4] W", "Conv<strides=[4,4]>(x, W)"),
        ("mirror_by_slices", IMAGE, MIRROR.format("reflect", [0, 0, 3, 1, 0, 0, 2, 9])),
        ("mirror_by_slices", IMAGE, MIRROR.format("edge", [0, 1, 0, 1, 0, 0, 1, 1])),
        ("broadcast_by_product", "float[3,1] x", "Expand(x, #[2, 3, 9])"),
        ("broadcast_by_product", "float[3,1] x", "Expand(x, #[1, 3, 2])"),
        ("pad_whole_rows", "float[40,60,2] x", "Pad(x, #[1, 2, 0, 0, 3, 0])"),
        ("reduce_rows_first", "float[2,300,4,2] x", "ReduceMean<keepdims=0>(x, #[1, 3])"),
        ("fold_into_dense", NORM, "n = LayerNormalization(x, G, B) y = MatMul(n, W) y1 = MatMul(n, V)"),
        (
            "share_repeated_heads",
            HEADS,
            "e = Expand(k, #[1,1,3,1,1]) r = Reshape(e, #[2,6,4,5]) y = MatMul(q, r)",
        ),
    ],
)
def test_it_applies(rule, inputs, body):
    assert rule in steps(inputs, body)


@pytest.mark.parametrize(
    ("rule", "inputs", "body"),
    [
        ("split_long_depthwise", f"{IMAGE}, float[4,1,5,5] W", "Conv<group=4>(x, W)"),
        ("split_long_depthwise", f"{IMAGE}, float[4,1,7,7] w", "Conv<group=4>(x, w)"),
        ("regroup_thin_conv", f"{IMAGE}, float[8,4,3,3] W", "Conv(x, W)"),
        ("regroup_thin_conv", f"{IMAGE}, float[2,2,7,7] W", "Conv<group=2>(x, W)"),
        ("mirror_by_slices", "float[3,4] x", MIRROR.format("reflect", [0, 1, 0, 1])),
        ("broadcast_by_product", "int32[3,1] x", "Expand(x, #[2, 3, 9])"),
        ("pad_whole_rows", "float[40,60,2] x", "Pad(x, #[1, 2, 1, 0, 3, 0])"),
        ("reduce_rows_first", "float[2,300,4,2] x", "ReduceMean(x, #[2, 3])"),
        ("fold_into_dense", NORM, "y1 = LayerNormalization(x, G, B) y = MatMul(y1, W)"),
        ("fold_into_dense", NORM, "n = LayerNormalization(x, G, B) y = MatMul(n, W) y1 = MatMul(x, W)"),
        ("fold_into_dense", NORM, "n = Add(x, B) y = MatMul(n, W)"),
        (
            "share_repeated_heads",
            "float[2,6,3,4] q, float[2,1,2,4,5] k",
            "e = Expand(k, #[1,3,1,1,1]) r = Reshape(e, #[2,6,4,5]) y = MatMul(q, r)",
        ),
    ],
)
def test_it_does_not_apply(rule, inputs, body):
    assert rule not in steps(inputs, body)


def test_keys_of_one_head_are_not_transposed():
    body = "t = Transpose<perm=[0,2,3,1]>(k) y = MatMul(q, t)"
    assert "Transpose" not in builtins(lowered(*model_of("float[2,1,3,4] q, float[2,5,1,4] k", body)))
    (entry,) = lowered(*model_of("float[2,2,3,4] q, float[2,5,2,4] k", body)).remaining
    assert entry.node.alive and entry.node.attr("perm") == (0, 2, 1, 3) and "(MatMul)" in entry.reason


def thin(seed):
    rng = np.random.default_rng(seed)
    kernel, strides = rng.integers(3, 10, 2).tolist(), rng.integers(1, 4, 2).tolist()
    pads, group = [int(rng.integers(size)) for size in kernel * 2], (1, 4)[seed % 2]
    weight = [4, 1] if group > 1 else [int(rng.integers(1, 9)), 4]
    attrs = f"group={group}, strides={strides}, pads={pads}, dilations={rng.choice([1, 1, 2], 2).tolist()}"
    return f"float[2,4,33,41] x, float{weight + kernel} W, float[{weight[0]}] B", f"Conv<{attrs}>(x, W, B)"


@seeded(16, fires="split_long_depthwise regroup_thin_conv")
def test_windows_of_any_kind(seed):
    return lowered(*model_of(*thin(seed)))
