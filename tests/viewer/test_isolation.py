"""A server folds constants in a child process, and starts none for a model that does not need it."""

import pytest

import passlens
from optimizer.runtimes import onnx_runtime, runtime
from tests.harness import ops, parse, reasons

MODEL = "g (float[2] x) => (float[2] y) <float[2] w = {{1, 2}}> {{ k = {0}(w) y = Add(x, k) }}"


@pytest.fixture
def crashing(monkeypatch, tmp_path):
    (tmp_path / "worker.py").write_text("import os; os._exit(139)")
    monkeypatch.setattr(onnx_runtime, "_WORKER", tmp_path / "worker.py")


def result_on(server, op):
    return server.sessions.open(parse(MODEL.format(op)), server.sessions.home_options).result()


def test_a_crash_costs_only_that_fold(serve, crashing, monkeypatch):
    server = serve(parse(MODEL.format("Neg")))
    result = result_on(server, "Erf")
    assert ops(result) == ["Erf", "Add"]
    assert "onnxruntime cannot compute" in reasons(result)
    monkeypatch.undo()
    assert ops(result_on(server, "Erf")) == ["Add"]


def test_the_child_computes_what_the_command_line_does(serve):
    expected = passlens.optimize(parse(MODEL.format("Erf"))).model
    assert result_on(serve(parse(MODEL.format("Neg"))), "Erf").model == expected


def test_no_child_starts_where_numpy_will_do(serve, monkeypatch):
    monkeypatch.delattr(runtime.Runtime, "load")
    assert ops(result_on(serve(parse(MODEL.format("Neg"))), "Neg")) == ["Add"]
