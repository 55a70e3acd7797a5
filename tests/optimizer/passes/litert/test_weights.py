"""Half-size weights."""

import numpy as np
import pytest

from optimizer.engine.rule import Fidelity
from tests.harness import parse, reasons
from tests.interpreter import converted, loaded, operators

DENSE = "g (float[2,64] x) => (float[2,48] y) { [layer] y = MatMul(x, w) }"


def weight():
    return np.random.default_rng(0).normal(size=(64, 48)).astype(np.float32)


def test_weights_are_halved_in_a_lossy_step_and_xnnpack_still_takes_the_layer():
    model = parse(DENSE, weights={"w": weight()})
    result, data = converted(model, precision="float16", atol=0.02)
    assert len(data) < 0.6 * len(converted(model, atol=1e-4)[1])
    assert (result.steps[-1].rule, result.steps[-1].fidelity) == ("store_weight_as_float16", Fidelity.LOSSY)
    assert [each["op_name"] for each in loaded(data, xnnpack=True)._get_ops_details()][2:] == ["DELEGATE"]


@pytest.mark.parametrize(("factor", "reason"), [(1e5, "beyond 65,504"), (1e-7, "near to zero")])
def test_a_weight_with_a_channel_that_float16_cannot_hold_stays(factor, reason):
    w = weight()
    w[:, 5] *= factor
    result, data = converted(
        parse(DENSE, weights={"w": w}), precision="float16", atol=max(1e-4, factor * 1e-4)
    )
    assert operators(data) == ["FULLY_CONNECTED:float32"]
    assert reason in reasons(result, "store_weight_as_float16")


@pytest.mark.parametrize("name", ["layer", "MatMul", "FULLY_CONNECTED"])
def test_keep_float32_names_a_node_or_an_operator(name):
    model = parse(DENSE, weights={"w": weight()})
    _, data = converted(model, precision="float16", keep_float32=[name], atol=1e-4)
    assert operators(data) == ["FULLY_CONNECTED:float32"]


def test_the_weights_of_a_float16_model_stay_half_size():
    model = parse(DENSE.replace("float", "float16"), weights={"w": weight().astype(np.float16)})
    result, data = converted(model, atol=0.05)
    assert len(data) < 3 * 64 * 48
    assert all(step.fidelity is Fidelity.EXACT for step in result.steps)
