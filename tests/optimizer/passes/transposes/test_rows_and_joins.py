import numpy as np
import pytest

from tests.harness import ops, optimized


def transposes(result):
    return ops(result).count("Transpose")


WINDOWS = """g (float[n,2,3,2,3,4] x) => (float[?,2,9,3] q, float[?,2,3,9] k) {
    p = Transpose<perm=[0,1,3,2,4,5]>(x)
    rows = Reshape(p, tokens)
    a = MatMul(rows, wq)  b = Add(bias, a)  qs = Reshape(b, heads)  q = Transpose<perm=[0,2,1,3]>(qs)
    c = MatMul(rows, wk)  ks = Reshape(c, heads)  k = Transpose<perm=[0,2,3,1]>(ks)
}"""
SIZES = {"tokens": np.array([-1, 9, 4]), "heads": np.array([-1, 9, 2, 3]), "wq": (4, 6), "wk": (4, 6)}


def test_a_window_partition_merges_with_the_head_splits():
    assert transposes(optimized(WINDOWS, weights=SIZES | {"bias": (6,)})) == 2


def test_a_bias_that_differs_by_row_is_not_crossed():
    assert transposes(optimized(WINDOWS, weights=SIZES | {"bias": (9, 6)})) == 3


def test_a_window_reverse_merges_with_the_head_join():
    result = optimized(
        """g (float[4,2,9,3] x) => (float[1,2,3,2,3,5] y) {
            t = Transpose<perm=[0,2,1,3]>(x)
            rows = Reshape(t, tokens)
            a = MatMul(rows, w)
            r = Reshape(a, windows)
            y = Transpose<perm=[0,1,3,2,4,5]>(r)
        }""",
        weights={"tokens": np.array([4, 9, 6]), "windows": np.array([1, 2, 2, 3, 3, 5]), "w": (6, 5)},
    )
    assert transposes(result) == 1


HEADS = """g (float[{n},8,3,5] a, float[{n},{c},2,2] b, float[{n},8,1,1] c) => (float[{n},?,4] y) {{
    at = Transpose<perm=[0,2,3,1]>(a)  ar = Reshape(at, boxes)
    bt = Transpose<perm=[0,2,3,1]>(b)  br = Reshape(bt, boxes)
    ct = Transpose<perm=[0,2,3,1]>(c)  cr = Reshape(ct, boxes)
    y = Concat<axis=1>(ar, br, cr)
}}"""


@pytest.mark.parametrize("batch", ["1", "2", "n"])
def test_detector_heads_are_joined_before_one_transpose(batch):
    assert transposes(optimized(HEADS.format(n=batch, c=8), weights={"boxes": np.array([0, -1, 4])})) == 1


def test_heads_with_other_numbers_of_channels_are_not():
    assert transposes(optimized(HEADS.format(n=2, c=12), weights={"boxes": np.array([0, -1, 4])})) == 2
