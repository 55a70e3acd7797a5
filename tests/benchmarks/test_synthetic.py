import cProfile

import pytest

import passlens
from benchmarks import synthetic
from optimizer import limits
from optimizer.export.value_info import graphs_in
from tests.harness import ops, optimized


@pytest.mark.parametrize("build", synthetic.SHAPES.values())
def test_a_generated_graph_runs_and_gives_the_optimizer_work(build):
    model = build(80)
    assert 80 <= sum(len(graph.node) for graph in graphs_in(model.graph)) <= 82
    assert ops(optimized(model)).count("Transpose") <= 2


def calls_to_optimize(shape, nodes):
    model = synthetic.SHAPES[shape](nodes)
    with cProfile.Profile() as profile:
        passlens.optimize(model, target=synthetic.TARGETS.get(shape))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("shape", synthetic.SHAPES)
def test_four_times_the_nodes_take_about_four_times_the_calls(shape):
    calls_to_optimize(shape, 80)  # imports and caches
    assert calls_to_optimize(shape, 1200) < 4.6 * calls_to_optimize(shape, 300)


def test_more_dependent_ifs_than_the_limit_on_rounds_all_go():
    result = passlens.optimize(synthetic.dependent_ifs(8 * (limits.ROUNDS + 20)))
    assert "If" not in ops(result)
    assert not [remark for remark in result.remarks if remark.notice]
