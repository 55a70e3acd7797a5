"""Each figure is worked out by hand, beside the case."""

import numpy as np
import onnx
import pytest

import passlens
from tests.harness import parse


def report(inputs, body, weights=None, opset=18, output="float[?]", **options):
    model = parse(f"g ({inputs}) => ({output} y) {{ {body} }}", opset, weights)
    return passlens.optimize(model, **options).report()


def ones(*shape, dtype=np.uint8):
    return np.ones(shape, dtype)


QUANTIZED = {"s": ones(dtype=np.float32), "z": ones()}
RECURRENT = "float[5,2,3] x"  # 5 steps of 2 sequences, 3 features; 4 hidden
MACS = [
    ("float[2,4,8,8] x", "y = Conv(x, w)", {"w": (6, 4, 3, 3)}, 2 * 6 * 6 * 6 * 4 * 3 * 3),
    ("float[1,4,9] x", "y = Conv<group=2, strides=[2]>(x, w)", {"w": (6, 2, 3)}, 6 * 4 * 2 * 3),
    ("float[1,4,5,5] x", "y = ConvTranspose<group=2, strides=[2,2]>(x, w)", {"w": (4, 3, 2, 2)}, 100 * 12),
    ("uint8[1,2,4,4] x", "y = ConvInteger(x, w)", {"w": ones(3, 2, 2, 2)}, 3 * 3 * 3 * 8),
    ("uint8[1,2,4,4] x", "y = QLinearConv(x,s,z,w,s,z,s,z)", {"w": ones(3, 2, 2, 2), **QUANTIZED}, 27 * 8),
    ("float[2,1,3,4] x, float[5,4,6] b", "y = MatMul(x, b)", {}, 2 * 5 * 3 * 6 * 4),
    ("float[4] x", "y = MatMul(x, w)", {"w": (4, 6)}, 24),
    ("float[4,3] x", "y = Gemm<transA=1, transB=1>(x, w)", {"w": (5, 4)}, 3 * 5 * 4),
    ("uint8[3,4] x", "y = MatMulInteger(x, w)", {"w": ones(4, 5)}, 60),
    ("uint8[3,4] x", "y = QLinearMatMul(x,s,z,w,s,z,s,z)", {"w": ones(4, 5), **QUANTIZED}, 60),
    ("float[2,3,4] x, float[2,5,4] b", 'y = Einsum<equation="...qd,...kd->...qk">(x, b)', {}, 2 * 3 * 5 * 4),
    ("float[2,3] x", 'y = Einsum<equation="ab,bc,cd">(x, w, v)', {"w": (3, 4), "v": (4, 5)}, 24 + 40),
    ("float[2,3] x", 'y = Einsum<equation="ab->ba">(x)', {}, 0),
    (RECURRENT, "y = RNN<hidden_size=4>(x, w, r)", {"w": (1, 4, 3), "r": (1, 4, 4)}, 10 * 4 * 7),
    (RECURRENT, "y = GRU<hidden_size=4>(x, w, r)", {"w": (1, 12, 3), "r": (1, 12, 4)}, 10 * 3 * 4 * 7),
    (
        RECURRENT,
        'y = LSTM<hidden_size=4, direction="bidirectional">(x, w, r)',
        {"w": (2, 16, 3), "r": (2, 16, 4)},
        10 * 2 * 4 * 4 * 7,
    ),
    ("float[2,3] x", "a = Mul(x, x) y = Softmax(a)", {}, 0),
]


@pytest.mark.parametrize("inputs, body, weights, macs", MACS, ids=[case[1] for case in MACS])
def test_multiply_adds(inputs, body, weights, macs):
    assert report(inputs, body, weights, stop_after=0)["before"]["macs"] == macs


def test_multiply_adds_of_deformable_convolution():
    inputs = "float[1,2,4,4] x, float[1,8,3,3] o"
    found = report(inputs, "y = DeformConv(x, w, o)", {"w": (3, 2, 2, 2)}, opset=19)
    assert found["before"]["macs"] == 27 * 8


@pytest.mark.skipif(not onnx.defs.has("Attention"), reason="this onnx has no Attention")
def test_multiply_adds_of_attention():
    found = report("float[1,2,3,4] q, float[1,2,5,4] k, float[1,2,5,6] v", "y = Attention(q, k, v)", opset=23)
    assert found["before"]["macs"] == 2 * 3 * 5 * (4 + 6)


def test_a_channels_last_operator_costs_what_the_standard_one_does():
    weights = {"w": (6, 4, 3, 3), "v": (6, 5, 2, 2)}
    found = report("float[1,4,8,8] x", "c = Conv(x, w) y = ConvTranspose(c, v)", weights, layout="nhwc")
    assert "lower_to_channels_last" in {step["rule"] for step in found["steps"]}
    assert found["before"]["macs"] == found["after"]["macs"] == 216 * 36 + 216 * 20


def test_a_shared_weight_counts_once_and_a_shape_not_at_all():
    weights = {"w": (4, 4), "b": (4,), "shape": np.array([2, 2])}
    found = report("float[1,4] x", "a = Gemm(x, w, b) c = MatMul(a, w) y = Reshape(c, shape)", weights)
    assert found["before"]["parameters"] == 20
    assert [row["parameters"] for row in found["costs"]["before"]] == [20, 0, 0]


def test_the_peak_holds_what_is_still_to_be_read():
    body = "a = Relu(x) b = MatMul(a, w) c = MatMul(b, v) y = Add(c, x)"
    found = report("float[1,4] x", body, {"w": (4, 16), "v": (16, 4)})
    assert [row["live_bytes"] for row in found["costs"]["before"]] == [32, 16 + 16 + 64, 16 + 64 + 16, 48]
    assert found["before"]["peak_bytes"] == 96


def test_says_at_which_sizes_it_counts():
    case = "float[N,4] x", "y = MatMul(x, w)", {"w": (4, 2)}
    pinned, open_ = report(*case, input_shape={"x": [7, 4]}), report(*case)
    assert pinned["after"]["macs"] == 56 and "pinned sizes `x` [7, 4]" in pinned["costs"]["sizes"]
    assert f"nominal sizes `x` [{open_['after']['macs'] // 8}, 4]" in open_["costs"]["sizes"]


def test_sizes_behind_an_unknown_operator_are_unknown_until_they_are_stated_again():
    body = "a = Relu(x) b = Transpose<perm=[1,0]>(a) c = MatMul(b, w) d = Reshape(c, s) y = Neg(d)"
    model = parse(f"g (float[4,4] x) => (float[8] y) {{ {body} }}", 18, {"w": (4, 2), "s": np.array([8])})
    model.graph.node[0].domain = "acme"
    model.opset_import.add(domain="acme", version=1)
    found = passlens.optimize(model, stop_after=0).report()
    assert (found["before"]["peak_bytes"], found["before"]["macs"]) == (None, 0)
    assert [row["output_bytes"] for row in found["costs"]["before"]] == [None, None, None, 32, 32]
    assert [row["live_bytes"] for row in found["costs"]["before"]] == [None, None, None, None, 64]
