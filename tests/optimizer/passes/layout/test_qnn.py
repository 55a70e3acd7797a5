"""What Qualcomm's real compiler makes of a model before and after `--target qnn`."""

import numpy as np
import pytest

import passlens
from benchmarks.probe import probe
from tests.harness import optimized, parse
from tests.optimizer.debug.test_compilers import needs_qualcomm
from tests.optimizer.passes.layout.test_wrapping import FILTERS, SHUFFLE

pytestmark = needs_qualcomm

GROUP_NORM = """
    g (float[1,4,10,18] x) => (float[1,4,8,16] y)
        <int64[3] s = {1,2,-1}, int64[4] t = {1,4,8,16}, float[2] one = {1,1}, float[2] zero = {0,0}> {
        a = Conv(x, w)  b = Reshape(a, s)  n = InstanceNormalization(b, one, zero)  c = Reshape(n, t)
        d = Mul(c, gain)  e = Add(d, gain)  y = Conv(e, v) }"""
ATTENTION = """
    g (float[1,5,3,2,4] x) => (float[1,2,5,4] y) <int64[1] first = {0}> {
        t = Transpose<perm=[2,0,3,1,4]>(x)
        a, b, c = Split<num_outputs=3>(t)
        q = Squeeze(a, first)  k = Squeeze(b, first)  u = Squeeze(c, first)
        kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, u) }"""
WINDOWS = """
    g (float[2,4,6,5] x) => (float[8,6,5] y) <int64[6] s = {2,2,2,2,3,5}, int64[3] t = {8,6,5}> {
        a = Reshape(x, s)  b = Transpose<perm=[0,1,3,2,4,5]>(a)  y = Reshape(b, t) }"""
RESIZE = """
    g (float[1,3,5,4] x) => (float[1,6,15,4] y) <float[4] s = {1,2,3,1}> {
        y = Resize<mode="linear">(x, "", s) }"""
POOLED = """
    g (float[2,7,9,4] x) => (float[2,4] y) {
        t = Transpose<perm=[0,3,1,2]>(x)  a = GlobalAveragePool(t)  y = Flatten(a) }"""
INTEGERS = """
    g (int8[1,1,8] x) => (int8[1,8] y) <int64[1] axes = {1}, float s = {0.1}, int8 z = {-3}> {
        a = DequantizeLinear(x, s, z)  b = Tanh(a)  c = QuantizeLinear(b, s, z)  d = Squeeze(c, axes)
        e = DequantizeLinear(d, s, z)  f = Sigmoid(e)  y = QuantizeLinear(f, s, z) }"""


def model_of(text):
    weights = FILTERS | {"gain": np.linspace(1, 2, 4, dtype=np.float32).reshape(4, 1, 1)}
    return parse(text, weights={name: each for name, each in weights.items() if f" {name})" in text})


@pytest.mark.parametrize(
    ("text", "figure", "left"),
    [
        pytest.param(SHUFFLE, "transposes", 3, id="channel shuffle"),
        pytest.param(GROUP_NORM, "transposes", 2, id="group norm"),
        pytest.param(ATTENTION, "transposes", 1, id="attention"),
        pytest.param(POOLED, "transposes", 0, id="global pool"),
        pytest.param(WINDOWS, "on_cpu", 0, id="rank 6"),
        pytest.param(RESIZE, "on_cpu", 0, id="channels-last resize"),
        pytest.param(INTEGERS, "on_cpu", 0, id="moved integers"),
    ],
)
def test_the_compiled_graph_gets_better(text, figure, left):
    optimized(model := model_of(text), target="qnn")
    compiled = passlens.compile_model(model, target="qnn")
    assert compiled.before.figures[figure] > compiled.after.figures[figure] == left
    assert (compiled.after.figures["on_cpu"], compiled.after.figures["pieces"]) == (0, 1)


def test_the_probe_holds_the_file_against_the_compiler(tmp_path):
    assert [row[1:] for row in probe("qnn", ["Sqrt(x) float 5"])] == [("CPU", "CPU", "NPU")]
    (path := tmp_path / "wrong.toml").write_text('compiler = "qnn"')
    assert [row.agrees for row in probe(str(path), ["Sqrt(x) float 4", "Sqrt(x) float 5"])] == [True, False]
