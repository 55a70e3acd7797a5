from pathlib import Path

import numpy as np
import pytest

import passlens
from optimizer.analysis.forecast import forecast_at
from optimizer.analysis.forecast.following import Forecaster
from optimizer.debug.explain.table import explain
from passlens.cli import main
from tests.harness import parse

SAMPLES = Path(__file__).parents[3] / "sample_models"
FILTER = {"w": (3, 3, 1, 1)}

# (on the CPU, pieces, Transposes) on Qualcomm's NPU. test_compilers.py holds the real compiler to them too.
CASES = {
    "a bare Conv is wrapped": ((0, 1, 2), """
        g (float[1,3,4,5] x) => (float[1,3,4,5] y) { c = Conv(x, w)  r = Relu(c)  y = Conv(r, w) }"""),
    "its wrapping cancels the file's": ((0, 1, 0), """
        g (float[1,4,5,3] x) => (float[1,4,5,3] y) {
            t = Transpose<perm=[0,3,1,2]>(x)  c = Conv(t, w)  r = Relu(c)  y = Transpose<perm=[0,2,3,1]>(r)
        }"""),
    "a Softmax across channels": ((0, 1, 2), """
        g (float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Softmax<axis=1>(x) }"""),
    "a CPU node splits a chain": ((1, 2, 0), """
        g (float[2,3] x) => (float[2,3] y) { a = Relu(x)  b = Sinh(a)  y = Relu(b) }"""),
    "CPU nodes side by side cost one trip": ((2, 2, 0), """
        g (float[2,3] x) => (float[2,3] y) { a = Relu(x)  b = Sinh(a)  c = Cosh(a)  y = Add(b, c) }"""),
    "nothing is taken": ((1, 0, 0), """
        g (float[2,3] x) => (float[2,3] y) { y = Sinh(x) }"""),
    "constants and sizes are folded": ((0, 1, 0), """
        g (float[2,3] x) => (float[2,3] y) {
            s = Shape(x)  z = ConstantOfShape<value=float[1] {2}>(s)  k = Sinh(z)  y = Mul(x, k)
        }"""),
}  # fmt: skip


def before(text, **options):
    return passlens.optimize(parse(text, weights=FILTER), **{"target": "qnn"} | options).forecast.before


@pytest.mark.parametrize("case", CASES)
def test_figures(case):
    expected, text = CASES[case]
    assert before(text).figures[:3] == expected


def test_names_the_transposes_that_come_and_go():
    added = before(CASES["a bare Conv is wrapped"][1]).added
    assert [(each.node.output.name, each.is_before, each.bytes) for each in added] == [
        ("c", True, 120),
        ("y", False, 120),
    ]
    assert len(before(CASES["its wrapping cancels the file's"][1]).cancelled) == 2
    channels_first = before(CASES["its wrapping cancels the file's"][1], target="rknn")
    assert (channels_first.cancelled, channels_first.added) == (set(), [])


def test_sizes_that_depend_on_the_data_stay_on_the_cpu():
    found = before("g (float[n,3] x) => (int64[2,m] y) { r = Relu(x)  y = NonZero(r) }")
    assert {node.op: why for node, why in found.on_cpu.items()} == {"NonZero": "its sizes depend on the data"}


def test_a_branch_that_is_never_taken_costs_nothing():
    text = """g (float[2] x) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] p) { p = Relu(x) },
                   else_branch = b () => (float[2] q) { q = Sinh(x) }> }"""
    for condition, expected in ((True, set()), (False, {"Sinh"})):
        model = parse(text, weights={"c": np.array(condition)})
        on_cpu = passlens.optimize(model, target="qnn").forecast.before.on_cpu
        assert {node.op for node in on_cpu} - {"If"} == expected


@pytest.mark.parametrize("name", ["tour", "inside_branches", "attention", "tf2onnx_cyclegan_groupnorm"])
def test_following_the_steps_gives_what_starting_afresh_does(name):
    result = passlens.optimize(SAMPLES / f"{name}.onnx", target="qnn")
    target, steps = result.options.back_end, len(result.steps)
    forecaster = Forecaster(result.trace.at(0), target)
    assert steps
    for k in range(1, steps + 1):
        forecaster.advance()
        if k == steps or k % (steps // 25 + 1) == 0:
            assert forecaster.deployment() == forecast_at(result.trace.at(k), target), k


def test_the_report_and_the_summary_hold_it(tmp_path, capsys):
    model = SAMPLES / "tf2onnx_cyclegan_groupnorm.onnx"
    report = passlens.optimize(model, target="qnn", stop_after=0).report()["target"]
    assert report["before"] == {"on_cpu": 9, "pieces": 10, "transposes": 0, "transpose_bytes": 0}
    assert (report["name"], report["open_inputs"]) == ("qnn", ["input"])
    assert {each["op"] for each in report["cpu_nodes"]} == {"Sqrt"}
    assert "target" not in passlens.optimize(model, stop_after=0).report()

    for command in (["optimize", "-o", str(tmp_path / "out.onnx")], ["explain"]):
        assert main([*command, str(model), "--target", "qnn", "--stop-after", "0"]) == 0
        printed = capsys.readouterr().out
        assert "Forecast for qnn (Snapdragon 8 Gen 3, float16), once --input-shape fixes the sizes" in printed
        assert "and 8 more: it has rank 5" in printed
    assert "No Transpose remains on qnn." in printed


def test_explain_lists_what_the_compiler_adds():
    model = parse(CASES["a bare Conv is wrapped"][1], weights=FILTER)
    text = "\n".join(explain(passlens.optimize(model, target="qnn", stop_after=0), model).lines())
    assert "2 Transposes remain on qnn, moving 240 bytes" in text
    assert "The compiler adds it before this Conv: Conv runs channels-last." in text
