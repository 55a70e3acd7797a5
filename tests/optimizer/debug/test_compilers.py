"""Qualcomm's compiler is the real one. Rockchip's is a stand-in that prints what the real one does."""

import json
import sys
from importlib.util import find_spec

import onnx
import pytest

import passlens
from passlens.cli import main
from tests.harness import parse
from tests.optimizer.analysis.test_forecast import CASES, FILTER

needs_qualcomm = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason='pip install ".[qnn]"')

CHAIN = "g (float[2,3] x) => (float[2,3] y) { a = Relu(x)  [slow] b = Sinh(a)  c = Identity(b)  y = Relu(c) }"
TABLE = """
D RKNN: [09:14:25.279] 0    InputOperator   FLOAT16  CPU    \\\\         (2,3)       0/0/0     0    InputOperator:x
D RKNN: [09:14:25.279] 1    Relu            FLOAT16  NPU    (2,3)      (2,3)       1/2/2     1    Relu:passlens0node
D RKNN: [09:14:25.279] 2    Transpose       FLOAT16  NPU    (2,3)      (1,3,1,2)   0/0/0     2    Transpose:a_tp
D RKNN: [09:14:25.279] 3    Sinh            FLOAT16  CPU    (2,3)      (2,3)       0/0/0     1    Sinh:passlens1node
D RKNN: [09:14:25.279] 4    Relu            FLOAT16  NPU    (2,3)      (2,3)       0/0/0     1    Relu:y-rs
D RKNN: [09:14:25.279] 5    OutputOperator  FLOAT16  CPU    (2,3)      \\\\          0/0/0     9    OutputOperator:y
"""  # noqa: E501


@pytest.fixture
def rockchip(tmp_path, monkeypatch):
    """Installs a toolkit whose `build` is the given statement. `size` is the model's number of nodes."""

    def install(build):
        (tmp_path / "rknn").mkdir()
        (tmp_path / "rknn" / "__init__.py").touch()
        (tmp_path / "rknn" / "api.py").write_text(
            f'import os, threading\nTABLE = """{TABLE}"""\n'
            "class RKNN:\n"
            "    def __init__(self, **_): pass\n"
            "    def config(self, target_platform): self.chip = target_platform\n"
            "    def load_onnx(self, path): self.model = open(path, 'rb').read()\n"
            "    def build(self, **_):\n"
            "        size = self.model.count(b'node')\n"
            f"        {build}\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.delenv("PASSLENS_RKNN_PYTHON", raising=False)

    return install


def run(tmp_path, text, *flags):
    onnx.save(parse(text), tmp_path / "m.onnx")
    return main(["compile", str(tmp_path / "m.onnx"), *map(str, flags)])


@needs_qualcomm
@pytest.mark.parametrize("case", CASES)
def test_qualcomm_bears_the_forecast_out(case):
    model = parse(CASES[case][1], weights=FILTER)
    measured = passlens.compile_model(model, target="qnn", stop_after=0).before.deployment
    forecast = passlens.optimize(model, target="qnn", stop_after=0).forecast.before
    assert measured.figures == forecast.figures
    for part in ("on_cpu", "cancelled"):
        assert {n.label for n in getattr(measured, part)} == {n.label for n in getattr(forecast, part)}
    assert len(measured.added) == len(forecast.added)


@needs_qualcomm
def test_the_command_writes_both_sides(tmp_path, capsys):
    text = "g (float[1,2,2,2,3] x) => (float[1,2,2,2,3] y) { a = Abs(x)  [root] b = Sqrt(a)  y = Exp(b) }"
    assert run(tmp_path, text, "--target", "qnn", "--json", tmp_path / "c.json") == 0
    found = json.loads((tmp_path / "c.json").read_text())
    assert [(found[side]["on_cpu"], found[side]["pieces"]) for side in ("before", "after")] == [
        (1, 2),
        (0, 1),
    ]
    assert found["verdict"] == "better"
    assert "Sqrt `root`: it has rank 5" in capsys.readouterr().out


def test_rockchips_table_leads_back_to_the_nodes(rockchip):
    rockchip("print(TABLE)")
    build = passlens.compile_model(parse(CHAIN), target="rknn", stop_after=0).before
    assert build.figures == {
        "on_cpu": 1,
        "pieces": 2,
        "transposes": 1,
        "transpose_bytes": 12,
        "traffic": 5120,
    }
    assert [node.label for node in build.deployment.on_cpu] == ["slow"]
    assert {node.output.name: piece for node, piece in build.deployment.pieces.items()} == {"a": 1, "y": 2}
    assert [(each.node.label, each.is_before) for each in build.deployment.added] == [("slow", True)]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ("os.abort()", "the compiler crashed"),
        ("threading.Event().wait()", "did not end in 0.5 s"),
        ("raise ValueError('cannot map passlens1node')", "cannot map slow"),
        ("print('E no such layer'); return -1", "E no such layer"),
        ("pass", "lists no layer"),
    ],
)
def test_a_build_that_fails_is_a_result(rockchip, tmp_path, capsys, build, cause):
    rockchip(build)
    limit = ["--time-limit", 0.5] if "wait" in build else []
    flags = ["--target", "rknn", "--stop-after", 0, "--json", tmp_path / "c.json", *limit]
    assert run(tmp_path, CHAIN, *flags) == 1
    after = json.loads((tmp_path / "c.json").read_text())["after"]
    assert cause in after["failed"] and after["pieces"] is None
    assert "Neither the original nor the result builds." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("build", "sentence"),
    [
        ("print(TABLE) if size == 4 else os.abort()", "worse than the original: the original builds"),
        ("print(TABLE.replace('CPU', 'NPU') if size == 4 else TABLE)", "worse than the original: nodes on"),
        ("print(TABLE) if size < 4 else os.abort()", "The result builds, and the original does not."),
        ("print(TABLE)", "the same figures"),
    ],
)
def test_says_plainly_which_is_better(rockchip, build, sentence):
    rockchip(build)
    assert sentence in passlens.compile_model(parse(CHAIN), target="rknn", passes=["cleanup"]).sentence


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([], "--target qnn or --target rknn"),
        (["--target", "openvino"], "has no compiler"),
        (["--target", "rknn", "--python", "/no/python"], "there is no Python at /no/python"),
        (["--target", "rknn", "--time-limit", "0"], "above 0"),
        (["--target", "rknn", "--python", sys.prefix], "--input-shape x=1,3"),
    ],
)
def test_what_is_missing_gets_one_line(rockchip, tmp_path, capsys, flags, advice):
    rockchip("print(TABLE)")
    assert run(tmp_path, CHAIN.replace("[2,", "[n,"), *flags) == 2
    assert advice in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.skipif(bool(find_spec("rknn")), reason="it is installed")
def test_without_a_compiler_it_says_what_to_install(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("PASSLENS_RKNN_PYTHON", raising=False)
    assert run(tmp_path, CHAIN, "--target", "rknn") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "pip install rknn-toolkit2" in line and "--python" in line
