"""A target that runs nodes in the file's order gets its CPU nodes together, and findings still name them."""

import passlens
from optimizer.debug.compilers.lineage import Lineage
from tests.harness import ops, optimized, parse

TWO_BRANCHES = """g (float[1,8,4,4] x) => (float[1,8,4,4] y) {
    [sin] a = Sin(x) [relu] b = Relu(a) [cos] c = Cos(x) [tanh] d = Tanh(c) [sum] y = Add(b, d) }"""


def test_nodes_for_the_cpu_are_written_together():
    assert ops(optimized(TWO_BRANCHES, target="rknn")) == ["Sin", "Cos", "Relu", "Tanh", "Add"]


def test_a_compilers_words_name_the_node_that_was_written_there():
    result = passlens.optimize(parse(TWO_BRANCHES), target="rknn")
    graph = result.model.graph
    names = [node.name for node in graph.node]
    lineage = Lineage(result.trace.at(len(result.steps)), graph)
    assert [lineage.untagged(node.name) for node in graph.node] == names


def test_costs_are_counted_in_the_written_order():
    result = passlens.optimize(parse(TWO_BRANCHES), target="rknn")
    assert [node.label for node in result.costs[1].nodes] == [node.name for node in result.model.graph.node]
