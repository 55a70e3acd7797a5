import math

import numpy as np
import pytest

import passlens
from optimizer.debug.verify.bisect import bisect
from optimizer.debug.verify.comparison import verify_result
from optimizer.engine.rule import Pass, rule
from tests.harness import parse


@rule("Sigmoid", "Identity")
def careless(node, rewriter):
    """Right for an Identity, wrong for a Sigmoid."""
    rewriter.replace(node, rewriter.add("Tanh", node.input(0)) if node.op == "Sigmoid" else node.input(0))


@rule("Sigmoid")
def unrunnable(node, rewriter):
    rewriter.replace(node, rewriter.add_node("Mystery", node.inputs, domain="nowhere").output)


def run(ops, only=careless):
    body = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
    model = parse(f"g (float[n,5] v0) => (float[n,5] y) {{ {body} y = Exp(v{len(ops)}) }}")
    return passlens.optimize(model, extra_passes=[Pass("mine", "", [only])], passes=["mine"])


@pytest.mark.parametrize("place", [0, 1, 17, 39])
def test_finds_the_step_in_a_logarithmic_number_of_runs(place):
    found = bisect(run(["Identity"] * place + ["Sigmoid"] + ["Identity"] * (39 - place)))
    assert (found.status, found.culprit.index, found.steps) == (1, place + 1, 40)
    assert len(found.probes) <= math.ceil(math.log2(41)) + 1
    assert "rule careless" in found.lines()[0]


def test_gives_the_first_differing_tensor():
    divergence = bisect(run(["Identity", "Sigmoid", "Neg", "Sigmoid"])).divergence
    assert divergence.name == "v2"
    logits = np.log(divergence.before / (1 - divergence.before))
    np.testing.assert_allclose(divergence.after, np.tanh(logits), atol=1e-5)


def test_a_good_run_takes_one_probe():
    found = bisect(run(["Identity"] * 5))
    assert (found.status, found.culprit, found.probes) == (0, None, (5,))


def test_a_step_that_stops_the_model_from_loading_is_the_culprit():
    result = run(["Neg", "Sigmoid"], unrunnable)
    assert verify_result(result).only_original_ran
    found = bisect(result)
    assert (found.status, found.culprit.rule, found.divergence) == (1, "unrunnable", None)


def test_a_fault_inside_a_body_shows_at_its_owner():
    model = parse("""g (float[4] x, bool c) => (float[4] y) {
        picked = If(c) <then_branch = a () => (float[4] u) { s = Sigmoid(x)  u = Neg(s) },
                        else_branch = b () => (float[4] v) { v = Abs(x) }>
        y = Exp(picked) }""")
    result = passlens.optimize(model, extra_passes=[Pass("mine", "", [careless])], passes=["mine"])
    assert bisect(result).divergence.name == "picked"


def test_an_original_that_cannot_run_blames_no_step():
    model = parse("g (string[2] x) => (string[2] y) { a = Identity(x)  y = Identity(a) }")
    found = bisect(passlens.optimize(model))
    assert (found.status, found.culprit) == (2, None)
