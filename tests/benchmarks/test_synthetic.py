import pytest

from benchmarks import synthetic
from tests.harness import ops, optimized


@pytest.mark.parametrize("build", synthetic.SHAPES.values())
def test_a_generated_graph_runs_and_gives_the_optimizer_work(build):
    model = build(80)
    assert 80 <= len(model.graph.node) <= 82
    assert ops(optimized(model)).count("Transpose") <= 2
