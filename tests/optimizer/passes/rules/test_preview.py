"""Trying rules without keeping what they do."""

from optimizer.engine.options import Options
from optimizer.engine.rule import RuleText
from optimizer.engine.trace import Trace
from optimizer.export.writer import write_model
from optimizer.files.loading import load
from optimizer.passes.rules.preview import preview
from optimizer.passes.rules.sources import load_rules
from optimizer.shapes.inference import infer_graph
from tests.harness import parse
from tests.optimizer.passes.rules.writing import SUBTRACT_NEGATED, rule_text

MODEL = """g (float[3] x, float[3] z) => (float[3] y, float[3] m) {
    [neg] n = Neg(z) [add] s = Add(x, n) [shared] m = Neg(x) [last] y = Add(s, m) }"""


def tried(text):
    graph = load(parse(MODEL), Options())
    infer_graph(graph)
    before = write_model(Trace(graph).at(0))
    first, second = (preview(graph, load_rules([RuleText("my.rules", text)]), Options()) for _ in range(2))
    assert write_model(Trace(graph).at(0)) == before
    assert first == second
    return first


def test_matches_and_near_misses():
    found = tried(SUBTRACT_NEGATED)
    assert [[node.label for node in place.nodes] for place in found.matches + found.misses] == [
        ["neg", "add"],
        ["shared", "last"],
    ]
    assert found.misses[0].text.startswith("m is an output of the graph")


def test_rules_that_never_finish():
    assert "undoes itself" in tried(rule_text("(a, b) => (y)", "y = Add(a, b)", "y = Add(b, a)")).error
