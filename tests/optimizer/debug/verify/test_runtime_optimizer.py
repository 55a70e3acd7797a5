"""The check with onnxruntime's optimizer on.

Its real faults come and go with its releases, so these tests give it one: with it on, Abs is broken.
"""

import pytest

import passlens
from optimizer.debug.verify.bisect import bisect
from optimizer.debug.verify.comparison import verify_files
from optimizer.engine.options import Options
from optimizer.engine.rule import Pass, rule
from optimizer.runtimes import onnx_runtime
from tests.harness import parse

FAULTY_WORKER = """
import os, runpy, onnx
worker = runpy.run_path({worker!r})
sound = worker["open_session"]

def open_session(data, folder, optimized, *rest):
    model = onnx.load_from_string(data)
    for node in model.graph.node:
        if optimized and node.op_type == "Abs":
            {fault}
    return sound(model.SerializeToString(), folder, optimized, *rest)

worker["serve"].__globals__["open_session"] = open_session
worker["serve"]()
"""
WRONG, UNLOADABLE, CRASH = "node.op_type = 'Neg'", "node.op_type = 'Absent'", "os._exit(139)"


@pytest.fixture
def break_abs(monkeypatch, tmp_path):
    def install(fault):
        (tmp_path / "worker.py").write_text(
            FAULTY_WORKER.format(worker=str(onnx_runtime._WORKER), fault=fault)
        )
        monkeypatch.setattr(onnx_runtime, "_WORKER", tmp_path / "worker.py")

    return install


def model(op):
    return parse(
        f"g (float[9] x) => (float[9] y) {{ a = Identity(x) e = Exp(a) r = {op}(e) y = Identity(r) }}"
    )


@pytest.mark.parametrize("fault", [WRONG, UNLOADABLE, CRASH])
def test_a_fault_counts_only_where_the_original_has_none(break_abs, fault):
    break_abs(fault)
    found = verify_files(model("Relu"), model("Abs"), Options())
    assert found.status == 1
    assert found.headline.startswith("The outputs differ with onnxruntime's optimizer on: ")
    found = verify_files(model("Abs"), model("Abs"), Options())
    assert found.status == 0 and "the original" in found.notes[-1]


def test_a_fault_of_the_first_model_counts_unless_the_second_is_its_optimized_form(break_abs):
    break_abs(WRONG)
    assert verify_files(model("Abs"), model("Relu"), Options()).status == 1
    assert verify_files(model("Abs"), passlens.optimize(model("Relu")).model, Options()).status == 0


@rule("Relu", "Identity")
def spell_as_abs(node, rewriter):
    """Right for the positive values that this Relu sees."""
    rewriter.replace(node, rewriter.add("Abs", node.input(0)) if node.op == "Relu" else node.input(0))


@pytest.mark.parametrize("fault", [WRONG, CRASH])
def test_bisect_finds_the_step(break_abs, fault):
    break_abs(fault)
    result = passlens.optimize(
        model("Relu"), extra_passes=[Pass("mine", "", [spell_as_abs])], passes=["mine"]
    )
    found = bisect(result)
    assert (found.status, [node.op for node in found.culprit.added]) == (1, ["Abs"])
    assert fault == CRASH or "optimizer on" in found.divergence.sentence()


@pytest.mark.parametrize(("scale", "status"), [(1.0, 0), (0.1, 1)])
def test_a_quantized_output_may_move_by_one_level(break_abs, scale, status):
    break_abs("node.op_type = 'Floor'")
    text = f"""g (float[99] x) => (float[99] y) <float s = {{{scale}}}> {{
        e = Sigmoid(x) r = Relu(e) q = QuantizeLinear(r, s) y = DequantizeLinear(q, s) }}"""
    assert verify_files(parse(text), parse(text.replace("Relu", "Abs")), Options()).status == status
