import numpy as np

import passlens
from optimizer.ir.tensor import Tensor
from tests.harness import ops, optimized, parse

TWO_LAYERS = "g (float[2,200] x) => (float[2,200] y) { t = MatMul(x, a)  y = MatMul(t, b) }"


def weight(seed):
    return np.random.default_rng(seed).standard_normal((200, 200)).astype(np.float32)


def test_lifts_all_constant_nodes_in_one_step_but_an_output():
    result = optimized(
        """
        g (float[2] x) => (float[2] y, int64[2] k) {
            a = Constant<value = float[2] {1, 2}>()
            b = Constant<value_float = 3.0>()
            k = Constant<value_ints = [4, 5]>()
            t = Add(x, a)
            y = Mul(t, b)
        }""",
        passes=["cleanup"],
    )
    assert ops(result) == ["Constant", "Add", "Mul"]
    assert [step.rule for step in result.steps] == ["lift_constants"]


def test_stores_equal_weights_once():
    result = optimized(TWO_LAYERS, weights={"a": weight(0), "b": weight(0)})
    assert len(result.model.graph.initializer) == 1


def test_keeps_weights_that_differ_in_their_last_element():
    other = weight(0)
    other[-1, -1] += 1
    result = optimized(TWO_LAYERS, weights={"a": weight(0), "b": other})
    assert len(result.model.graph.initializer) == 2


def test_keeps_zero_apart_from_minus_zero():
    result = optimized(
        "g (float[1] x) => (float[1] y, float[1] z) { y = Div(x, a)  z = Div(x, b) }",
        weights={"a": np.float32([0.0]), "b": np.float32([-0.0])},
    )
    assert len(result.model.graph.initializer) == 2


def test_does_not_read_weights_of_different_shapes(monkeypatch):
    model = parse(TWO_LAYERS.replace("[2,200] y", "[2,100] y"), weights={"a": (200, 200), "b": (200, 100)})
    read = []
    for method in ("numpy", "chunks"):
        monkeypatch.setattr(Tensor, method, lambda tensor, *_: read.append(tensor))
    passlens.optimize(model, passes=["cleanup"])
    assert not read


def test_keeps_a_weight_that_can_be_overridden():
    text = TWO_LAYERS.replace("x)", "x, float[200,200] b)", 1)
    result = optimized(text, weights={"a": weight(0), "b": weight(0)})
    assert len(result.model.graph.initializer) == 2


def test_a_body_keeps_the_small_constants_that_inference_reads():
    result = optimized(
        """g (bool c, float[2,3] x) => (float[?,?] y) <int64[2] outer = {3, 2}> {
            r = Reshape(x, outer)
            y = If(c) <
                then_branch = a () => (float[?,?] t) <int64[2] inner = {3, 2}> { t = Reshape(x, inner) },
                else_branch = b () => (float[?,?] e) { e = Neg(r) }> }""",
        passes=["cleanup"],
    )
    assert "merge_duplicate_constants" not in [step.rule for step in result.steps]
