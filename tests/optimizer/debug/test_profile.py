"""No test here depends on how long anything takes."""

import json

import onnx
import pytest

import passlens
from optimizer.debug.profile.figures import Comparison, Spread, Timing
from optimizer.debug.profile.timing import profile
from optimizer.runtimes.runtime import Runtime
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


LOOPS = """g (float[4] x, bool c) => (float[4] y, float[?,4] all) {
    turns = Constant<value = int64 {3000}>()  [first] a = Relu(x)
    [loop] l, all = Loop(turns, , a) <
        body = b (int64 i, bool go, float[4] v) => (bool on, float[4] n, float[4] s) {
        on = Identity(go)  t = Add(v, a)  s = Mul(t, w)  n = Tanh(s) }>
    [branch] i = If(c) <then_branch = t () => (float[4] p) { e = Exp(l) p = Sin(e) },
                        else_branch = e () => (float[4] q) { f = Abs(l) q = Cos(f) }>
    [last] y = Add(i, w) }"""


def test_a_body_counts_for_its_owner_and_the_turns_of_a_loop_are_not_recorded(monkeypatch):
    counts, record = [], Runtime.profile
    monkeypatch.setattr(Runtime, "profile", lambda *a: counts.append(len(found := record(*a))) or found)
    timed = profile(passlens.optimize(parse(LOOPS, weights={"w": (4,)})))
    for side in (timed.as_written.before, timed.as_written.after, timed.optimized.before):
        assert [each.node.label for each in side.nodes] == ["first", "loop", "branch", "last"]
    assert len(counts) == 4 and max(counts) < 100


def test_a_loop_may_carry_a_sequence():
    text = """g (float[4] x) => (float[?] y) <int64 turns = {3}> { e = SequenceEmpty()
        s = Loop(turns, , e) <body = b (int64 i, bool go, seq(float[4]) v) => (bool on, seq(float[4]) n) {
            on = Identity(go)  n = SequenceInsert(v, x) }>
        y = ConcatFromSequence<axis=0>(s) }"""
    nodes = profile(passlens.optimize(parse(text))).as_written.before.nodes
    assert [each.op for each in nodes] == ["SequenceEmpty", "Loop", "ConcatFromSequence"]
