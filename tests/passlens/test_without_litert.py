import onnx
import pytest

from passlens.cli import main
from tests.harness import parse


@pytest.mark.parametrize("line", ["optimize missing.onnx -o out.tflite", "verify m.onnx out.tflite"])
def test_one_line_names_the_extra_before_the_work_starts(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), "m.onnx")
    monkeypatch.setattr("optimizer.runtimes.lite_runtime.find_spec", lambda _: None)
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert 'pip install ".[tflite]"' in message
