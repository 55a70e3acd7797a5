"""Folds that are exact enough in float32, and harm an NPU's float16 or its quantizer."""

from importlib.util import find_spec

import numpy as np
import onnxruntime as ort
import pytest

from tests.harness import ops, optimized, parse, random_feeds, reasons, run

_RNG = np.random.default_rng(0)


def floats(*values):
    return np.array(values if len(values) > 1 else values[0], np.float32)


WEIGHTS = {
    "w": floats(_RNG.normal(0, 0.05, (8, 8, 1, 1))),
    "m": floats(_RNG.normal(0, 0.05, (8, 8))),
    "big": floats(_RNG.normal(0, 200, (8, 8, 1, 1))),
    "b": floats(_RNG.normal(0, 0.1, 8)),
    "ones": floats(np.ones(8)),
    "layer_scale": floats(np.geomspace(0.01, 1, 8)),
    "by_channel": floats(np.geomspace(0.01, 1, 8).reshape(8, 1, 1)),
    "one_small": floats(np.array([0.2, *[1] * 7]).reshape(8, 1, 1)),
    "mild": floats(np.linspace(0.7, 1.4, 8).reshape(8, 1, 1)),
    "one_tiny": floats(np.array([1e-4, *[1] * 7]).reshape(8, 1, 1)),
    "huge": floats(32768),
    "c300": floats(300),
    "c400": floats(400),
    "c3": floats(3),
    "c4": floats(4),
    "c6": floats(6),
    "zero": floats(0),
}
IMAGE, ROWS = "float[1,8,8,8]", "float[8,8]"


def model_of(kind, body):
    used = {
        name: array
        for name, array in WEIGHTS.items()
        if name in body.replace(")", ",").replace("(", ",").split(",")
    }
    return parse(f"g ({kind} x) => ({kind} y) {{ {body} }}", weights=used)


# The type of x, its magnitude, the graph, and the operator that has to stay.
HARMFUL = {
    "before a Conv": (IMAGE, 8000, "a = Div(x,huge)  y = Conv(a,w)", "Div"),
    "after a Conv": (IMAGE, 8000, "a = Conv(x,w)  y = Div(a,huge)", "Div"),
    "after a ConvTranspose": (IMAGE, 8000, "a = ConvTranspose(x,w)  y = Div(a,huge)", "Div"),
    "after a Gemm": (ROWS, 8000, "a = Gemm(x,m,b)  y = Div(a,huge)", "Div"),
    "after a MatMul": (IMAGE, 8000, "a = MatMul(x,m)  y = Div(a,huge)", "Div"),
    "past a Transpose": (ROWS, 8000, "a = MatMul(x,m)  t = Transpose(a)  y = Div(t,huge)", "Div"),
    "one channel": (IMAGE, 8000, "a = Mul(x,one_tiny)  y = Conv(a,w)", "Mul"),
    "weights overflow": (IMAGE, 0.01, "a = Conv(x,big)  y = Mul(a,c400)", "Mul"),
    "factors overflow": (IMAGE, 0.1, "a = Mul(x,c300)  y = Mul(a,c400)", "Mul Mul"),
    "factors underflow": (IMAGE, 8000, "a = Div(x,c300)  c = Div(a,c400)  y = Div(c,c6)", "Div"),
    "before a norm": (IMAGE, 0.1,
                      "a = Mul(x,c300)  c = Mul(a,c400)  y = BatchNormalization(c,ones,b,b,ones)", "Mul"),
    "a sum cancels": (IMAGE, 1, "a = Sub(x,c300)  c = Mul(a,c3)  y = Mul(c,c3)", "Sub"),
    "a ramp": (IMAGE, 8000, "a = Div(x,huge)  c = Add(a,c4)  d = Clip(c,zero,c4)  y = Div(d,c4)", "Div"),
    "across a product": (ROWS, 1, "a = MatMul(x,m)  c = MatMul(a,x)  y = Mul(c,c300)", "Mul"),
}  # fmt: skip


