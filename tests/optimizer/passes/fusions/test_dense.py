import numpy as np

from tests.harness import ops, optimized

WEIGHTS = dict.fromkeys(("wq", "wk", "wv"), (8, 8)) | dict.fromkeys(("g", "bq", "bk", "bv"), (8,))


def projections(**options):
    text = """g (float[2,5,8] x) => (float[2,5,8] y) {
        n = LayerNormalization(x, g)
        q0 = MatMul(n, wq)  q = Add(q0, bq)
        k0 = MatMul(n, wk)  k = Add(k0, bk)
        v0 = MatMul(n, wv)  v = Add(v0, bv)
        a = Mul(q, k)  y = Mul(a, v) }"""
    return ops(optimized(text, weights=WEIGHTS, **options))


def test_each_bias_joins_its_product_before_a_quantizer_parts_them():
    found = projections(target="qnn")
    assert (found.count("Gemm"), found.count("Add")) == (3, 0)


def test_none_without_a_target():
    assert "Gemm" not in projections()


def test_a_batch_norm_of_the_flattened_rows_joins_the_weights():
    text = """g (float[2,5,8] x) => (float[10,8] y) {
        m = MatMul(x, wq)  f = Flatten<axis=2>(m)  y = BatchNormalization(f, g, bq, bk, variance) }"""
    weights = WEIGHTS | {"variance": np.linspace(0.5, 2, 8, dtype=np.float32)}
    assert ops(optimized(text, weights=weights, target="qnn")) == ["Reshape", "Gemm"]


def test_a_product_of_a_rank_that_the_target_refuses():
    text = "g (float[3,2,4,6,8] x) => (float[3,2,4,6,8] y) { y = MatMul(x, wq) }"
    assert ops(optimized(text, weights=WEIGHTS, target="qnn")) == ["Reshape", "Gemm", "Reshape"]
