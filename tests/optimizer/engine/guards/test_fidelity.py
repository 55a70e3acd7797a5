"""Which guards a step must pass depends on its fidelity."""

import numpy as np
import pytest

import passlens
from optimizer.debug.diff import diff_files
from optimizer.debug.diff.replay import replay
from optimizer.engine.rule import Fidelity, Pass, rule
from tests.harness import parse
from tests.optimizer.engine.test_tracker import rewriter_for, value

FLOOR = "g (float[2] x) => (float[2] y) { a = Div(x, three)  y = Floor(a) }"
NUMBERS = {"three": np.array(3, np.float32)}


@rule("Div")
def by_reciprocal(node, rewriter):
    rewriter.replace(node, rewriter.add("Mul", node.input(0), rewriter.constant(np.float32(1 / 3))))


@rule("Div")
def by_integer(node, rewriter):
    rewriter.replace(node, rewriter.add("Mul", node.input(0), rewriter.constant(1)))


def attempted(change, fidelity):
    """As a built-in pass would. Returns the step or the reason for its refusal."""
    rewriter = rewriter_for(FLOOR, NUMBERS)
    rewriter.trace.passes["p"], rewriter.pass_name = Pass("p", "", fidelity=fidelity), "p"
    return rewriter.attempt(change, value(rewriter, "a").producer) or rewriter.trace.remarks[-1].reason


def test_an_exact_step_keeps_a_digit_that_shows():
    assert "the last digit could change" in attempted(by_reciprocal, Fidelity.EXACT)


@pytest.mark.parametrize("fidelity", [Fidelity.LOSSY, Fidelity.EDIT])
def test_other_steps_may_change_it_and_say_so(fidelity):
    assert attempted(by_reciprocal, fidelity).fidelity is fidelity


@pytest.mark.parametrize("fidelity", Fidelity)
def test_every_step_must_be_well_typed(fidelity):
    assert "mixes float32 and int64" in attempted(by_integer, fidelity)


def test_only_a_replay_is_foreign():
    model = parse(FLOOR, weights=NUMBERS)
    other = parse(FLOOR.replace("Floor", "Ceil"), weights=NUMBERS)
    assert Fidelity.FOREIGN not in {each.fidelity for each in passlens.optimize(model).trace.passes.values()}
    assert {each.fidelity for each in replay(diff_files(model, model)).passes.values()} == {Fidelity.FOREIGN}
    assert {step.fidelity for step in replay(diff_files(model, other)).steps} == {Fidelity.FOREIGN}
