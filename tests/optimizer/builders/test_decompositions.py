"""An operator is written out only where its definition gives what the operator does."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import passlens
from optimizer.engine.guards import structure
from optimizer.engine.rule import rule
from optimizer.passes.legalize import driving
from tests.harness import ops, optimized, parse, random_feeds, reasons
from tests.optimizer.passes.opset.test_models import target

NEWEST = onnx.defs.onnx_opset_version()


@pytest.fixture
def lacking(tmp_path):
    return lambda op, more="": target(tmp_path, f'lacks = "{op}"\n{more}')


def one_node(call, port="float[2,3,4,4]"):
    return f"g ({port} x) => ({port} y) {{ y = {call} }}"


@pytest.mark.parametrize(
    ("op", "good", "bad", "port", "cause"),
    [
        ("Celu", "alpha=0.5", "alpha=-0.5", "float[9]", "only for a positive alpha"),
        ("Shrink", "bias=1.0, lambd=0.0", "bias=0.5, lambd=0.0", "int32[9]", "would round its bias"),
    ],
)
def test_a_definition_that_does_not_hold_for_an_attribute(lacking, op, good, bad, port, cause):
    assert op not in ops(optimized(one_node(f"{op}<{good}>(x)", port), target=lacking(op)))
    kept = optimized(one_node(f"{op}<{bad}>(x)", port), target=lacking(op))
    assert ops(kept) == [op] and cause in reasons(kept)


@pytest.mark.parametrize("sizes", ["4,3", "4,3,2", "4,3,2,2,2"])
def test_the_default_axes_of_a_mean_variance_normalization_at_any_rank(lacking, sizes):
    text = one_node("MeanVarianceNormalization(x)", f"float[{sizes}]")
    assert "ReduceMean" in ops(optimized(text, opset=11, target=lacking("MeanVarianceNormalization")))
    optimized(text, opset=11, opset_to=13)


@pytest.mark.skipif(NEWEST < 29, reason="epsilon comes with opset 29")
@pytest.mark.parametrize("axes", ["[0]", "[]"])
def test_the_epsilon_of_a_mean_variance_normalization(lacking, axes):
    model = parse(one_node(f"MeanVarianceNormalization<epsilon=0.5, axes: ints = {axes}>(x)"), 29)
    x = random_feeds(model)["x"]
    over = (0,) if axes == "[0]" else None
    wanted = (x - x.mean(over)) / (x.std(over) + 0.5)
    for options in ({"opset": 18}, {"target": lacking("MeanVarianceNormalization")}):
        (got,) = ReferenceEvaluator(passlens.optimize(model, **options).model).run(None, {"x": x})
        np.testing.assert_allclose(got, wanted, atol=1e-5)


BLOCKS = 'g (float[1,2,4,4] x) => (float[1,8,2,2] y) {{ y = SpaceToDepth<blocksize=2, mode="{}">(x) }}'


@pytest.mark.skipif(NEWEST < 28, reason="mode comes with opset 28")
@pytest.mark.parametrize("mode", ["CRD", "DCR"])
def test_the_mode_of_space_to_depth(lacking, mode):
    text = BLOCKS.format(mode)
    for more, op in (("", "Transpose"), ('extra_rules = "blocks_by_gathers"', "Gather")):
        assert op in ops(optimized(text, opset=28, target=lacking("SpaceToDepth", more)))
    for options in ({"opset_to": 13}, {"target": "qnn"}, {"target": "rknn"}, {"layout": "nhwc"}):
        assert "does not know" not in reasons(optimized(text, opset=28, **options))


def test_a_rule_that_passes_over_a_later_attribute_is_refused(lacking, monkeypatch):
    """As if opset 11 were the last whose attributes the rules know."""

    @rule("ArgMax")
    def by_negation(node, rewriter):
        rewriter.replace(node, rewriter.add("ArgMin", rewriter.add("Neg", node.input(0))))
        return "The highest is the lowest of the negated."

    monkeypatch.setattr(structure, "BASELINE", 11)
    monkeypatch.setattr(driving, "_REWRITES", [by_negation])
    monkeypatch.setattr(driving, "_RULES", [driving._for_refused_nodes(by_negation)])
    text = "g (float[4] x) => (int64[1] y) {{ y = ArgMax<select_last_index={}>(x) }}"
    how = {"target": lacking("ArgMax"), "feeds": {"x": np.ones(4, np.float32)}}
    assert "ArgMin" in ops(optimized(text.format(0), **how))
    assert "has select_last_index = 1, which this rule does not know" in reasons(
        optimized(text.format(1), **how)
    )


@pytest.mark.parametrize(
    ("opset", "build", "fault"),
    [
        (7, lambda r, x: r.add("Max", x, r.constant(np.float32(0))), "may have to broadcast"),
        (11, lambda r, x: r.add("ReduceSum", x, r.constant([0])), "has 2 inputs, and takes at most 1"),
        (18, lambda r, x: r.add("ReduceMean", x, axes=[0]), "has the attribute 'axes'"),
        (18, lambda r, x: r.add("Concat", x), "lacks the attribute 'axis'"),
    ],
)
def test_a_new_node_that_its_schema_forbids_is_refused(lacking, monkeypatch, opset, build, fault):
    @rule("Relu")
    def careless(node, rewriter):
        rewriter.replace(node, build(rewriter, node.input(0)))
        return "It writes what this opset cannot say."

    monkeypatch.setattr(driving, "_REWRITES", [careless])
    monkeypatch.setattr(driving, "_RULES", [driving._for_refused_nodes(careless)])
    result = optimized(one_node("Relu(x)", "float[1]"), opset=opset, target=lacking("Relu"))
    assert ops(result) == ["Relu"] and fault in reasons(result)
