"""`-o model.tflite`, and the commands that run such a file."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import passlens
from optimizer import limits
from passlens.cli import main
from tests.harness import parse, random_feeds, run
from tests.interpreter import file_of, loaded, run_file, schema

MODEL = """g (float[N,3,6,8] image, int64[1] pick) => (float[N,4,6,8] features, float[1,5] row) {
    [conv] c = Conv<pads=[1,1,1,1]>(image, w)
    [act] features = Sigmoid(c)
    [lookup] row = Gather(table, pick)
}"""
PIN = "--input-shape image=1,3,6,8"
tflite = pytest.importorskip("optimizer.files.tflite")


def model(text=MODEL):
    return parse(text, weights={"w": (4, 3, 3, 3), "table": (7, 5)})


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(), "m.onnx")
    return lambda line: (main(line.split()), *capsys.readouterr())


def refusal(outcome):
    status, out, err = outcome
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert sorted(os.listdir()) == ["m.onnx"]
    return err


def test_the_file_has_one_signature_with_the_onnx_names_and_is_checked_in_litert(cli):
    status, out, _ = cli(f"optimize m.onnx -o out.tflite --verify {PIN}")
    assert status == 0 and "Run in LiteRT with XNNPACK off and on." in out
    data, feeds = Path("out.tflite").read_bytes(), random_feeds(model(), {"N": 1})
    answer = loaded(data, xnnpack=True).get_signature_runner()(**feeds)
    for name, want in zip(("features", "row"), run(model(), feeds), strict=True):
        np.testing.assert_allclose(answer[name], want, atol=1e-5)
    assert data == file_of(passlens.optimize("m.onnx", target="litert", input_shape={"image": [1, 3, 6, 8]}))


def test_buffers_are_aligned_and_equal_weights_are_stored_once():
    text = "g (float[1,33] x) => (float[1,33] y) { a = MatMul(x, v) b = Sin(a) y = MatMul(b, w) }"
    weight = np.random.default_rng(0).normal(size=(33, 33)).astype(np.float32)
    data = file_of(passlens.optimize(parse(text, weights={"v": weight, "w": weight}), target="litert"))
    parsed, start = schema.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    buffers = [parsed.Buffers(index).DataAsNumpy() for index in range(1, parsed.BuffersLength())]
    assert [len(each) for each in buffers].count(weight.nbytes) == 1
    assert {(each.ctypes.data - start) % 64 for each in buffers} == {0}


def test_a_result_without_the_target_is_lowered_when_it_is_saved(tmp_path):
    result = passlens.optimize(model(), input_shape={"image": [1, 3, 6, 8]}, io_layout="nhwc")
    assert result.save(tmp_path / "OUT.TFLITE") == [tmp_path / "OUT.TFLITE"]
    feeds = random_feeds(result.model)
    answer = run_file((tmp_path / "OUT.TFLITE").read_bytes(), feeds, xnnpack=True)
    np.testing.assert_allclose(answer["features"], run(result.model, feeds)[0], atol=1e-5)


def test_a_weight_that_is_also_an_input_is_frozen():
    listed = model(MODEL.replace("N,", "1,").replace("pick)", "pick, float[4,3,3,3] w)", 1))
    signatures = loaded(file_of(passlens.optimize(listed, target="litert")), True).get_signature_list()
    assert signatures["serving_default"]["inputs"] == ["image", "pick"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--input-shape image=1,3,6,8"),
        ("--input-shape pick=1", "the sizes of `image` are open"),
        (f"{PIN} --target qnn", "not qnn"),
        (f"{PIN} --passes cleanup", "add it to --passes"),
        (f"{PIN} --stop-after 1", "--stop-after"),
        (f"{PIN} --opset 17", "leave --opset out"),
        ("--batch B", "give --batch a number"),
        (f"{PIN} --shape-op", "--shape-op"),
    ],
)
def test_options_that_allow_no_file_get_one_line(cli, flags, words):
    assert words in refusal(cli(f"optimize m.onnx -o out.tflite --report r.json {flags}"))


def test_a_node_without_a_built_in_is_named_and_the_suggested_cut_works(cli):
    onnx.save(
        model(MODEL.replace("Sigmoid(c)", "NonZero(c)").replace("float[N,4,6,8]", "int64[4,?]")), "m.onnx"
    )
    line = refusal(cli(f"optimize m.onnx -o out.tflite {PIN}"))
    assert "NonZero `act`" in line
    assert cli(f"optimize m.onnx -o out.tflite {PIN} {line[line.index('--cut-to') :]}")[0] == 0


def test_a_model_past_the_limit_is_refused_before_the_passes_run(cli, monkeypatch):
    monkeypatch.setattr(limits, "TFLITE_BYTES", 300)
    monkeypatch.setattr("optimizer.run.pipeline.Run.finish", None)
    assert "2 GB" in refusal(cli(f"optimize m.onnx -o out.tflite {PIN}"))


@pytest.mark.parametrize(("damage", "words"), [("strideW", "cannot load|crashed"), ("padding", "the shape")])
def test_a_file_that_litert_rejects_does_not_replace_the_old_one(tmp_path, monkeypatch, damage, words):
    sound = tflite._options

    def options(kind, attributes):
        made = sound(kind, attributes)
        if kind == "Conv2DOptions":
            setattr(made, damage, {"strideW": 0, "padding": schema.Padding.VALID}[damage])
        return made

    monkeypatch.setattr(tflite, "_options", options)
    (tmp_path / "out.tflite").write_text("old")
    result = passlens.optimize(model(), target="litert", input_shape={"image": [1, 3, 6, 8]})
    with pytest.raises(passlens.InputError, match=words):
        result.save(tmp_path / "out.tflite")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_verify_takes_the_file_on_either_side_and_finds_its_layout(cli):
    assert cli(f"optimize m.onnx -o out.tflite --io-layout nhwc {PIN}")[0] == 0
    for pair in ("m.onnx out.tflite", "out.tflite m.onnx"):
        status, out, _ = cli(f"verify {pair}")
        assert status == 0 and "`image` as transpose(old, [0, 2, 3, 1])" in out
    onnx.save(model(MODEL.replace("Sigmoid", "Tanh")), "other.onnx")
    status, out, _ = cli("verify other.onnx out.tflite")
    assert status == 1 and "in LiteRT with XNNPACK off, `features` is off" in out
    assert "is a TFLite model" in cli("optimize out.tflite -o again.onnx")[2]
    assert "compare each with the ONNX model" in cli("verify out.tflite out.tflite")[2]
    Path("cut.tflite").write_bytes(Path("out.tflite").read_bytes()[:200])
    assert cli("verify m.onnx cut.tflite")[0] == 2


def test_verify_takes_another_converters_channels_last_and_32_bit_ports(cli):
    text = """g (float[1,6,8,3] image, int32[1] pick) => (float[1,6,8,4] features, float[1,5] row) {
        t = Transpose<perm=[0,3,1,2]>(image)  c = Conv<pads=[1,1,1,1]>(t, w)  s = Sigmoid(c)
        features = Transpose<perm=[0,2,3,1]>(s)  row = Gather(table, pick)
    }"""
    Path("theirs.tflite").write_bytes(file_of(passlens.optimize(model(text), target="litert")))
    status, out, _ = cli("verify m.onnx theirs.tflite")
    assert status == 0 and "`pick` (int64) with `pick` (int32)" in out


def deep_and_quantized(factor=1.0):
    """Random layers, in which one level that rounds the other way spreads."""
    rng, lines = np.random.default_rng(0), []
    weights = {"s": np.array(0.05, np.float32), "z": np.array(0, np.int8), "ws": np.array(0.0024, np.float32)}
    for k in range(14):
        weights[f"w{k}"] = rng.integers(-127, 128, (32, 32)).astype(np.int8)
        lines.append(f"q{k} = QuantizeLinear(x{k}, s, z) d{k} = DequantizeLinear(q{k}, s, z)")
        lines.append(f"v{k} = DequantizeLinear(w{k}, ws, z) x{k + 1} = MatMul(d{k}, v{k})")
    weights["f"] = np.array(factor, np.float32)
    return parse(
        f"g (float[64,32] x0) => (float[64,32] y) {{ {' '.join(lines)} y = Mul(x14, f) }}", 17, weights
    )


def test_the_check_allows_for_ties_in_integer_kernels_and_for_no_more(cli):
    onnx.save(deep_and_quantized(), "m.onnx")
    status, out, _ = cli("optimize m.onnx -o out.tflite --verify")
    assert status == 0 and "when ties round the other way" in out
    onnx.save(deep_and_quantized(1.3), "m.onnx")
    assert cli("verify m.onnx out.tflite")[0] == 1


@pytest.mark.parametrize(("level", "off_by", "status"), [(0.2, 1, 0), (1.0, 1, 2), (0.2, 2, 1), (1.0, 2, 1)])
def test_one_level_of_a_coarse_output_is_rounding_and_two_are_not(cli, level, off_by, status):
    def shifted(levels):
        text = """g (float[64] x) => (float[64] y) {
            a = Add(x, shift)  q = QuantizeLinear(a, s, z)  y = DequantizeLinear(q, s, z) }"""
        numbers = {"shift": np.array(levels * level, "f"), "s": np.array(level, "f"), "z": np.array(0, "i1")}
        return parse(text, 17, numbers)

    onnx.save(shifted(0), "m.onnx")
    Path("out.tflite").write_bytes(file_of(passlens.optimize(shifted(off_by), target="litert")))
    found, out, _ = cli("verify m.onnx out.tflite")
    assert (found, "one level of its quantizer" in out) == (status, off_by == 1)


def test_profile_times_each_operator_of_the_file(cli, monkeypatch):
    monkeypatch.setattr("optimizer.debug.profile.timing._SESSIONS", 1)
    monkeypatch.setattr("optimizer.debug.profile.timing._ROUNDS_SECONDS", 0)
    monkeypatch.setattr("optimizer.debug.profile.timing._TURN_SECONDS", 1e-4)
    status, out, _ = cli(f"profile m.onnx --target litert --json p.json {PIN}")
    assert status == 0 and "LiteRT with XNNPACK" in out
    after = json.loads(Path("p.json").read_text())["after"]
    for mode in (after, after["optimized"]):
        timed = {(row["node"], row["op"]) for row in mode["nodes"] if row["seconds"] > 0}
        assert {("conv", "CONV_2D"), ("act", "LOGISTIC"), ("lookup", "GATHER")} <= timed
