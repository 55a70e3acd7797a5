import json
import os
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import passlens
from optimizer.engine.options import Options
from optimizer.run.pipeline import all_passes
from passlens import _terminal
from passlens.cli import main
from tests.harness import assert_same_outputs, parse, random_feeds

MODEL = """g (float[1,4,4,3] x) => (float[1,4,4,2] y) {
    [enter] t = Transpose<perm=[0,3,1,2]>(x)
    i = Identity(t)
    [conv] c = Conv(i, w)
    [leave] u = Transpose<perm=[0,2,3,1]>(c)
    y = Sigmoid(u)
}"""
WRONG_RULE = """
<domain: "match", opset_import: ["" : 18]> not_tanh (x) => (y) { y = Sigmoid(x) }
<domain: "replace", opset_import: ["" : 18]> not_tanh (x) => (y) { y = Tanh(x) }
"""


def model():
    return parse(MODEL, weights={"w": (2, 3, 1, 1)})


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds m.onnx and wrong.rules. Gives status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    onnx.save(model(), "m.onnx")
    (tmp_path / "wrong.rules").write_text(WRONG_RULE)
    return lambda line: (main(line.split()), *capsys.readouterr())


def report():
    with open("r.json") as file:
        return json.load(file)


def test_optimize_writes_the_model_the_report_and_a_table(cli):
    status, out, err = cli("optimize m.onnx -o out.onnx --report r.json")
    assert (status, err) == (0, "")
    assert ["nodes", "5", "4"] in [line.split() for line in out.splitlines()]
    assert_same_outputs(model(), onnx.load("out.onnx"), random_feeds(model()))
    written = report()
    assert written["format"] == 1
    assert written["before"].items() >= {"nodes": 5, "transposes": 2, "transpose_bytes": 320}.items()
    assert written["before"].keys() >= {"macs", "parameters", "peak_bytes"}
    assert written["steps"][0].keys() >= {"index", "pass", "rule", "summary", "matched", "removed", "added"}
    assert [(entry["node"], entry["bytes"]) for entry in written["remaining"]] == [
        ("enter", 192),
        ("leave", 128),
    ]
    assert written["remarks"][0].keys() == {"pass", "rule", "reason", "nodes", "after_step", "notice", "kind"}
    assert written["io"] == {}


def test_a_changed_layout_is_told_and_can_be_verified(cli):
    _, out, _ = cli("optimize m.onnx -o out.onnx --report r.json --io-layout nchw")
    assert "input x now takes transpose(old, [0, 3, 1, 2])" in out
    assert "output y now gives transpose(old, [0, 3, 1, 2])" in out
    assert cli("verify m.onnx out.onnx --io-from r.json")[0] == 0


def test_a_wrong_rule_is_caught_by_each_check(cli):
    assert cli("optimize m.onnx -o out.onnx --report r.json --rules wrong.rules --verify")[0] == 1
    assert sorted(os.listdir()) == ["m.onnx", "wrong.rules"]
    status, out, _ = cli("bisect m.onnx --rules wrong.rules")
    assert status == 1 and "not_tanh" in out
    assert cli("optimize m.onnx -o out.onnx --rules wrong.rules")[0] == 0
    assert cli("verify m.onnx out.onnx")[0] == cli("diff m.onnx out.onnx")[0] == 1
    assert cli("diff m.onnx m.onnx")[0] == 0


def test_verify_writes_only_after_a_pass(cli):
    onnx.save(
        parse('<ir_version: 10, opset_import: ["": 18, "v": 1]> g (float x) => (float y) { y = v.Op(x) }'),
        "v.onnx",
    )
    assert cli("optimize v.onnx -o out.onnx --verify")[0] == 2
    assert not os.path.exists("out.onnx")
    assert cli("optimize m.onnx -o out.onnx --verify --report r.json")[0] == 0
    assert report()["verify"]["status"] == "same"


@pytest.mark.parametrize(
    "line",
    [
        "optimize d.onnx --input-shape a:-1,3 b:-1x4",
        "optimize --input-shape a:-1,3 b:-1,4 d.onnx",
        "optimize --input-shape=a=-1, 3 --input-shape b=-1,4 d.onnx",
        "optimize --input-shape 'a':-1x3,'b':-1x4 d=1",
    ],
)
def test_shapes_are_taken_as_other_tools_take_them(cli, line):
    dynamic = parse("g (float[n,p] a, float[n,q] b) => (float[n,r] y) { y = Concat<axis=1>(a, b) }")
    for name in ("d.onnx", "d=1"):
        onnx.save(dynamic, name)
    status, out, _ = cli(f"{line} -o out.onnx --verify")
    assert status == 0 and "`a` [2, 3], `b` [2, 4]" in out and "`a` [1, 3], `b` [1, 4]" in out
    assert "[n,7]" in onnx.printer.to_text(onnx.load("out.onnx"))
    status, out, _ = cli("verify d.onnx out.onnx")
    assert status == 0 and "takes `a` at fewer sizes" in out


def test_a_shape_without_a_name_may_start_with_a_dynamic_size(cli):
    onnx.save(parse("g (float[n,w] x) => (float[n,w] y) { y = Relu(x) }"), "d.onnx")
    assert "`x` [2, 5]" in cli("optimize d.onnx --input-shape -1,5 -o out.onnx --verify")[1]
    assert "`x` [2, 5]" in cli("verify d.onnx d.onnx --input-shape -1,5")[1]


