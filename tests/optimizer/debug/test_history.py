import numpy as np
import pytest

import passlens
from optimizer.debug.history.handovers import handovers
from optimizer.debug.history.lineage import History
from tests.harness import optimized
from viewer.runs.samples import sample_path


def pasts(text, **options):
    """The history of the file's nodes by their output, and that of the final nodes by operator."""
    result = optimized(text, **options)
    history = History(result.trace)
    first = {node.output.name: history.of(node.key) for node in result.trace.first_nodes}
    return first, {node.op: history.of(node.key) for node in result.trace.graph.nodes()}


def outputs(nodes):
    return [node.output.name for node in nodes]


def test_a_merged_node_comes_from_all_its_parts_over_several_steps():
    first, last = pasts("""g (float[2,3,4,5] x) => (float[5,4,2,3] y) {
        a = Transpose<perm=[1,0,2,3]>(x)  b = Transpose<perm=[0,1,3,2]>(a)
        y = Transpose<perm=[2,3,1,0]>(b) }""")
    assert not last["Transpose"].is_original
    assert outputs(last["Transpose"].origins) == ["a", "b", "y"]
    assert first["a"].heirs == (last["Transpose"].node,)
    assert first["a"].events[-1].verb == "removed"


def test_a_folded_node_lives_on_in_the_one_that_took_it_in():
    first, last = pasts(
        "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { c = Conv(x, w) y = BatchNormalization(c,s,s,s,v) }",
        weights={"w": (2, 2, 1, 1), "s": (2,), "v": np.ones(2, np.float32)},
    )
    assert outputs(last["Conv"].origins) == ["y"]
    assert [event.verb for event in last["Conv"].events] == ["edited"]
    assert f"its work went to `{last['Conv'].node.label}`" in first["y"].fate


def test_says_what_became_of_each_node():
    first, last = pasts("""g (float[2] x) => (float[2] y) <float[2] k = {1,2}> {
        dead = Abs(x)  same = Identity(x)  folded = Exp(k)  a = Sin(same)  b = Sin(x)
        y = Sum(a, b, folded) }""")
    assert "nothing needed" in first["dead"].fate
    assert "read `x` instead" in first["same"].fate
    assert "became a constant" in first["folded"].fate
    assert first["y"].survives and "unedited" in first["y"].fate
    assert len(last["Sin"].origins) == 1


AROUND = """g (float[2,3,4] x) => (float[2,3,4] y) {{
    a = {} r = Relu(a) y = {} }}"""


@pytest.mark.parametrize(
    ("there", "back"),
    [
        ("Transpose<perm=[2,0,1]>(x)", "Transpose<perm=[1,2,0]>(r)"),
        ("Reshape(x, flat)", "Reshape(r, whole)"),
    ],
)
def test_nodes_that_cancel_across_another_do_not_live_on_in_it(there, back):
    shapes = {"flat": np.array([6, 4]), "whole": np.array([2, 3, 4])}
    first, last = pasts(AROUND.format(there, back), weights=shapes)
    assert not last["Relu"].origins
    for name in "ay":
        assert not first[name].heirs and "cancelled out" in first[name].fate


def test_every_node_that_is_folded_into_a_weight_says_so():
    first, _ = pasts(
        "g (float[2,4] x) => (float[2,3] y) { r = Reshape(w, s) t = Transpose(r) y = MatMul(x, t) }",
        weights={"w": (12,), "s": np.array([3, 4])},
    )
    assert "folded into the constant" in first["r"].fate
    assert "became a constant" in first["t"].fate


def test_a_layer_lists_the_factor_that_it_took_in():
    _, last = pasts(
        """g (float[2,5,4] x) => (float[2,5,2,3] y) <float half = {0.5}> {
            m = MatMul(x, w) r = Reshape(m, s) y = Mul(r, half) }""",
        weights={"w": (4, 6), "s": np.array([2, 5, 2, 3])},
    )
    assert outputs(last["MatMul"].origins) == ["y"]
    assert not last["Reshape"].origins


def test_tells_the_end_of_the_node_that_took_over():
    first, _ = pasts("""g (float[2,3,4] x) => (float[2,3,4] y) {
        a = Transpose<perm=[1,0,2]>(x) b = Transpose<perm=[0,2,1]>(a)
        r = Relu(b) y = Transpose<perm=[2,0,1]>(r) }""")
    assert not first["a"].heirs
    assert "its work went to" in first["a"].fate and "cancelled out" in first["a"].fate


@pytest.mark.parametrize("options", [{}, {"aggressive": True, "layout": "nhwc", "io_layout": "free"}])
@pytest.mark.parametrize("name", ["tour", "attention", "inside_branches", "tf2onnx_cyclegan_groupnorm"])
def test_holds_for_every_step_of_a_sample(name, options):
    for step in passlens.optimize(sample_path(name), **options).steps:
        found = list(handovers(step))
        assert sorted(n.id for each in found for n in each.nodes) == sorted(n.id for n in step.removed)
        for each in found:
            if "Transpose" in {node.op for node in each.nodes}:
                assert "nothing needed" not in each.words
                assert not {"Relu", "Sigmoid", "Tanh"} & {node.op for node in each.takers}
            if step.rule == "fold_constants":
                assert "constant" in each.words
            if step.rule == "merge_common_subexpressions" and each.takers:
                assert [node.op for node in each.takers] == [node.op for node in each.nodes]
