import cProfile

import pytest

import passlens
from benchmarks import synthetic
from optimizer.export.value_info import graphs_in
from tests.harness import ops, optimized


@pytest.mark.parametrize("build", synthetic.SHAPES.values())
def test_a_generated_graph_runs_and_gives_the_optimizer_work(build):
    model = build(80)
    assert 80 <= sum(len(graph.node) for graph in graphs_in(model.graph)) <= 82
    assert ops(optimized(model)).count("Transpose") <= 2


def calls_to_optimize(model):
    with cProfile.Profile() as profile:
        passlens.optimize(model)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("build", synthetic.SHAPES.values())
def test_four_times_the_nodes_take_about_four_times_the_calls(build):
    passlens.optimize(build(80))  # imports and caches
    assert calls_to_optimize(build(1200)) < 4.6 * calls_to_optimize(build(300))
