import numpy as np
import pytest

from tests.harness import ops, optimized

ATTENTION = """g (float[n,5,6] x) => (float[n,2,5,5] y) <int64[4] heads = {0, 5, 2, 3}> {
    p = MatMul(x, w)
    q = Add(b, p)
    r = Reshape(q, heads)
    t = Transpose<perm=[0,2,1,3]>(r)
    keys = Reshape(x, heads)
    k = Transpose<perm=[0,2,3,1]>(keys)
    s = MatMul(t, k)
    y = Div(s, root)
}"""


def fused(text, dtype=np.float32):
    rng = np.random.default_rng(0)
    arrays = {"w": rng.standard_normal((6, 6)), "b": rng.standard_normal(6), "root": np.array(3**0.5)}
    weights = {name: array.astype(dtype) for name, array in arrays.items()}
    return ops(optimized(text, weights=weights, passes=["fusions"]))


def test_the_scale_of_the_scores_moves_into_the_weights_of_the_queries():
    assert "Div" not in fused(ATTENTION)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Add(b, p)", "Relu(p)"),
        ("Add(b, p)", "Add(x, p)"),
        ("keys = Reshape(x", "keys = Reshape(q"),
        ("keys = Reshape(x", "again = MatMul(x, w)  keys = Reshape(again"),
        ("Div(s, root)", "Div(root, s)"),
    ],
)
def test_it_stays_behind_what_is_shared_or_not_linear(old, new):
    assert "Div" in fused(ATTENTION.replace(old, new))


def test_it_stays_in_half_precision():
    assert "Div" in fused(ATTENTION.replace("float", "float16"), np.float16)