@pytest.mark.parametrize("case", HARMFUL)
def test_what_float16_cannot_hold_stays_apart(case):
    kind, _, body, kept = HARMFUL[case]
    result = optimized(model_of(kind, body), target="qnn")
    assert all(ops(result).count(op) >= kept.split().count(op) for op in kept.split())
    assert "computes in float16" in reasons(result) or "out of range" in reasons(result)


@pytest.mark.parametrize("case", ["after a Conv", "factors overflow", "across a product"])
def test_a_target_of_float32_takes_them(case):
    kind, _, body, kept = HARMFUL[case]
    result = optimized(model_of(kind, body), target="openvino")
    assert ops(result).count(kept.split()[0]) < len(kept.split())


def test_no_mul_is_made_that_the_compiler_would_fold_into_the_conv():
    model = model_of(IMAGE, "a = Conv(x,w)  c = Div(a,c400)  y = Div(c,c6)")
    assert ops(optimized(model, target="rknn")) == ["Conv", "Div", "Div"]


def test_a_legalization_makes_no_such_constant_either(tmp_path):
    (path := tmp_path / "t.toml").write_text('computes_in = "float16"\nlacks = "Div"')
    assert ops(optimized(model_of(ROWS, "y = Div(x,c300)"), target=path)) == ["Mul"]
    result = optimized(model_of(ROWS, "y = Div(x,huge)"), target=path)
    assert ops(result) == ["Div"] and "loses its digits" in reasons(result)


@pytest.mark.parametrize(
    ("kind", "body", "left"),
    [
        (IMAGE, "a = MatMul(x,m)  c = Add(a,b)  y = Mul(c,layer_scale)",
         ["Reshape", "Gemm", "Reshape", "Mul"]),
        (ROWS, "a = Gemm(x,m)  c = Add(a,b)  y = Mul(c,layer_scale)", ["Gemm", "Mul"]),
        (IMAGE, "a = Conv(x,w)  y = Mul(a,one_small)", ["Conv", "Mul"]),
        (IMAGE, "a = Mul(x,by_channel)  y = Conv(a,w)", ["Mul", "Conv"]),
        (IMAGE, "a = Conv(x,w)  c = BatchNormalization(a,ones,b,b,ones)  y = Mul(c,by_channel)",
         ["Conv", "Mul"]),
    ],
)  # fmt: skip
def test_a_fold_may_not_spread_the_channels(kind, body, left):
    result = optimized(model_of(kind, body), target="qnn")
    assert ops(result) == left
    assert "spread the channels" in reasons(result)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Conv(x,w)  y = BatchNormalization(a,layer_scale,b,b,ones)", ["Conv"]),
        ("a = Conv(x,w)  c = Add(a,c4)  d = Mul(c,mild)  y = Sub(d,c3)", ["Conv"]),
        ("a = Div(x,c300)  y = Conv(a,big)", ["Conv"]),
        ("a = Mul(x,huge)  c = Div(a,c400)  y = Div(c,c300)", ["Mul"]),  # only the original overflows
    ],
)
def test_harmless_folds_are_still_made(body, left):
    assert ops(optimized(model_of(IMAGE, body), target="qnn")) == left


@pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason='pip install ".[qnn]"')
@pytest.mark.parametrize("case", ["before a Conv", "after a MatMul", "factors overflow"])
def test_qualcomms_emulator_loses_nothing(case):
    import onnxruntime_qnn as plugin

    kind, magnitude, body, _ = HARMFUL[case]
    model = model_of(kind, body)
    feeds = {"x": random_feeds(model)["x"] * magnitude}
    ort.register_execution_provider_library(plugin.EP_NAME, plugin.get_library_path())
    try:
        options = ort.SessionOptions()
        devices = [each for each in ort.get_ep_devices() if each.ep_name == plugin.EP_NAME]
        options.add_provider_for_devices(
            devices, {"backend_path": plugin.get_qnn_htp_path(), "soc_model": "57"}
        )
        (found,) = ort.InferenceSession(
            optimized(model, target="qnn").model.SerializeToString(), options
        ).run(None, feeds)
    finally:
        options = devices = None
        ort.unregister_execution_provider_library(plugin.EP_NAME)
    (wanted,) = run(model, feeds)
    assert 0 < np.abs(found - wanted).max() < 2e-3 * np.abs(wanted).max()
