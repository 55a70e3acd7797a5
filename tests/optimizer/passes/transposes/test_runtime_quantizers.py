"""onnxruntime's own QuantizeLinear and DequantizeLinear."""

import numpy as np
import pytest

from tests.harness import ops, optimized

HEADER = '<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>'
PER_AXIS = np.float32([0.02, 0.05, 0.1])


def round_trip(attrs):
    return f"""{HEADER} g (float[n,3,3,3] x) => (float[n,3,3,3] y) {{
        a = Transpose<perm=[0,3,1,2]>(x) q = com.microsoft.QuantizeLinear{attrs}(a, s, z)
        d = com.microsoft.DequantizeLinear{attrs}(q, s, z) r = Relu(d) y = Transpose<perm=[0,2,3,1]>(r) }}"""


@pytest.mark.parametrize("kind", [np.uint8, np.int16])
@pytest.mark.parametrize(
    ("attrs", "scale"), [("", np.array(0.1, np.float32)), ("", PER_AXIS), ("<axis=-1>", PER_AXIS)]
)
def test_transposes_cancel_across_them(attrs, scale, kind):
    weights = {"s": scale, "z": np.full(scale.shape, 9, kind)}
    result = optimized(round_trip(attrs), weights=weights, every_step=True)
    assert ops(result) == ["QuantizeLinear", "DequantizeLinear", "Relu"]


def test_a_weight_behind_one_is_stored_transposed():
    text = f"""{HEADER} g (float[4,3] x) => (float[4,3] y) {{
        d = com.microsoft.DequantizeLinear<axis=0>(w, s) t = Transpose(d) y = Add(x, t) }}"""
    result = optimized(text, weights={"s": PER_AXIS, "w": np.arange(12, dtype=np.int8).reshape(3, 4)})
    assert ops(result) == ["DequantizeLinear", "Add"]


def test_a_filter_behind_one_is_stored_channels_last():
    text = f"""{HEADER} g (float[1,2,4,4] x) => (float[1,3,3,3] y) {{
        d = com.microsoft.DequantizeLinear<axis=0>(w, s) y = Conv(x, d) }}"""
    weights = {"s": PER_AXIS, "w": np.arange(24, dtype=np.int8).reshape(3, 2, 2, 2)}
    assert "Transpose" not in ops(optimized(text, weights=weights, layout="nhwc", io_layout="nhwc"))


def test_a_function_of_that_name_in_another_domain_is_opaque():
    text = round_trip("").replace("com.microsoft", "mine") + "".join(
        f'<domain: "mine", opset_import: ["": 17]> {op} (x, s, z) => (y) {{ y = Softmax(x) }}'
        for op in ("QuantizeLinear", "DequantizeLinear")
    )
    assert ops(optimized(text, weights={"s": (), "z": ()})).count("Transpose") == 2
