"""TFLite's built-in operators, each with its meaning in ONNX.

A lowered node is named as its built-in, and has that built-in's inputs. Its attributes are the fields of the
options, with enums by name. Transpose, Quantize and Dequantize stay standard operators.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from functools import lru_cache
from string import Template
from typing import Any, NamedTuple

import onnx

from optimizer.ir.graph import Node

DOMAIN = "passlens.tflite"
OLDEST_OPSET = 20  # in which the bodies can be written


class Builtin(NamedTuple):
    options: str  # the table in TFLite's schema, if it has one
    inputs: str
    body: str  # ONNX text that makes `y`. A `$name` is an option, or else a detail that the tensors imply
    outputs: str = "y"


def _like(op: str, inputs: str = "x", options: str = "") -> Builtin:
    return Builtin(options, inputs, f"y = {op}({inputs})")


def _fused(op: str) -> Builtin:
    return Builtin(f"{op}Options", "a, b", f"z = {op}(a, b) $activation")


def _reducer(op: str) -> Builtin:
    body = f"a = Cast<to=7>(axes) y = {op}<keepdims=$keep_dims>(x, a)"
    return Builtin("ReducerOptions", "x, axes", body)


def _clip(low: int, high: int, x: str = "x") -> str:
    return f"l = Constant<value_float={low}.0>() h = Constant<value_float={high}.0>() y = Clip({x}, l, h)"


def _on_image(options: str, inputs: str, core: str, end: str = "$activation") -> Builtin:
    """`core` makes `r` of `t`, both channels-first."""
    body = f"t = Transpose<perm=[0,3,1,2]>(x) {core} z = Transpose<perm=[0,2,3,1]>(r) {end}"
    return Builtin(options, inputs, body)


def _conv(options: str, perm: str) -> Builtin:
    window = f"{_STRIDES}, dilations=[$dilation_h_factor,$dilation_w_factor], group=$group, pads=$pads"
    return _on_image(
        options, "x, filter, bias", f"f = Transpose<perm={perm}>(filter) r = Conv<{window}>(t, f, bias)"
    )


def _pool(op: str) -> Builtin:
    core = f"r = {op}<kernel_shape=[$filter_height,$filter_width], {_STRIDES}, pads=$pads>(t)"
    return _on_image("Pool2DOptions", "x", core)


def _resize(options: str, mode: str) -> Builtin:
    how = f'{mode}, coordinate_transformation_mode="$coordinates"'
    sizes = "n = Shape<end=2>(t) s = Cast<to=7>(size) all = Concat<axis=0>(n, s)"
    return _on_image(options, "x, size", f"{sizes} r = Resize<{how}>(t, , , all)", _PLAIN)


def _pad(options: str, inputs: str, pad: str) -> Builtin:
    flat = "c = Cast<to=7>(paddings) t = Transpose<perm=[1,0]>(c) n = Constant<value_ints=[-1]>()"
    return Builtin(options, inputs, f"{flat} p = Reshape(t, n) y = {pad}")


def _extreme_at(op: str) -> Builtin:
    return Builtin(f"{op}Options", "x, axis", f"i = {op}<axis=$axis, keepdims=0>(x) y = Cast<to=6>(i)")


_STRIDES = "strides=[$stride_h,$stride_w]"
_ALIKE = "Abs Ceil Cos Elu Exp Floor Log Neg Relu Round Sign Sin Sqrt Tanh"
_PLAIN = "y = Identity(z)"
_ACTIVATIONS = {
    "NONE": _PLAIN,
    "RELU": "y = Relu(z)",
    "RELU6": _clip(0, 6, "z"),
    "RELU_N1_TO_1": _clip(-1, 1, "z"),
}
FUSED_ACTIVATIONS = tuple(_ACTIVATIONS)[1:]

# fmt: off
BUILTINS: dict[str, Builtin] = {
    **{op.upper(): _like(op) for op in _ALIKE.split()},
    **{op.upper(): _fused(op) for op in ("Add", "Sub", "Mul", "Div")},
    "LOGISTIC": _like("Sigmoid"),
    "HARD_SWISH": _like("HardSwish"),
    "RELU6": Builtin("", "x", _clip(0, 6)),
    "RELU_N1_TO_1": Builtin("", "x", _clip(-1, 1)),
    "LEAKY_RELU": Builtin("LeakyReluOptions", "x", "y = LeakyRelu<alpha=$alpha>(x)"),
    "PRELU": _like("PRelu", "x, slope"),
    "GELU": Builtin("GeluOptions", "x", 'y = Gelu<approximate="$formula">(x)'),
    "RSQRT": Builtin("", "x", "r = Sqrt(x) y = Reciprocal(r)"),
    "SQUARE": Builtin("", "x", "y = Mul(x, x)"),
    "POW": _like("Pow", "a, b"),
    "ATAN2": Builtin("", "a, b", "q = Div(a, b) y = Atan(q)"),  # b is always positive here
    "MAXIMUM": _like("Max", "a, b"),
    "MINIMUM": _like("Min", "a, b"),
    "FLOOR_MOD": Builtin("", "a, b", "y = Mod<fmod=$fmod>(a, b)"),  # of floats, neither is negative here
    "EQUAL": _like("Equal", "a, b"),
    "NOT_EQUAL": Builtin("", "a, b", "e = Equal(a, b) y = Not(e)"),
    "LESS": _like("Less", "a, b"),
    "LESS_EQUAL": _like("LessOrEqual", "a, b"),
    "GREATER": _like("Greater", "a, b"),
    "GREATER_EQUAL": _like("GreaterOrEqual", "a, b"),
    "LOGICAL_AND": _like("And", "a, b"),
    "LOGICAL_OR": _like("Or", "a, b"),
    "LOGICAL_NOT": _like("Not"),
    "SELECT_V2": _like("Where", "c, a, b"),
    "CAST": Builtin("", "x", "y = Cast<to=$to>(x)"),

    "MEAN": _reducer("ReduceMean"),
    "SUM": _reducer("ReduceSum"),
    "REDUCE_MAX": _reducer("ReduceMax"),
    "REDUCE_MIN": _reducer("ReduceMin"),
    "REDUCE_PROD": _reducer("ReduceProd"),
    "ARG_MAX": _extreme_at("ArgMax"),
    "ARG_MIN": _extreme_at("ArgMin"),
    "CUMSUM": Builtin(
        "CumsumOptions", "x, axis", "y = CumSum<exclusive=$exclusive, reverse=$reverse>(x, axis)"),
    "SOFTMAX": _like("Softmax", options="SoftmaxOptions"),
    "LOG_SOFTMAX": _like("LogSoftmax"),
    "TOPK_V2": Builtin(
        "", "x, k", "n = Constant<value=int64[1] {$k}>() y, j = TopK(x, n) i = Cast<to=6>(j)", "y, i"),

    "RESHAPE": Builtin("", "x, shape", "s = Cast<to=7>(shape) y = Reshape(x, s)"),
    "BROADCAST_TO": Builtin("", "x, shape", "s = Cast<to=7>(shape) y = Expand(x, s)"),
    "TILE": Builtin("", "x, counts", "s = Cast<to=7>(counts) y = Tile(x, s)"),
    "CONCATENATION": Builtin("ConcatenationOptions", "$parts", "y = Concat<axis=$axis>($parts)"),
    "SPLIT": Builtin(
        "SplitOptions", "axis, x",
        "$parts = Split<axis=$axis, num_outputs=$num_splits>(x)", "$parts"),
    "SLICE": Builtin("", "x, begin, size", "end = Add(begin, size) y = Slice(x, begin, end)"),
    "STRIDED_SLICE": Builtin(
        "StridedSliceOptions", "x, begin, end, strides", "y = Slice(x, begin, end, , strides)"),
    "PAD": _pad("", "x, paddings", "Pad(x, p)"),
    "PADV2": _pad("", "x, paddings, filling", "Pad(x, p, filling)"),
    "MIRROR_PAD": _pad("MirrorPadOptions", "x, paddings", 'Pad<mode="$border">(x, p)'),
    "GATHER": Builtin("GatherOptions", "x, indices", "y = Gather<axis=$axis>(x, indices)"),
    "GATHER_ND": Builtin("", "x, indices", "i = Cast<to=7>(indices) y = GatherND(x, i)"),
    "SCATTER_ND": Builtin("", "indices, x, shape", """
        i = Cast<to=7>(indices) s = Cast<to=7>(shape) f = ConstantOfShape(s) zeros = CastLike(f, x)
        y = ScatterND<reduction="add">(zeros, i, x)"""),
    "UNSORTED_SEGMENT_MAX": Builtin("", "x, segments, count", """
        n = Constant<value_ints=[$count]>() lowest = ConstantOfShape<value=int32[1] {-2147483648}>(n)
        y = ScatterElements<reduction="max">(lowest, segments, x)"""),

    "FULLY_CONNECTED": Builtin(
        "FullyConnectedOptions", "x, filter, bias",
        "t = Transpose<perm=[1,0]>(filter) p = MatMul(x, t) z = $biased $activation"),
    "BATCH_MATMUL": Builtin("BatchMatMulOptions", "a, b", "l = $left(a) r = $right(b) y = MatMul(l, r)"),
    "CONV_2D": _conv("Conv2DOptions", "[0,3,1,2]"),
    "DEPTHWISE_CONV_2D": _conv("DepthwiseConv2DOptions", "[3,0,1,2]"),
    "CONV_3D": Builtin("Conv3DOptions", "x, filter, bias", """
        t = Transpose<perm=[0,4,1,2,3]>(x) f = Transpose<perm=[4,3,0,1,2]>(filter)
        r = Conv<strides=[$stride_d,$stride_h,$stride_w], pads=$pads,
                 dilations=[$dilation_d_factor,$dilation_h_factor,$dilation_w_factor]>(t, f, bias)
        z = Transpose<perm=[0,2,3,4,1]>(r) $activation"""),
    "TRANSPOSE_CONV": _on_image(
        "TransposeConvOptions", "shape, filter, x, bias",
        f"f = Transpose<perm=[3,0,1,2]>(filter) r = ConvTranspose<{_STRIDES}, pads=$pads>(t, f, bias)"),
    "AVERAGE_POOL_2D": _pool("AveragePool"),
    "MAX_POOL_2D": _pool("MaxPool"),
    "RESIZE_BILINEAR": _resize("ResizeBilinearOptions", 'mode="linear"'),
    "RESIZE_NEAREST_NEIGHBOR": _resize(
        "ResizeNearestNeighborOptions", 'mode="nearest", nearest_mode="$rounding"'),
    "DEPTH_TO_SPACE": _on_image(
        "DepthToSpaceOptions", "x", "r = DepthToSpace<blocksize=$block_size>(t)", _PLAIN),
    "SPACE_TO_DEPTH": _on_image(
        "SpaceToDepthOptions", "x", "r = SpaceToDepth<blocksize=$block_size>(t)", _PLAIN),
    "LOCAL_RESPONSE_NORMALIZATION": _on_image(
        "LocalResponseNormalizationOptions", "x",
        "r = LRN<size=$size, alpha=$total, beta=$beta, bias=$bias>(t)", _PLAIN),
}
# fmt: on
CHANNELS_LAST = frozenset(
    name for name, row in BUILTINS.items() if row.body.lstrip().startswith("t = Transpose<perm=[0")
)


def builtin_of(node: Node) -> str | None:
    """The built-in that this run has lowered the node to. A function of the model's own is none."""
    return node.op_type if node.domain == DOMAIN and node.pass_name else None


