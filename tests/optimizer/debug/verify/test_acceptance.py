import pytest

import passlens
from optimizer.debug.verify.acceptance import require_accepted
from tests.harness import parse

FIFTH = "g (float[n] x) => (float[1] y) <int64[1] at = {4}> { a = Gather(x, at)  y = Relu(a) }"


def test_sizes_are_refused_where_the_original_fails_at_them_and_runs_at_others():
    result = passlens.optimize(parse(FIFTH))
    require_accepted(result, {"x": (5,)})
    with pytest.raises(passlens.InputError, match=r"does not run at these sizes.*such as `x` \[\d+\]"):
        require_accepted(result, {"x": (4,)})


def test_sizes_are_not_blamed_for_a_model_that_never_runs():
    model = parse(FIFTH)
    model.graph.node[1].domain = "acme"
    model.opset_import.add(domain="acme", version=1)
    assert require_accepted(passlens.optimize(model), {"x": (4,)}) is None
