"""What a target fuses keeps its spelling, and all else is still optimized."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import passlens
from tests.harness import ops, optimized, parse, reasons

NUMBERS = {
    "zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "root": 2**0.5,
    "low": -1e4, "eps": 1e-5,
}  # fmt: skip
SIZES = {
    "split": [0, 0, 2, 4], "join": [0, 0, 8], "rows": [-1, 8], "back": [2, 5, 8],
    "i0": [0], "i2": [2], "i3": [3], "i4": [4],
}  # fmt: skip
WEIGHTS = (
    {name: np.array(number, np.float32) for name, number in NUMBERS.items()}
    | {name: np.array(sizes) for name, sizes in SIZES.items()}
    | {f"w{name}": (8, 8) for name in "qkvo"}
    | {f"b{name}": (8,) for name in "qkvon"}
    | {"gain": (8,), "ones": np.ones(8, np.float32), "zeros": np.zeros(8, np.float32)}
    | {"cos": (5, 4), "sin": (5, 4), "bias": (2, 5, 5), "words": (9, 8), "places": (9, 8)}
)


def head(name, perm):
    return f"""
        {name}1 = MatMul(n, w{name})  {name}2 = Add({name}1, b{name})
        {name}3 = Reshape({name}2, split)  {name} = Transpose<perm={perm}>({name}3)"""


def norm(x, y, gain="gain", bias="bn"):
    return f"""
        {y}m = ReduceMean<axes=[-1]>({x})  {y}d = Sub({x}, {y}m)  {y}s = Pow({y}d, two)
        {y}v = ReduceMean<axes=[-1]>({y}s)  {y}e = Add({y}v, eps)  {y}r = Sqrt({y}e)
        {y}n = Div({y}d, {y}r)  {y}g = Mul({y}n, {gain})  {y} = Add({y}g, {bias})"""


BERT = f"""
    g (float[2,s,8] x, int64[2,s] mask) => (float[2,s,8] y) {{
        m1 = Unsqueeze<axes=[1]>(mask)  m2 = Unsqueeze<axes=[2]>(m1)  m3 = Cast<to=1>(m2)
        m4 = Sub(one, m3)  m = Mul(m4, low)
        {norm("x", "n")}
        {head("q", [0, 2, 1, 3])} {head("k", [0, 2, 3, 1])} {head("v", [0, 2, 1, 3])}
        s1 = MatMul(q, k)  s2 = Div(s1, two)  s = Add(s2, m)  p = Softmax<axis=3>(s)
        idle = Identity(p)  c1 = MatMul(idle, v)  c2 = Transpose<perm=[0,2,1,3]>(c1)  c = Reshape(c2, join)
        o1 = MatMul(c, wo)  o = Add(o1, bo)  r = Add(o, n)  {norm("r", "l")}
        t = Transpose<perm=[1,0,2]>(l)  y = Transpose<perm=[1,0,2]>(t)
    }}"""
RMS = "s = Pow(x, two)  v = ReduceMean<axes=[-1]>(s)  e = Add(v, eps)  r = Sqrt(e)"
GELU = "a = Div(x, root)  e = Erf(a)  b = Add(e, one)  c = Mul(x, b)  g = Mul(c, half)"
SWISH = "a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  g = Div(m, six)"
ROTARY = """
    h = Reshape(x, split)  t = Transpose<perm=[0,2,1,3]>(h)
    a = Slice(t, i0, i2, i3)  b = Slice(t, i2, i4, i3)  n = Neg(b)  c = Concat<axis=3>(n, a)
    p = Mul(t, cos)  q = Mul(c, sin)  r = Add(p, q)  u = Transpose<perm=[0,2,1,3]>(r)  y = Reshape(u, join)"""
GEMM = "f = Reshape(x, rows)  g = Gemm(f, wq, bq)  h = Reshape(g, back)  r = Relu(h)"
EMBEDDING = """
    g (int64[2,5] ids, int64[5] at) => (float[2,5,8] y) {
        u = Unsqueeze(at, i0)  s = Shape(ids)  e = Expand(u, s)
        w = Gather(words, ids)  p = Gather(places, e)  y = Add(w, p)
    }"""


def graph(body):
    return body if "=>" in body else f"g (float[2,5,8] x) => (float[2,5,8] y) {{ {body} }}"


@pytest.fixture
def fusing(tmp_path):
    def target(patterns):
        (tmp_path / "npu.toml").write_text(f'fuses = "{patterns}"')
        return tmp_path / "npu.toml"

    return target


def fused_by_onnxruntime(model, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(folder / "fused.onnx").graph.node]


def test_onnxruntime_still_finds_attention(tmp_path):
    plain = optimized(BERT, opset=11, weights=WEIGHTS, atol=1e-3)
    result = optimized(BERT, opset=11, weights=WEIGHTS, atol=1e-3, target="onnxruntime")
    assert "Attention" not in fused_by_onnxruntime(plain.model, tmp_path)
    assert "Attention" in fused_by_onnxruntime(result.model, tmp_path)
    assert "multi-head attention" in reasons(result, "hoist_scale")
    assert ops(result)[-1] == "Add" and "Identity" not in ops(result)


def test_onnxruntime_is_told_the_sizes_of_sequences_only_by_a_file_that_had_sizes():
    def stated_ranks(model):
        result = optimized(model, atol=1e-3, target="onnxruntime")
        shapes = [info.type.tensor_type.shape.dim for info in result.model.graph.value_info]
        return {len(dims) for dims in shapes if not any(dim.dim_param.endswith("_") for dim in dims)}

    model = parse(BERT, 11, WEIGHTS)
    assert stated_ranks(model) == {4}
    assert stated_ranks(onnx.shape_inference.infer_shapes(model)) == {3, 4}


def test_attention_with_a_stored_bias_for_each_head_is_optimized():
    swin = BERT.replace("Add(s2, m)", "Add(s2, bias)")
    result = optimized(swin, opset=11, weights=WEIGHTS, sizes=[{"s": 5}], target="onnxruntime")
    assert "hoist_scale" in {step.rule for step in result.steps}


def test_openvino_keeps_only_the_core_of_attention():
    result = optimized(BERT, opset=11, weights=WEIGHTS, atol=1e-3, target="openvino", aggressive=True)
    assert "hoist_scale" in {step.rule for step in result.steps}
    assert ops(result).count("MatMul") == 6 and "Einsum" not in ops(result)
    softmax = next(node for node in result.model.graph.node if node.op_type == "Softmax")
    assert softmax.attribute[0].i == 3


@pytest.mark.parametrize(
    ("pattern", "body"),
    [
        ("layer_norm", norm("x", "y", "ones", "zeros")),
        ("rms_norm", f"{RMS}  n = Div(x, r)  y = Mul(n, ones)"),
        ("gelu", f"{GELU}  y = Mul(g, three)"),
        ("hard_swish", f"{SWISH}  y = Mul(g, three)"),
        ("rotary_embedding", ROTARY),
        ("flattened_gemm", f"{GEMM}  i = Reshape(r, rows)  j = Gemm(i, wk, bk)  y = Reshape(j, back)"),
        ("embedding", EMBEDDING),
    ],
)
def test_a_listed_pattern_keeps_its_operators(pattern, body, fusing):
    model = parse(graph(body), 13, WEIGHTS)
    written = Counter(node.op_type for node in model.graph.node)
    assert Counter(ops(optimized(model))) != written
    result = optimized(model, target=fusing(pattern))
    assert Counter(ops(result)) == written
    assert "fuses as it is written" in reasons(result)


@pytest.mark.parametrize(
    ("pattern", "body", "left"),
    [
        ("gelu", f"{GELU}  y = Identity(g)", "Gelu"),
        ("hard_swish", f"{SWISH}  y = Identity(g)", "HardSwish"),
        ("gelu", f"{GELU}  y = Relu(x)", "Relu"),
    ],
)
def test_a_pattern_may_become_its_operator_or_go_unused(pattern, body, left, fusing):
    assert ops(optimized(graph(body), opset=20, weights=WEIGHTS, target=fusing(pattern))) == [left]


def test_transposes_cancel_across_an_elementwise_pattern(fusing):
    body = f"g (float[2,5,8] i) => (float[2,5,8] y) {{ x = Transpose(i)  {SWISH}  y = Transpose(g) }}"
    result = optimized(body, opset=13, weights=WEIGHTS, target=fusing("hard_swish"))
    assert ops(result) == ["Add", "Clip", "Mul", "Div"]


@pytest.mark.parametrize(
    ("pattern", "layer"), [("dense", "MatMul(t, wq)"), ("layer_norm", "LayerNormalization(t, gain, bn)")]
)
def test_aggressive_does_not_turn_a_listed_layer(pattern, layer, fusing):
    text = f"""g (float[2,8,5] x) => (float[2,8,5] y) {{
        t = Transpose<perm=[0,2,1]>(x)  u = {layer}  y = Transpose<perm=[0,2,1]>(u) }}"""
    assert "Transpose" not in ops(optimized(text, weights=WEIGHTS, aggressive=True))
    assert not optimized(text, weights=WEIGHTS, aggressive=True, target=fusing(pattern)).steps


def test_a_reciprocal_in_an_rms_norm_still_becomes_a_division():
    body = graph(f"{RMS}  i = Reciprocal(r)  n = Mul(x, i)  y = Mul(n, gain)")
    assert ops(optimized(body, opset=13, weights=WEIGHTS, target="onnxruntime"))[-2:] == ["Div", "Mul"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('fuses = "atention"', "fuses.*attention"),
        ('extra_rules = "fuse_hard_sigmod"', "extra_rules.*sigmoid"),
    ],
)
def test_a_misspelt_name_is_reported(line, message, tmp_path):
    (tmp_path / "npu.toml").write_text(line)
    with pytest.raises(passlens.InputError, match=f"npu.toml.*{message}"):
        passlens.optimize(parse(graph("y = Relu(x)")), target=tmp_path / "npu.toml")