def function_of(
    name: str, fields: Mapping[str, Any], details: Mapping[str, Any], opset: int
) -> onnx.FunctionProto:
    """The built-in with these options. Do not change the result.

    No body can make `strides` of two attributes, so each combination has a function of its own. They differ
    in their names, since onnxruntime 1.22 takes all overloads for one.
    """
    row = BUILTINS[name]
    words = {key: _text(value) for key, value in {**fields, **details}.items()}
    words["activation"] = _ACTIVATIONS[fields.get("fused_activation_function", "NONE")]
    attributes = f"<{', '.join(sorted(fields))}>" if fields else ""
    text = Template(f"{attributes} ({row.inputs}) => ({row.outputs}) {{ {row.body} }}").substitute(words)
    return _parsed(f"{name}_{zlib.crc32(text.encode()):08x}" if "$" in "".join(row) else name, text, opset)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.9e}"
    return str(list(value)) if isinstance(value, tuple) else str(value)


@lru_cache(maxsize=1024)
def _parsed(name: str, text: str, opset: int) -> onnx.FunctionProto:
    return onnx.parser.parse_function(f'<domain: "{DOMAIN}", opset_import: ["": {opset}]> {name} {text}')


def likeness(name: str) -> str:
    """The standard operator at the heart of a built-in, if it has one."""
    ops = re.findall(r"\b(?:[yzrpi]|parts) = ([A-Z]\w+)", BUILTINS[name].body) if name in BUILTINS else []
    return next((op for op in ops if op not in ("Transpose", "Cast")), "")
