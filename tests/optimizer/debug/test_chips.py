"""Every forecast and verdict names its chip and precision, and `compile` builds for another."""

import json

import numpy as np
import pytest

import passlens
from tests.harness import parse
from tests.optimizer.debug.test_compilers import CHAIN, needs_qualcomm, rockchip, run  # noqa: F401

WEIGHTS = {
    "w": (3, 3, 1, 1),
    "stored": np.ones((3, 3, 1, 1), np.uint8),
    "s": np.array(0.1, np.float32),
    "z": np.array(0, np.uint16),
    "z8": np.array(3, np.uint8),
}
QUANTIZED_CONV = """q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
    v = DequantizeLinear(stored, s, z8)  c = Conv(d, v)  a = Relu(c)  r = QuantizeLinear(a, s, z)"""
BODIES = {
    "float Conv": "y = Conv(x, w)",
    "float Tanh": "a = Tanh(x)  y = Sin(a)",
    "quantized": QUANTIZED_CONV + "  y = DequantizeLinear(r, s, z)",
    "partly": QUANTIZED_CONV + "  e = DequantizeLinear(r, s, z)  y = Tanh(e)",
}


def model(case):
    body = BODIES[case]
    used = {name: array for name, array in WEIGHTS.items() if f"{name})" in body or f"{name}," in body}
    return parse(f"g (float[1,3,4,4] x) => (float[1,3,4,4] y) {{ {body} }}", 21, used)


def target_file(tmp_path, text):
    (path := tmp_path / "board.toml").write_text(text)
    return path


@pytest.mark.parametrize(
    ("text", "case", "chip", "precision"),
    [
        ('base = "qnn"', "float Conv", "Snapdragon 8 Gen 3", "float16"),
        ('base = "qnn"\nchip = "sm8550"', "quantized", "Snapdragon 8 Gen 2", "uint16"),
        ('base = "qnn"\nchip = "8+ gen-1"', "float Conv", "Snapdragon 8+ Gen 1", "float16"),
        ('base = "qnn"\ncompiler = "rknn"', "float Conv", "RK3588", "float16"),
        ('compiler = "rknn"\nchip = "rv1106"\ncomputes_in = "int8"', "float Conv", "RV1106", "int8"),
        ('compiler = "qnn"', "float Conv", "Snapdragon 8 Gen 3", "float16"),
        ('chip = "Acme 1"', "float Conv", "Acme 1", "float32"),
    ],
)
def test_a_forecast_names_its_chip_and_precision(tmp_path, text, case, chip, precision):
    result = passlens.optimize(model(case), target=target_file(tmp_path, text))
    report = result.report()["target"]
    assert (report["chip"], report["precision"], report["fails"]["after"]) == (chip, precision, None)
    assert next(result.forecast.lines()) == f"Forecast for board.toml ({chip}, {precision}):"


@pytest.mark.parametrize(
    ("text", "remedy"),
    [('base = "qnn"\nchip = "8s Gen 3"', "quantize the model"), ('base = "rknn"\nchip = "RV1106"', "--int8")],
)
def test_a_chip_without_float16_will_not_build_a_float_model(tmp_path, text, remedy):
    forecast = passlens.optimize(model("float Conv"), target=target_file(tmp_path, text)).forecast
    assert "has no float16" in forecast.report()["fails"]["after"]
    assert remedy in list(forecast.lines())[-1]


@needs_qualcomm
@pytest.mark.parametrize("case", BODIES)
def test_qualcomm_bears_out_what_no_float16_means(tmp_path, case):
    target = target_file(tmp_path, 'base = "qnn"\nchip = "QCS6490"')
    forecast = passlens.optimize(model(case), target=target, stop_after=0).forecast.before
    built = passlens.compile_model(model(case), target="qnn", chip="qcs6490", stop_after=0)
    assert built.report()["chip"] == "QCS6490"
    assert ("quantize the model first" in built.sentence) == case.startswith("float")
    if case == "float Conv":
        assert forecast.verdict and "QCS6490 has no float16" in built.before.failure
    else:
        assert not forecast.verdict and built.before.figures["on_cpu"] == forecast.figures.on_cpu


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--target", "qnn", "--chip", "QCS6940"], "the nearest are QCS6490"),
        (["--target", "qnn", "--chip", "rk3566"], "RK3566 is a chip of the target rknn"),
        (["--target", "qnn", "--int8"], "quantize the model with onnxruntime"),
        (["--target", "openvino", "--chip", "x"], "has no compiler"),
        (["--chip", "RK3588"], "name the compiler"),
    ],
)
def test_a_wrong_choice_gets_one_line(tmp_path, capsys, flags, said):
    assert run(tmp_path, CHAIN, *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line


def test_a_wrong_chip_in_a_file_names_the_file_and_the_key(tmp_path):
    with pytest.raises(passlens.InputError, match=r"board\.toml: chip: .* nearest are RK3588"):
        passlens.optimize(model("float Conv"), target=target_file(tmp_path, 'base = "rknn"\nchip = "3588"'))


def test_rockchip_gets_the_chip_and_each_sample(rockchip, tmp_path, capsys):  # noqa: F811
    rockchip(
        "import numpy; sums = [numpy.load(line.strip()).sum() for line in open(_['dataset'])]; "
        "assert (self.chip, _['do_quantization'], sums) == ('rk3566', True, [6, 12]); "
        "print(TABLE.replace('FLOAT16', 'INT8'))"
    )
    (samples := tmp_path / "samples").mkdir()
    for number in (1, 2):
        np.savez(
            samples / f"{number}.npz", x=np.full((2, 3), number), idle=np.zeros(1), like=np.zeros((2, 3))
        )
    flags = ["--target", "rknn", "--chip", "RK3566", "--int8", "--inputs", samples]
    text = CHAIN.replace("x) =>", "x, float[1] idle, float[2,3] like) =>")
    text = text.replace("c = Identity(b)", "s = Shape(like)  c = Reshape(b, s)")
    assert run(tmp_path, text, *flags, "--json", tmp_path / "c.json") == 0
    found = json.loads((tmp_path / "c.json").read_text())
    assert (found["chip"], found["precision"], found["calibration"]) == ("RK3566", "int8", "2 samples")
    assert found["after"]["transpose_bytes"] == 6
    assert "Rockchip's compiler (RK3566, int8)" in capsys.readouterr().out
