import pytest

import passlens
from optimizer.passes.transposes.dismissals import Dismissals
from optimizer.passes.transposes.proposals import Proposal
from tests.harness import ops, optimized, parse
from tests.optimizer.passes.transposes.random_graphs import random_model

# Nothing can be done about `t`, and the other branch gives the passes more rounds.
TWO_BRANCHES = """g (float[1,5,6,3] x, float[2,3,4] z) => (float[1,3,5,6] y, float[2,3,4] out) {
    t = Transpose<perm=[0,3,1,2]>(x)
    r = Relu(t)
    y = Conv(r, w)
    a = Transpose<perm=[2,0,1]>(z)
    b = Tanh(a)
    out = Transpose<perm=[1,2,0]>(b)
}"""


@pytest.fixture
def proposals(monkeypatch):
    made, spread = [], Proposal.spread

    def noted(self, family, layout, *rest):
        made.append((family.root.name, layout, self._joint))
        return spread(self, family, layout, *rest)

    monkeypatch.setattr(Proposal, "spread", noted)
    return made


def without_dismissals(monkeypatch):
    monkeypatch.setattr(Dismissals, "get", lambda *_: None)


def test_a_fruitless_proposal_is_not_made_again_while_steps_are_elsewhere(proposals, monkeypatch):
    model = parse(TWO_BRANCHES, weights={"w": (3, 3, 1, 1)})
    passlens.optimize(model)
    with_them = [each for each in proposals if each[0] == "x"]
    proposals.clear()
    without_dismissals(monkeypatch)
    passlens.optimize(model)
    without = [each for each in proposals if each[0] == "x"]
    assert set(with_them) == set(without) and len(with_them) < len(without)


def test_it_is_made_again_once_a_step_has_cleared_its_way():
    @passlens.rule("Abs")
    def late(node, rewriter):
        if not any(step.pass_name == "transposes" for step in rewriter.trace.steps):
            return None
        rewriter.replace(node, node.input(0))
        return "A Relu's output is not negative."

    result = optimized(
        """g (float[2,3,4] x, float[2,3] z) => (float[2,3,4] y, float[2,3] out) {
            a = Transpose<perm=[2,0,1]>(x)
            b = Relu(a)
            c = Abs(b)
            d = Tanh(c)
            y = Transpose<perm=[1,2,0]>(d)
            e = Transpose(z)
            f = Neg(e)
            out = Transpose(f)
        }""",
        keep_layout=["Abs"],
        extra_passes=[passlens.Pass("late", "", [late])],
    )
    assert ops(result) == ["Relu", "Tanh", "Neg"]


@pytest.mark.parametrize("seed", range(20))
def test_the_run_is_the_same_without_them(seed, monkeypatch):
    model = random_model(seed, nodes=30, dynamic=seed % 3 == 0)
    report = passlens.optimize(model, aggressive=seed % 2 == 0).report()
    without_dismissals(monkeypatch)
    assert passlens.optimize(model, aggressive=seed % 2 == 0).report() == report
