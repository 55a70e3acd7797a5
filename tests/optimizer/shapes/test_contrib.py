"""Sizes behind the operators that onnxruntime's own tools write."""

import numpy as np
import pytest

from tests.harness import parse, random_feeds
from tests.optimizer.passes.shapes.sizing import assert_true_to_runtime, inferred, shape_text

WEIGHTS = {
    "s": np.array(0.1, np.float32),
    "z": np.array(3, np.uint8),
    "w": np.ones((6, 5), np.uint8),
    "row": np.ones(6, np.uint8),
    "packed": np.ones((5, 1, 8), np.uint8),
    "scales": (5,),
    "bias": (6,),
    "yes": np.ones((1, 1, 1, 1), bool),
}


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("QLinearAdd(row, s, z, q, s, z, s, z)", "[n, 3, 4, 6]"),
        ("QLinearMul(q, s, z, row, s, z, s, z)", "[n, 3, 4, 6]"),
        ("QLinearSigmoid(q, s, z, s, z)", "[n, 3, 4, 6]"),
        ("QLinearLeakyRelu(q, s, z, s, z)", "[n, 3, 4, 6]"),
        ("QLinearSoftmax<opset=13>(q, s, z, s, z)", "[n, 3, 4, 6]"),
        ("QLinearWhere(yes, row, s, z, q, s, z, s, z)", "[n, 3, 4, 6]"),
        ("QLinearConcat<axis=-1>(s, z, q, s, z, q, s, z)", "[n, 3, 4, 12]"),
        ("QLinearGlobalAveragePool<channels_last=0>(q, s, z, s, z)", "[n, 3, 1, 1]"),
        ("QLinearGlobalAveragePool<channels_last=1>(q, s, z, s, z)", "[n, 1, 1, 6]"),
        ("QLinearAveragePool<kernel_shape=[2,2], strides=[2,2]>(q, s, z, s, z)", "[n, 3, 2, 3]"),
        ("QGemm(rows, s, z, w, s, z, , s, z)", "[12·n, 5]"),
        ("MatMulIntegerToFloat(q, w, s, s)", "[n, 3, 4, 5]"),
        ("DynamicQuantizeMatMul(x, w, s)", "[n, 3, 4, 5]"),
        ("MatMulNBits<K=6, N=5, bits=4, block_size=16>(x, packed, scales)", "[n, 3, 4, 5]"),
        ("BiasGelu(x, bias)", "[n, 3, 4, 6]"),
    ],
)
def test_sizes_and_types_are_the_runtimes(node, shape):
    model = parse(
        f"""<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]> g (float[n,3,4,6] x) => (y) {{
            q = QuantizeLinear(x, s, z)  rows = Flatten<axis=3>(q)  y = com.microsoft.{node} }}""",
        weights=WEIGHTS,
    )
    graph = inferred(model)
    assert shape_text(graph, "y") == shape
    assert assert_true_to_runtime(model, graph, random_feeds(model))
