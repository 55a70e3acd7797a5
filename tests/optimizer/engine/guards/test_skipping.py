from dataclasses import replace

import pytest

from optimizer.engine.guards.skipping import skips_of
from optimizer.engine.options import Options
from optimizer.run.result import optimize
from tests.harness import ops, parse, reasons
from viewer.runs.samples import sample_path

PAIRS = """g (float[2,3] x) => (float[2,3] y) {
    [copy] i = Identity(x)
    [a1] a = Transpose(i)  [a2] b = Transpose(a)  s = Softmax(b)
    [b1] c = Transpose(s)  [b2] d = Transpose(c)  y = Softmax(d) }"""


def again(source, result, *more, **changes):
    skips = (*skips_of(result.trace).values(), *more)
    return optimize(source, replace(result.options, skip_step=skips, **changes))


def skipped(result):
    return [rewrite.summary for rewrite in result.trace.skips.made]


@pytest.mark.parametrize("changes", [{"skip_rule": ("drop_identity",)}, {"passes": ("transposes",)}])
def test_a_skip_follows_its_rewrite_and_its_new_number_gives_the_same_model(changes):
    model = parse(PAIRS)
    first = optimize(model, Options(skip_step=(2,)))
    second = again(model, first, **changes)
    assert list(skips_of(second.trace)) == [1]
    assert not {"a1", "a2"} & {
        n.label for s in second.steps if s.rule == "merge_transposes" for n in s.removed
    }
    assert optimize(model, Options(skip_step=(1,), **changes)).model == second.model


def test_a_skip_whose_rewrite_does_not_come_is_gone_with_a_notice():
    model = parse(PAIRS)
    second = again(model, optimize(model, Options(skip_step=(1,))), passes=("transposes",))
    assert "a skip is gone" in reasons(second) and not skips_of(second.trace)
    assert "Transpose" not in ops(second)


def test_a_skip_outlives_a_run_that_stops_before_it():
    model = parse(PAIRS)
    first = optimize(model, Options(skip_step=(3,)))
    short = again(model, first, stop_after=1)
    assert list(skips_of(short.trace)) == [3]
    assert again(model, short, stop_after=None).model == first.model


@pytest.mark.parametrize("changes", [{}, {"aggressive": True}, {"io_layout": "free"}])
def test_every_step_of_a_sample_is_found_again(changes):
    path = sample_path("tour")
    for step in optimize(path, Options()).steps:
        first = optimize(path, Options(skip_step=(step.ordinal,)))
        assert skipped(again(path, first, **changes)) == [step.summary]
