import numpy as np
import onnx
import onnxruntime as ort
import pytest

import passlens
from tests.harness import optimized, parse


def stated(graph):
    return {
        info.name: [
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param
            for dim in info.type.tensor_type.shape.dim
        ]
        for info in graph.value_info
    }


def test_the_export_states_inferred_shapes_and_no_stale_one():
    result = optimized(
        """g (float[n,3,h] x) => (int64[3,?] y) <float[7] a> {
            a = Relu(x)  b = Concat<axis=2>(a, x)  c = NonZero(b)  y = Neg(c)
        }""",
        every_step=True,
    )
    assert stated(result.model.graph) == {"a": ["n", 3, "h"], "b": ["n", 3, "2*h"], "c": [3, ""]}


def test_no_name_claims_an_equality_that_is_not_proven():
    model = parse("g (float[p,q,h,r] x) => (float[?,?,?,?] y) { a = Concat<axis=2>(x, x)  y = Relu(a) }")
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_param, dims[1].dim_param, dims[3].dim_param = "None", "None", "2*h"
    assert stated(passlens.optimize(model).model.graph) == {"a": ["", "", "", "2*h"]}


def test_bodies_get_shapes_too():
    result = optimized("""g (bool c, float[n] x) => (float[n] y) {
        y = If<then_branch = a () => (float[n] t) { s = Sin(x)  t = Cos(s) },
               else_branch = b () => (float[n] e) { e = Neg(x) }>(c)
    }""")
    assert stated(result.model.graph.node[0].attribute[0].g) == {"s": ["n"]}


def test_shapes_stay_out_where_they_would_fail_the_checker():
    model = parse("""g (bool c, float[2,3] x) => (float[?,?] y) {
        s = Shape(x)  a = Abs(s)  r = Reshape(x, a)
        y = If<then_branch = p () => (float[?,?] t) { t = MatMul(r, r) },
               else_branch = q () => (float[?,?] e) { e = Neg(r) }>(c)
    }""")
    onnx.checker.check_model(passlens.optimize(model).model_at(0), full_check=True)


@pytest.mark.parametrize(("source", "result"), [("2,3", "-1,-1"), ("-1,3", "-1,3")])
def test_a_size_of_minus_one_is_dynamic(source, result):
    model = parse(f"""g (float[{source}] x) => (float[{result}] y) {{
        c = Concat<axis=0>(x, x)  s = Shape(c)  a = Abs(s)  y = Reshape(c, a)
    }}""")
    optimized(model, feeds={"x": np.ones((2, 3), np.float32)})


def test_states_how_many_sizes_a_resize_gets():
    optimized(
        """g (float[1,4,H,2] x, int64[1] start) => (float[?,?,?,?] y)
        <int64[1] one = {1}, int64[3] rest = {4,3,3}, int64[4] sizes> {
            shape = Shape(x)
            batch = Slice(shape, start, one)
            sizes = Concat<axis=0>(batch, rest)
            y = Resize(x, "", "", sizes)
        }""",
        feeds={"x": np.ones((1, 4, 5, 2), np.float32), "start": np.array([0])},
    )


def as_onnxruntime_runs(model, folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 4
    ort.InferenceSession(model.SerializeToString(), options)
    return {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}


RESIDUAL = """g (float[b,s,8] x) => (float[b,s,8] y) {stated} {{
    shape = Shape(x)  size = Abs(shape)  m = MatMul(x, w)  r = Reshape(m, size)  t = Tanh(r)
    sum = Add(x, t)  y = LayerNormalization(sum, scale, bias) }}"""


@pytest.mark.parametrize(("stated", "is_fused"), [("", False), ("<float[b,s,8] t>", True)])
@pytest.mark.parametrize("target", [None, "onnxruntime"])
def test_shapes_neither_bring_nor_cost_a_skip_layer_norm(stated, is_fused, target, tmp_path):
    model = parse(RESIDUAL.format(stated=stated), weights={"w": (8, 8), "scale": (8,), "bias": (8,)})
    for each in model, optimized(model, target=target).model:
        assert ("SkipLayerNormalization" in as_onnxruntime_runs(each, tmp_path)) == is_fused


def test_sizes_that_only_share_a_name_get_one_each():
    text = """g (float[n,4] x, float[n,4] z) => (float[?,4] y) {
        a = Sin(x)  b = Sin(z)  y = Concat<axis=0>(a, b) }"""
    assert stated(optimized(text).model.graph) == {"a": ["n", 4], "b": ["z.0", 4]}
