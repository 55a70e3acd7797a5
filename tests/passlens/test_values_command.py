"""`passlens values`."""

import json

import numpy as np
import onnx
import pytest

from passlens.cli import main
from tests.harness import parse

MODEL = """g (float[n,40] x) => (float[n,40] y) <float fill = {-3.4e38}> {
    h = MatMul(x, w)  none = Log(h)  masked = Add(h, fill)  y = Mul(h, h) }"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse(MODEL, weights={"w": np.eye(40, dtype=np.float32) * 100})
    onnx.save(model, "m.onnx", save_as_external_data=True)
    (tmp_path / "samples").mkdir()
    for name, number in (("a", 0), ("b", -3)):
        np.savez(f"samples/{name}.npz", x=np.full((1, 40), number))


def test_writes_strict_json_over_all_samples(folder, capsys):
    assert main(["values", "m.onnx", "--inputs", "samples", "--json", "v.json"]) == 0
    with open("v.json") as file:
        report = json.load(file, parse_constant=pytest.fail)
    rows = {row["name"]: row for row in report["tensors"]}
    assert (rows["h"]["min"], rows["h"]["max"], rows["w"]["max"]) == (-300, 0, 100)
    assert [rows["none"][key] for key in ("min", "max", "nan", "inf")] == [None, None, 0.5, 0.5]
    assert (report["overflow"], report["masks"]) == (["fill", "masked", "y"], ["fill", "masked"])
    assert "(Mul) overflows first: it reaches 90,000" in capsys.readouterr().out


def test_spares_a_sample_of_the_folder(folder, capsys):
    assert main(["values", "m.onnx", "--inputs", "samples", "--json", "samples/b.npz"]) == 2
    assert "--json and --inputs both name" in capsys.readouterr().err
