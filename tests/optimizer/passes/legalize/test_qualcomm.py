"""What Qualcomm's real compiler leaves to the CPU, or fails on, is wholly on the NPU after the pass."""

from importlib.util import find_spec

import numpy as np
import pytest

import passlens
from tests.harness import optimized
from tests.optimizer.passes.legalize.cases import X4, X5, X, model_of

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason='pip install ".[qnn]"')

# name: (inputs, body, weights). Each model holds several cases, since a build takes a second.
MODELS = {
    "operands": (
        f"{X4}, float[2,3,4] v",
        """a = Conv(x, w, "")  y = Pad(a, p, "", axes)
        z = LSTM<hidden_size=2, activations=["Sigmoid","Tanh","Tanh"]>(v, iw, rw)""",
        {"w": (3, 4, 1, 1), "p": [1, 2], "axes": [2], "iw": (1, 8, 4), "rw": (1, 8, 2)},
    ),
    "rank 5": (
        X5,
        """a = Mul(x, x)  b = Sqrt(a)  c = Tanh(b)  d = Max(c, x)  e = LayerNormalization<axis=3>(d, g)
        f = MaxPool<kernel_shape=[2,2,1]>(e)  y = LogSoftmax(f)  z = ReduceL2(x, axes)""",
        {"g": (5, 2), "axes": [1]},
    ),
    "rank 6": (X4, "a = Reshape(x, up)  b = Mul(a, w)  c = Softmax(b)  y = Reshape(c, down)",
               {"up": [2, 2, 2, 2, 2, 6], "down": [2, 16, 6], "w": (2, 1, 1, 1)}),
    "definitions": (
        X,
        """a = Shrink<lambd=0.1>(x)  b = Sigmoid(x)  c = Trilu(b)  d = Asin(c)  e = Acos(c)  f = Sum(a, d, e)
        i = Softsign(f)  j = Celu(i)  y = Sinh(j)
        g = ReduceL1(x, axes)  h = ReduceSumSquare(g, first)  z = ReduceProd(h)""",
        {"axes": [1], "first": [0]},
    ),
    "sums": (
        X,
        """a = LpNormalization<p=1>(x)  b = CumSum<reverse=1, exclusive=1>(a, axis)
        c = Einsum<equation="abc,de->adbe">(b, w)  y = Relu(c)
        d = Flatten(x)  z = Gemm<beta=0.5>(d, m, bias)""",
        {"axis": 1, "w": (2, 5), "m": (12, 3), "bias": (3,)},
    ),
    "types": (
        "bool[2,3] x, int32[2,3] v",
        """a = GatherND(x, i)  b = Equal(a, x)  y = Cast<to=7>(b)  c = Neg(v)  d = Relu(c)  z = Pow(d, e)""",
        {"i": [[1], [0]], "e": np.int32(3)},
    ),
    "bytes": ("uint8[1,3,1,4] x", "y = Expand(x, s)", {"s": [2, 3, 5, 4]}),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_the_compiler_takes_the_result_whole(name):
    inputs, body, weights = MODELS[name]
    model = model_of(inputs, body, **weights)
    assert "legalize" in {step.pass_name for step in optimized(model, target="qnn", atol=1e-4).steps}
    built = passlens.compile_model(model, target="qnn").report()
    assert built["before"]["on_cpu"] != 0
    assert (built["after"]["on_cpu"], built["after"]["pieces"]) == (0, 1), built["after"]


def test_a_node_stays_on_the_cpu_where_its_rewrite_would_fail_the_build():
    model = model_of("uint8[1,3,1,4] x", "y = Expand(x, s)", s=[2, 2, 3, 5, 4])
    assert passlens.compile_model(model, target="qnn").report()["after"]["failed"] is None
