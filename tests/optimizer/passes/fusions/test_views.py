import numpy as np
import pytest

from tests.harness import ops, optimized

WEIGHTS = {
    "last": np.int64([-1]),
    "middle": np.int64([1]),
    "flat": np.int64([0, 9]),
    "back": np.int64([0, 3, 3]),
    "other": np.int64([0, 9, 1]),
    "two": np.array(2, np.float32),
    "row": (9,),
}


def fused(body, shape="?,?,?"):
    text = f"g (float[n,3,3] x) => (float[{shape}] y) {{ {body} }}"
    return ops(optimized(text, weights=WEIGHTS, passes=["fusions"]))


def test_a_reduction_keeps_or_drops_its_own_axes():
    assert fused("r = ReduceMax<keepdims=0>(x, last)  y = Unsqueeze(r, last)") == ["ReduceMax"]
    assert fused("r = ReduceSum(x, middle)  y = Flatten(r)", "?,?") == ["ReduceSum"]


def test_an_unsqueeze_of_another_axis_stays():
    assert fused("r = ReduceMax<keepdims=0>(x, last)  y = Unsqueeze(r, middle)") == ["ReduceMax", "Unsqueeze"]


SWISH = "r = Reshape(x, flat)  d = Mul(r, two)  s = Sigmoid(d)  m = Mul(r, s)  y = Reshape(m, back)"


def test_reshapes_around_elementwise_operators_cancel():
    assert fused(SWISH) == ["Mul", "Sigmoid", "Mul"]


@pytest.mark.parametrize(("old", "new"), [("two", "row"), ("Sigmoid", "Softmax"), ("back", "other")])
def test_reshapes_stay_where_the_shape_matters(old, new):
    assert fused(SWISH.replace(old, new)).count("Reshape") == 2
