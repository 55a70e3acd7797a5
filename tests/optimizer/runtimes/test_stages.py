"""A model run in stages gives the tensors that it gives in one piece."""

import numpy as np
import pytest

from optimizer.engine.options import Options
from optimizer.engine.trace import Trace
from optimizer.files.loading import load
from optimizer.runtimes import stages
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import Program
from optimizer.runtimes.stages import Stages, on_disk
from tests.harness import parse, random_feeds, run


@pytest.fixture(scope="module")
def runtime():
    with OnnxRuntime() as runtime:
        yield runtime


@pytest.fixture(autouse=True)
def one_node_per_stage(monkeypatch):
    monkeypatch.setattr(stages, "STAGE_BYTES", 0)


AWKWARD = """
    <ir_version: 10, opset_import: ["": 18, "local": 1]>
    g (float[2,32] x, bool flag) => (float[2,32] y) {
        turned = Transpose(w)
        a = MatMul(x, turned)
        list = SplitToSequence(a)
        b = local.Twice(x)
        whole = ConcatFromSequence<axis=0>(list)
        brief = Cast<to=16>(b)
        c = Relu(whole)
        back = Cast<to=1>(brief)
        d = If(flag) <then_branch = t () => (float[2,32] r) { r = Add(a, back) },
                      else_branch = e () => (float[2,32] r) { r = Sub(c, back) }>
        y = MatMul(d, turned)
    }
    <domain: "local", opset_import: ["": 18]>
    Twice (p) => (q) { q = Add(p, p) }"""


def test_bodies_functions_sequences_and_narrow_types_cross_stages(runtime):
    model = parse(AWKWARD, weights={"w": (32, 32)})
    samples = [random_feeds(model, seed=seed) | {"flag": np.array(seed == 1)} for seed in range(3)]
    with on_disk("it", Trace(load(model, Options())).at(0)) as program:
        staged = Stages(runtime, program)
        seen = list(staged.tensors(samples))
    names = ["x", "flag", "turned", "a", "b", "whole", "c", "back", "d", "y"]
    assert sorted((number, name) for number, name, _ in seen) == sorted(
        (number, name) for number in range(3) for name in names
    )
    for number, name, array in seen:
        if name == "y":
            np.testing.assert_allclose(array, run(model, samples[number])[0], rtol=1e-5)
    assert staged.progress == 1


def test_only_what_is_wanted_is_computed_and_in_that_order(runtime):
    model = parse("""g (float[3] x) => (float[3] a, float[3] b, float[5] c) <int64[1] five = {5}> {
        a = Relu(x)  b = Neg(x)  c = Reshape(x, five) }""")
    seen = Stages(runtime, Program("it", model, None), ["b", "a"]).tensors([random_feeds(model)])
    assert [name for _, name, _ in seen] == ["b", "a"]


def test_a_tensor_is_let_go_after_its_last_reader(runtime):
    chain = " ".join(f"t{k + 1} = Neg(t{k})" for k in range(20))
    model = parse(f"g (float[100] t0) => (float[100] t20) {{ {chain} }}")
    staged = Stages(runtime, Program("it", model, None))
    assert len(list(staged.tensors([random_feeds(model)]))) == 21
    assert staged.most_carried == 2 * 400
