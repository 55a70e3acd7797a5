"""Builds the teaching models: `python sample_models/build.py`. Their weights are random, from a seed."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

Weights = dict[str, tuple[int, ...]]

# Each is a graph in ONNX text, and the sizes of its weights.
MODELS: dict[str, tuple[str, Weights]] = {
    "tour": (
        """(float[batch,32,32,3] image) => (float[batch,10] scores)
        <int64[8] pads = {0,1,1,0,0,1,1,0}, float[8] variance = {1.1,2,1,3,1,2,1,4}, int64[2] pixels = {1,2},
         int64 zero = {0}, int64[1] front = {0}, int64[1] width = {8}> {
            [pad] a = Pad(image, pads)
            [to_nchw_1] b = Transpose<perm=[0,3,1,2]>(a)
            [to_oihw_1] w = Transpose<perm=[3,2,0,1]>(filter_1)
            [conv_1] c = Conv(b, w)
            [to_nhwc_1] d = Transpose<perm=[0,2,3,1]>(c)
            [to_nchw_2] e = Transpose<perm=[0,3,1,2]>(d)
            [norm] f = BatchNormalization(e, scale, shift, mean, variance)
            [to_nhwc_2] g = Transpose<perm=[0,2,3,1]>(f)
            [relu] h = Relu(g)
            [to_nchw_3] i = Transpose<perm=[0,3,1,2]>(h)
            [to_oihw_2] v = Transpose<perm=[3,2,0,1]>(filter_2)
            [conv_2] j = Conv<pads=[1,1,1,1]>(i, v)
            [to_nhwc_3] k = Transpose<perm=[0,2,3,1]>(j)
            [conv_bias] k1 = Add(k, bias_2)
            [skip] l = Add(k1, h)
            [gate] l1 = HardSigmoid<alpha=0.16666667>(l)
            [swish] l2 = Mul(l, l1)
            [pool] m = ReduceMean(l2, pixels)
            [sizes] s = Shape(m)
            [get_batch] n = Gather(s, zero)
            [batch_list] n1 = Unsqueeze(n, front)
            [target] target = Concat<axis=0>(n1, width)
            [flatten] o = Reshape(m, target)
            [dense] q = MatMul(o, weight)
            [dense_bias] r = Add(q, offset)
            [softmax] scores = Softmax(r)
        }""",
        {"filter_1": (3, 3, 3, 8), "filter_2": (3, 3, 8, 8), "weight": (8, 10), "offset": (10,)}
        | dict.fromkeys(["scale", "shift", "mean", "bias_2"], (8,)),
    ),
    "residual_block": (
        """(float[1,56,56,16] image) => (float[1,56,56,16] features) {
            [to_nchw_1] a = Transpose<perm=[0,3,1,2]>(image)
            [conv_1] b = Conv<pads=[1,1,1,1]>(a, filter_1)
            [to_nhwc_1] c = Transpose<perm=[0,2,3,1]>(b)
            [bias] d = Add(c, bias_1)
            [relu_1] e = Relu(d)
            [to_nchw_2] f = Transpose<perm=[0,3,1,2]>(e)
            [conv_2] g = Conv<pads=[1,1,1,1]>(f, filter_2)
            [to_nhwc_2] h = Transpose<perm=[0,2,3,1]>(g)
            [skip] i = Add(h, e)
            [relu_2] j = Relu(i)
            [to_nchw_3] k = Transpose<perm=[0,3,1,2]>(j)
            [conv_3] l = Conv(k, filter_3)
            [to_nhwc_3] m = Transpose<perm=[0,2,3,1]>(l)
            [gate] features = Sigmoid(m)
        }""",
        {"filter_1": (16, 16, 3, 3), "bias_1": (16,), "filter_2": (16, 16, 3, 3), "filter_3": (16, 16, 1, 1)},
    ),
    "cancelling_pair": (
        """(float[2,3,4] x) => (float[4,2,3] y) {
            [there] a = Transpose<perm=[2,0,1]>(x)
            [back] b = Transpose<perm=[1,2,0]>(a)
            [relu] c = Relu(b)
            [swap_1] d = Transpose<perm=[0,2,1]>(c)
            [swap_2] y = Transpose<perm=[1,0,2]>(d)
        }""",
        {},
    ),
    "fork_and_concat": (
        """(float[1,8,32,32] x) => (float[1,16,34,34] y) <int64[8] pads = {0,1,1,0,0,1,1,0}> {
            [to_nhwc] a = Transpose<perm=[0,2,3,1]>(x)
            [scale] b = Mul(a, gain)
            [tanh] c = Tanh(a)
            [join] d = Concat<axis=3>(b, c)
            [pad] e = Pad(d, pads)
            [to_nchw] y = Transpose<perm=[0,3,1,2]>(e)
        }""",
        {"gain": (8,)},
    ),
    "flatten_into_weights": (
        """(float[1,3,16,16] image) => (float[1,10] scores) {
            [conv] a = Conv<strides=[2,2], pads=[1,1,1,1]>(image, filter)
            [to_nhwc] b = Transpose<perm=[0,2,3,1]>(a)
            [relu] c = Relu(b)
            [flatten] d = Flatten(c)
            [dense] e = MatMul(d, weight)
            [bias] scores = Add(e, offset)
        }""",
        {"filter": (4, 3, 3, 3), "weight": (256, 10), "offset": (10,)},
    ),
    "shape_arithmetic": (
        """(float[batch,tokens,96] x) => (float[batch,?,24] y)
        <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 heads = {4}, int64[1] front = {0}> {
            [sizes] s = Shape(x)
            [get_batch] b = Gather(s, zero)
            [get_tokens] t = Gather(s, one)
            [get_width] w = Gather(s, two)
            [rows] r = Mul(t, heads)
            [head_width] h = Div(w, heads)
            [batch_list] b1 = Unsqueeze(b, front)
            [rows_list] r1 = Unsqueeze(r, front)
            [width_list] h1 = Unsqueeze(h, front)
            [target] target = Concat<axis=0>(b1, r1, h1)
            [split_heads] z = Reshape(x, target)
            [softmax] y = Softmax(z)
        }""",
        {},
    ),
    "everyday_fusions": (
        """(float[1,3,32,32] image) => (float[1,8,32,32] features)
        <int64[8] pads = {0,0,1,1,0,0,1,1}, float[8] variance = {1,2,1,3,1,2,1,4},
         float three = {3}, float zero = {0}, float six = {6}> {
            [pad] a = Pad(image, pads)
            [conv] b = Conv(a, filter)
            [norm] c = BatchNormalization(b, scale, shift, mean, variance)
            [copy] d = Identity(c)
            [plus_3] e = Add(d, three)
            [relu6] f = Clip(e, zero, six)
            [gate] g = Mul(d, f)
            [sixth] features = Div(g, six)
        }""",
        {"filter": (8, 3, 3, 3), "scale": (8,), "shift": (8,), "mean": (8,)},
    ),
    "inside_branches": (
        """(bool training, float[1,8,16,16] x) => (float[1,8,16,16] y) {
            [choose] y = If(training) <
                then_branch = then () => (float[1,8,16,16] p) {
                    [to_nhwc] a = Transpose<perm=[0,2,3,1]>(x)
                    [softmax] b = Softmax<axis=3>(a)
                    [to_nchw] p = Transpose<perm=[0,3,1,2]>(b)
                },
                else_branch = else () => (float[1,8,16,16] q) {
                    [copy] c = Identity(x)
                    [relu] q = Relu(c)
                }>
        }""",
        {},
    ),
    "attention": (
        """(float[1,49,32] x) => (float[1,49,32] y)
        <int64[4] split = {1,49,4,8}, int64[3] joined = {1,49,32}> {
            [query] q = MatMul(x, w_query)
            [key] k = MatMul(x, w_key)
            [value] v = MatMul(x, w_value)
            [split_query] q1 = Reshape(q, split)
            [split_key] k1 = Reshape(k, split)
            [split_value] v1 = Reshape(v, split)
            [query_heads] q2 = Transpose<perm=[0,2,1,3]>(q1)
            [key_heads] k2 = Transpose<perm=[0,2,1,3]>(k1)
            [value_heads] v2 = Transpose<perm=[0,2,1,3]>(v1)
            [key_columns] k3 = Transpose<perm=[0,1,3,2]>(k2)
            [scores] s = MatMul(q2, k3)
            [softmax] p = Softmax(s)
            [mix] m = MatMul(p, v2)
            [tokens_first] m1 = Transpose<perm=[0,2,1,3]>(m)
            [join_heads] m2 = Reshape(m1, joined)
            [project] y = MatMul(m2, w_out)
        }""",
        dict.fromkeys(["w_query", "w_key", "w_value", "w_out"], (32, 32)),
    ),
}


def build(name: str) -> onnx.ModelProto:
    text, weights = MODELS[name]
    header = '<ir_version: 10, opset_import: ["": 18], producer_name: "passlens">'
    model = onnx.parser.parse_model(f"{header} {name} {text}")
    rng = np.random.default_rng(0)
    for weight, shape in weights.items():
        array = (0.2 * rng.standard_normal(shape)).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, weight))
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    for name in MODELS:
        onnx.save(build(name), Path(__file__).with_name(f"{name}.onnx"))
