"""A float16 model must round, and overflow, after each node."""

import numpy as np
import onnx
import pytest

from optimizer.runtimes.float16 import in_true_float16
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Program

HEAD = '<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1, "own": 1]>'
SIGNATURE = "g (float16[2] x) => (float16[2] y)"
X = np.array([3, 300], np.float16)


@pytest.fixture(scope="module")
def run():
    with OnnxRuntime() as runtime:
        yield lambda text: runtime.run(
            Program("it", in_true_float16(onnx.parser.parse_model(HEAD + text)), None), {"x": X}
        )["y"]


@pytest.mark.parametrize(
    "text",
    [
        SIGNATURE + "{ s = Mul(x, x)  y = Sqrt(s) }",
        SIGNATURE + "{ s = Mul(x, x)  t = Transpose(s)  y = Sqrt(t) }",
        SIGNATURE + "{ y = own.Length(x) }"
        '<domain: "own", opset_import: ["": 18]> Length (a) => (b) { s = Mul(a, a)  b = Sqrt(s) }',
        SIGNATURE
        + """<bool c = {1}> { y = If(c) <
            then_branch = a () => (float16[2] p) { s = Mul(x, x)  p = Sqrt(s) },
            else_branch = b () => (float16[2] q) { q = Neg(x) }> }""",
        SIGNATURE
        + """<float[2] k = {6, 65500}> {
            h = Cast<to=10>(k)  s = com.microsoft.BiasGelu(x, h)  y = Sqrt(s) }""",
    ],
)
def test_what_overflows_between_two_nodes_stays_infinite(run, text):
    y = run(text)
    assert y.dtype == np.float16 and y.tolist() == [3, np.inf]


def test_each_result_is_rounded(run):
    text = SIGNATURE + "<float k = {4096}> { h = Cast<to=10>(k)  s = Add(x, h)  y = Sub(s, h) }"
    assert run(text).tolist() == [4, 300]


def test_mixed_types_still_fail_to_load(run):
    with pytest.raises(CannotRun):
        run(SIGNATURE + "<float k = {2}> { y = Add(x, k) }")


def test_a_float32_model_is_left_alone():
    model = onnx.parser.parse_model(HEAD + "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert in_true_float16(model) is model
