"""Dense layers over channels-last pixels, between the Transposes that tf2onnx puts around them."""

import numpy as np
import pytest

from tests.harness import ops, optimized

BLOCK = """g (float[1,4,3,5] x) => (float[1,4,3,5] y) {
    c = Conv(x, k)  t = Transpose<perm=[0,2,3,1]>(c)
    f = Reshape(t, rows)  m = MatMul(f, w)  r = Reshape(m, pixels)  a = Add(r, b)  h = Relu(a)
    g = Reshape(h, rows)  n = MatMul(g, v)  s = Reshape(n, pixels)  e = Add(s, b)
    u = Transpose<perm=[0,3,1,2]>(e)  y = Conv(u, k) }"""
WEIGHTS = {"k": (4, 4, 1, 1), "w": (4, 4), "v": (4, 4), "b": (4,)}
WEIGHTS |= {"rows": np.array([15, 4]), "pixels": np.array([1, 3, 5, 4])}


def layers(result):
    return [node for node in result.trace.graph.sorted_nodes() if node.op in ("Gemm", "MatMul")]


@pytest.mark.parametrize("options", [{}, {"aggressive": True}, {"skip_rule": "fuse_gemm"}])
def test_openvino_gets_rows_on_the_left_and_the_weight_on_the_right(options):
    result = optimized(BLOCK, weights=WEIGHTS, target="openvino", **options)
    assert [(bool(node.input(1).const), node.attr("transA", 0)) for node in layers(result)] == [(True, 0)] * 2


def test_a_gemm_keeps_its_weight_on_the_right_unless_aggressive():
    assert all(node.input(1).const for node in layers(optimized(BLOCK, weights=WEIGHTS)))
    assert "Transpose" not in ops(optimized(BLOCK, weights=WEIGHTS, aggressive=True))
