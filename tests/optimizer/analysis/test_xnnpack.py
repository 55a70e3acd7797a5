"""The forecast for LiteRT, against the delegate itself."""

import numpy as np
import pytest

import passlens
from tests.harness import parse
from tests.interpreter import file_of, loaded

WEIGHTS = {
    "w": (4, 4, 1, 1),
    **{name: np.array([n]) for name, n in {"zero": 0, "two": 2, "four": 4, "one": 1}.items()},
    "twice": np.array([1, 1, 2, 2], np.float32),
    "pads": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    "s": np.array(0.1, np.float32),
    "z": np.array(0, np.int8),
}


@pytest.mark.parametrize(
    ("body", "outside"),
    [
        ("r = Conv(a, w)", ""),
        ("r = Conv(a, filter)", "CONV_2D"),
        ("r = MaxPool<kernel_shape=[2,2], strides=[3,3]>(a)", "MAX_POOL_2D"),
        ("r = Pow(a, x)", "POW"),
        ("r = Slice(a, zero, four, one)", ""),
        ("r = CumSum(a, one)", "CUMSUM"),
        ('r = Pad<mode="reflect">(a, pads)', "MIRROR_PAD"),
        ("c = Cast<to=1>(mask) r = Mul(a, c)", "CAST"),  # it runs first, and so cuts nothing
        ("q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) r = Sin(d)", ""),
    ],
)
def test_the_forecast_has_the_pieces_of_the_delegate(body, outside):
    text = f"""g (float[1,4,6,6] x, float[4,4,1,1] filter, bool[6] mask) => (float[] y) {{
        a = Tanh(x) {body} y = Exp(r)
    }}"""
    result = passlens.optimize(parse(text, 21, WEIGHTS), target="litert")
    names = [each["op_name"] for each in loaded(file_of(result), xnnpack=True)._get_ops_details()]
    after = result.forecast.after
    assert after.figures.pieces == names.count("DELEGATE") == (2 if outside not in ("", "CAST") else 1)
    assert [node.op_type for node in after.on_cpu] == outside.split()
    assert ("Left outside XNNPACK:" in result.forecast.lines()) == bool(outside)


def test_a_node_without_a_built_in_is_forecast_to_fail():
    result = passlens.optimize(parse("g (float[2,2] x) => (float y) { [det] y = Det(x) }"), target="litert")
    assert result.forecast.after.verdict == "will not build"
    assert [node.label for node in result.forecast.after.failing] == ["det"]
