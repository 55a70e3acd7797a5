"""`passlens bisect A B`."""

import csv
import json

import numpy as np
import onnx
import pytest

from passlens.cli import main
from tests.harness import parse

MODEL = "g (float[2,3] x) => (float[2,3] y) { m = MatMul(x, w)  y = Tanh(m) }"


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, factor in (("a.onnx", 1), ("b.onnx", 1.5)):
        model = parse(MODEL, weights={"w": factor * np.eye(3, dtype="f")})
        model.graph.node[0].name = "=layer"
        onnx.save(model, name)


def test_names_the_layer_and_writes_each_file(tmp_path, capsys):
    line = "bisect a.onnx --json r.json b.onnx --csv r.csv --exclude-list list.json --top 1"
    assert main(line.split()) == 1
    assert "The first tensor to differ is `m`, from MatMul `=layer`." in capsys.readouterr().out
    report = json.loads((tmp_path / "r.json").read_text())
    assert [row["a"] for row in report["tensors"]] == ["x", "m", "y"]
    assert report["first"] == report["worst"] == report["tensors"][1]
    assert (report["first"]["error"], report["first"]["weights"]) == (pytest.approx(0.5), ["w"])
    assert next(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))["layer"] == "'=layer"
    assert json.loads((tmp_path / "list.json").read_text()) == ["=layer"]


def test_within_the_tolerance_the_models_agree():
    assert main(["bisect", "a.onnx", "b.onnx", "--tolerance", "0.6"]) == 0


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("a.onnx --json r.json", "--json is for two models"),
        ("a.onnx b.onnx --csv b.onnx", "--csv and B both name b.onnx"),
        ("a.onnx b.onnx --top 0", "is no count"),
        ("a.onnx none.onnx", "cannot read none.onnx"),
    ],
)
def test_bad_input_gets_one_line(line, complaint, capsys):
    assert main(["bisect", *line.split()]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert complaint in said
