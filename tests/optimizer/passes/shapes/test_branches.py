import numpy as np
import pytest
from onnx import TensorProto, helper

from benchmarks import synthetic
from optimizer.shapes.inference import Inference
from tests.harness import ops, optimized, parse, reasons

BRANCHING = """g (float[n] x, bool c) => (float[?] y) <int64[2] pairs = {-1, 2}, int64[1] flat = {-1}> {
    y = If(c) <then_branch = a () => (float[?] p) { p = Relu(x) },
               else_branch = b () => (float[?] q) {
                   r = Reshape(x, pairs) t = Transpose(r) q = Reshape(t, flat) } > }"""


def test_a_branch_that_cannot_run_at_the_pinned_size_goes_with_a_notice():
    feeds = {"x": np.arange(5, dtype=np.float32), "c": np.array(True)}
    result = optimized(BRANCHING, input_shape={"x": (5,)}, feeds=feeds)
    assert ops(result) == ["Relu"]
    assert "now takes its then branch whatever its condition" in reasons(result)


def test_a_branch_that_can_run_stays():
    assert ops(optimized(BRANCHING, input_shape={"x": (6,)}, sizes=[{"n": 6}])) == ["If"]


SQUEEZING = """g (float[n,t] x) => (float[?] y) <int64[1] one = {{1}}, int64[1] flat = {{-1}}> {{
    s = Shape(x) length = Gather(s, one) c = Equal(length, one)
    r = If(c) <then_branch = a () => (float[?] p) {{ p = Squeeze(x, one) }},
               else_branch = b () => (float[?,?] q) {{ q = Relu(x) }} >
    u = Unsqueeze(r, one) v = {0}(u) y = Reshape(v, flat) }}"""


def test_a_rank_that_fails_further_on_decides_the_branch():
    result = optimized(SQUEEZING.format("Transpose<perm=[1,0]>"), sizes=[{"t": 1}])
    assert not {"If", "Shape"} & set(ops(result))


def test_two_ranks_that_both_run_keep_their_if_and_leave_no_trace_in_the_sizes():
    result = optimized(SQUEEZING.format("Transpose"), sizes=[{"t": 1}, {"t": 3}])
    assert {"If", "Transpose"} <= set(ops(result))


def in_a_body(model):
    graph = model.graph
    body = helper.make_graph(graph.node, "body", [], graph.output)
    other = parse("g () => (float[?,?,?,?] e) { e = Neg(x) }").graph
    graph.input.append(helper.make_tensor_value_info("c", TensorProto.BOOL, []))
    graph.ClearField("node")
    graph.node.append(helper.make_node("If", ["c"], ["y"], then_branch=body, else_branch=other))
    graph.output[0].name = "y"
    return model


@pytest.mark.parametrize("place", [lambda model: model, in_a_body])
def test_ifs_that_decide_each_other_are_inferred_a_few_times_each(place, monkeypatch):
    inferred, infer = [], Inference.infer
    monkeypatch.setattr(Inference, "infer", lambda self, node: inferred.append(node) or infer(self, node))
    result = optimized(place(synthetic.chain_of_ifs(400)))
    assert [step.rule for step in result.steps].count("drop_failing_branch") == 99
    assert len(inferred) < 10 * 400


def test_what_one_if_teaches_reaches_the_next_through_a_body():
    def stage(i):
        return f"""
        r{i} = If(c) <then_branch = a () => (float[?,?] p{i}) {{ p{i} = Tanh(h{i}) }},
                      else_branch = b () => (float[?] q{i}) {{ q{i} = Squeeze(h{i}, one) }} >
        h{i + 1} = If(c) <then_branch = a () => (float[?,?] u{i}) {{ u{i} = Sin(r{i}) }},
                          else_branch = b () => (float[?,?] v{i}) {{ v{i} = Cos(r{i}) }} >"""

    stages = "".join(map(stage, range(4)))
    text = f"g (float[2,n] h0, bool c) => (float[?,?] h4) <int64[1] one = {{1}}> {{ {stages} }}"
    feeds = {"h0": np.ones((2, 3), np.float32), "c": np.array(True)}
    result = optimized(text, feeds=feeds, passes=["shapes"], input_shape={"h0": (2, 3)})
    assert ops(result) == ["Tanh", "If"] * 4
