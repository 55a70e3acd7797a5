"""No test here depends on how long anything takes."""

import json

import onnx
import pytest

from optimizer.debug.profile.figures import Comparison, Spread, Timing
from passlens.cli import main
from tests.harness import parse

MODEL = """g (float[N,32,32,8] x, bool c) => (float[N,32,32,8] y) {
    [first] t = Transpose<perm=[0,3,1,2]>(x)  r = Relu(t)  [second] u = Transpose<perm=[0,2,3,1]>(r)
    [branch] i = If(c) <then_branch = a () => (float[N,32,32,8] p) { p = Sin(u) },
                        else_branch = b () => (float[N,32,32,8] q) { q = Cos(u) }>
    [product] y = MatMul(i, w) }"""


def test_times_each_node_before_and_after(tmp_path, capsys):
    onnx.save(parse(MODEL, weights={"w": (8, 8)}), tmp_path / "m.onnx")
    words = ["profile", str(tmp_path / "m.onnx"), "--json", str(tmp_path / "p.json")]
    assert main([*words, "--input-shape", "x=2,32,32,8"]) == 0
    found = json.loads((tmp_path / "p.json").read_text())
    before, after = found["before"], found["after"]
    assert [row["op"] for row in before["nodes"]] == ["Transpose", "Relu", "Transpose", "If", "MatMul"]
    assert [row["op"] for row in after["nodes"]] == ["Relu", "If", "MatMul"]
    assert (before["nodes"][-1]["node"], before["nodes"][-1]["macs"]) == ("product", 2 * 32 * 32 * 8 * 8)
    assert 0 < before["transpose_share"] < 1 and after["transpose_share"] == 0
    assert before["optimized"]["transpose_share"] == 0  # onnxruntime cancels this pair too
    for side in (before, after, before["optimized"], after["optimized"]):
        assert 0 < side["spread"][0] <= side["seconds"] <= side["spread"][1]
    assert "`x` [2, 32, 32, 8]" in capsys.readouterr().out


def test_a_model_that_cannot_run_gets_one_line(tmp_path, capsys):
    text = (
        '<ir_version: 10, opset_import: ["": 18, "mine": 1]> g (float[2] x) => (float[2] y) { y = mine.F(x) }'
    )
    onnx.save(parse(text), tmp_path / "m.onnx")
    assert main(["profile", str(tmp_path / "m.onnx")]) == 2
    assert "onnxruntime cannot load the original" in capsys.readouterr().err


@pytest.mark.parametrize(
    "sessions, verdict",
    [
        ([[0.8] * 6] * 3, "faster"),
        ([[1.2] * 6] * 3, "slower"),
        ([[0.6, 0.7, 0.8, 0.8, 1.1, 1.3]] * 3, "within noise"),
        ([[0.8] * 6, [0.8] * 6, [0.99] * 6], "within noise"),
        ([[0.98] * 6] * 3, "within noise"),
    ],
)
def test_claims_no_change_that_is_within_noise(sessions, verdict):
    timing = Timing(Spread(1, 1, 1), [])
    comparison = Comparison(timing, timing, sessions)
    assert comparison.verdict == verdict and verdict in comparison.sentence
