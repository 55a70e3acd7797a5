"""Target files whose keys are each well formed, and do not go together."""

import re

import pytest

import passlens
from optimizer.engine.options import Options
from optimizer.targets import reading  # noqa: F401 (it fills the registry)
from optimizer.targets.registry import CONDITIONS, ONLY_FOR, PATTERNS
from tests.harness import faults, parse

ZOO = """g (float[1,4,6,6] x) => (float[?,?,?,?] y, int64[4] s)
    <int64[1] k = {0}, int64[8] p = {0,0,1,1,0,0,1,1}, float[4] r = {1,1,2,2}, float one = {1}> {
    a = Conv(x, w)  b = BatchNormalization(a, v, v, v, r)  c = AveragePool<kernel_shape=[2,2]>(b)
    d = Pad(c, p)  e = Resize(d, , r)  u = Unsqueeze(e, k)  f = Squeeze(u, k)  h = Softmax<axis=1>(f)
    i = Einsum<equation="abcd->abdc">(h)  j = MatMul(i, h)  q = QuantizeLinear(j, one)
    l = DequantizeLinear(q, one)  n = RandomNormal<shape=[1]>()  m = Pow(l, n)
    t, o = Split<axis=1, num_outputs=2>(m)  z = Concat<axis=2>(t, o)  y = Transpose(z)  s = Shape(z) }"""


def run_with(tmp_path, text):
    (path := tmp_path / "npu.toml").write_text(text)
    return passlens.optimize(parse(ZOO, weights={"w": (4, 4, 1, 1), "v": (4,)}), target=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_opset = 17\nmax_opset = 13", "min_opset 17 is above max_opset 13"),
        ("base = 'rknn'\nmin_opset = 21", "min_opset 21 is above max_opset 19"),
        ("last_axis = 'Pow'", "last_axis: Pow does not work along one `axis`"),
        ("last_axis = 'vendor::Pow'", "last_axis: vendor::Pow does not work along one `axis`"),
        ("layout_sensitive = 'RandomNormal'", "layout_sensitive: RandomNormal has no image"),
        ("[ops.Pow]\nunless = 'more_than_a_matmul'", "[ops.Pow]: unless: more_than_a_matmul is about Einsum"),
        ("[ops.Conv]\nmin_rank = 5\nmax_rank = 4", "[ops.Conv]: min_rank 5 is above max_rank 4"),
    ],
)
def test_a_contradiction_is_named(tmp_path, text, message):
    with pytest.raises(passlens.InputError, match=re.escape(f"npu.toml: {message}")):
        run_with(tmp_path, text)


def test_a_file_may_lower_the_opset_that_its_base_prefers(tmp_path):
    (path := tmp_path / "npu.toml").write_text("base = 'qnn'\nmax_opset = 13")
    assert Options.from_user(target=path).back_end.max_opset == 13


@pytest.mark.parametrize("name", [*CONDITIONS, *PATTERNS])
def test_a_condition_copes_with_every_operator_that_it_may_be_given(tmp_path, name):
    everything = {node.op_type for node in parse(ZOO).graph.node}
    ops = " ".join(sorted(ONLY_FOR.get(name, everything)))
    result = run_with(tmp_path, f'[ops."{ops}"]\n{"unless" if name in CONDITIONS else "only_in"} = "{name}"')
    assert not faults(result)
    assert result.report()["target"]