def test_the_last_line_says_what_was_taken_on_trust(cli):
    unchecked = "The outputs were not checked; --verify does that."
    for name, body in (("uses", "y = Sub(a, b)"), ("spares", "y = Identity(a)")):
        text = f"g (float[n] x, float[n] z) => (int64[1] y) {{ a = Shape(x) b = Shape(z) {body} }}"
        onnx.save(parse(text), f"{name}.onnx")
    for line in ("m.onnx", "spares.onnx --trust-dim-names", "uses.onnx", "uses.onnx --distrust-dim-names"):
        assert cli(f"optimize {line} -o out.onnx")[1].splitlines()[-1] == unchecked
    last = cli("optimize uses.onnx --trust-dim-names -o out.onnx")[1].splitlines()[-1]
    assert last.startswith(unchecked) and "`x` and `z`" in last and "dimension name `n`" in last
    out = cli("optimize uses.onnx --trust-dim-names -o out.onnx --verify")[1]
    assert "not checked" not in out and "dimension name `n`" in out


def test_an_output_named_ort_gets_a_warning(cli):
    status, _, err = cli("optimize m.onnx -o out.ort")
    assert status == 0 and "out.ort is plain ONNX" in err
    assert onnx.load("out.ort").graph.node


def test_explain_names_each_transpose(cli, tmp_path):
    status, out, _ = cli("explain m.onnx --csv why.csv")
    assert status == 0
    assert all(name in out and name in (tmp_path / "why.csv").read_text() for name in ("enter", "leave"))


def test_passes_lists_all_rules_the_users_too(cli):
    status, out, _ = cli("passes --rules wrong.rules")
    titles = [line.split(":")[0] for line in out.splitlines() if not line.startswith(" ")]
    assert (status, titles) == (0, [each.name for each in all_passes(Options())])
    assert "not_tanh" in out and "drop_identity " in out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "COMMAND"),
        ("optimise m.onnx", "choose from"),
        ("optimize m.onnx", "-o"),
        ("optimize m.onnx -o out.onnx --aggresive", "does not take --aggresive"),
        ("optimize m.onnx -o out.onnx --passes all", "no pass 'all'"),
        ("optimize m.onnx -o out.onnx --stop-after soon", "whole number"),
        ("optimize m.onnx -o out.onnx --input-shape z=1", "x"),
        ("optimize wrong.rules -o out.onnx", "not an ONNX model"),
        ("optimize absent.onnx -o no/out.onnx", "there is no folder"),
        ("optimize m.onnx -o out.onnxtxt", "name the output .onnx"),
        ("optimize m.onnx -o out.onnx --report m.onnx", "--report and MODEL both name"),
        ("optimize m.onnx -o out.onnx --html out.onnx", "--html and -o both name"),
        ("view --port 99999", "no port"),
        ("view --passes all", "no pass 'all'"),
        ("diff m.onnx absent.onnx", "absent.onnx"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, line, words):
    status, out, err = cli(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert sorted(os.listdir()) == ["m.onnx", "wrong.rules"]


@pytest.mark.parametrize("outputs", ["-o weights", "-o out.onnx --report weights"])
def test_the_weights_of_the_input_are_never_overwritten(cli, outputs):
    onnx.save(model(), "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    status, _, err = cli(f"optimize m.onnx {outputs}")
    assert status == 2 and "holds the weights" in err
    assert os.path.getsize("weights") == 24


def test_a_report_on_stdout_stands_alone(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "passlens", "optimize", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx"]
    done = subprocess.run([*command, "--report", "/dev/stdout"], capture_output=True)
    assert json.loads(done.stdout)["format"] == 1


def test_a_fault_of_ours_is_not_mistaken_for_a_difference(cli, monkeypatch):
    monkeypatch.setattr("passlens._commands.save", lambda *_: 1 / 0)
    status, _, err = cli("optimize m.onnx -o out.onnx")
    assert status == 2 and "internal error, ZeroDivisionError" in err


def test_text_from_a_model_cannot_drive_the_terminal(cli):
    hostile = model()
    hostile.graph.node[0].input[0] = "\x1b[2J\nfake\u202e"
    onnx.save(hostile, "m.onnx")
    assert "'\\x1b[2J\\nfake\\u202e'" in cli("optimize m.onnx -o out.onnx")[2]


def test_a_notice_is_printed_once(cli):
    listed = parse("g (float[2] x, float[2] w) => (float[2] y) { a = Neg(w)  b = Abs(w)  y = Sum(x, a, b) }")
    listed.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    onnx.save(listed, "m.onnx")
    assert cli("optimize m.onnx -o out.onnx")[2].count("--freeze-initializers") == 1


def test_only_long_work_shows_progress(capsys, monkeypatch):
    monkeypatch.setattr(_terminal, "_LOG_SECONDS", None)
    with _terminal.progress(lambda: "short"):
        pass
    monkeypatch.setattr(_terminal, "_LOG_SECONDS", 0.001)
    asked = threading.Event()
    with _terminal.progress(lambda: asked.set() or "long"):
        asked.wait()
    assert capsys.readouterr().err.startswith("long (")


def test_runs_are_the_same_in_any_process_and_load_nothing_heavy(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx")
    outputs = []
    for seed in "12":
        files = [tmp_path / f"{seed}.onnx", tmp_path / f"{seed}.json"]
        command = [sys.executable, "-X", "importtime", "-m", "passlens", "optimize", tmp_path / "m.onnx"]
        command += ["-o", files[0], "--report", files[1], "--layout", "nhwc"]
        done = subprocess.run(
            command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, text=True
        )
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert "onnx" in imported
        assert not imported & {"dash", "plotly", "pandas", "onnxruntime", "onnx.reference"}
        outputs.append([file.read_bytes() for file in files])
    assert outputs[0] == outputs[1]


def test_the_public_names_exist():
    assert all(getattr(passlens, name) for name in passlens.__all__)
    assert not hasattr(passlens, "Graph")
