import pytest

from benchmarks import synthetic
from optimizer.engine.export.value_info import graphs_in
from tests.harness import ops, optimized


@pytest.mark.parametrize("build", synthetic.SHAPES.values())
def test_a_generated_graph_runs_and_gives_the_optimizer_work(build):
    model = build(80)
    assert 80 <= sum(len(graph.node) for graph in graphs_in(model.graph)) <= 82
    assert ops(optimized(model)).count("Transpose") <= 2
