"""The version of a built-in that a node needs. A runtime that is too old then refuses the file, where it
would otherwise ignore an option that it does not know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import TensorProto

from optimizer.ir.graph import Node, Value, present
from optimizer.targets.litert.quantization import quantization_at

_LEAST = {"BROADCAST_TO": 2}
_FOR_INT8 = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "BROADCAST_TO", "CAST", "REVERSE_V2", "TILE"), 3),
    "FULLY_CONNECTED": 4,
    **dict.fromkeys(
        """ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEPTH_TO_SPACE DEQUANTIZE GATHER
        LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V STRIDED_SLICE SUB
        TANH TRANSPOSE TRANSPOSE_CONV""".split(),  # noqa: SIM905
        2,
    ),
}
_BY_TYPE: dict[int, dict[str, int]] = {
    TensorProto.INT8: _FOR_INT8,
    TensorProto.INT16: {"DEQUANTIZE": 3, "QUANTIZE": 2},
    TensorProto.INT64: {"ADD": 4, "SUB": 4, "MUL": 5},
    TensorProto.FLOAT16: {"DEQUANTIZE": 3, "CAST": 5},
    TensorProto.DOUBLE: {"CAST": 5},
    TensorProto.BOOL: {"GATHER": 3, "GATHER_ND": 5, "PAD": 5, "PADV2": 5, "STRIDED_SLICE": 3, "TRANSPOSE": 3},
}
_FOR_RANK_5 = {"TRANSPOSE": 4, "SLICE": 5, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4, "SUB": 3, "DIV": 2}
_FOR_RANK_6 = {"TRANSPOSE": 6}
# For an option that is neither 0 nor NONE.
_BY_OPTION = {
    ("FULLY_CONNECTED", "keep_num_dims"): 5,
    ("GATHER", "batch_dims"): 5,
    ("RESIZE_BILINEAR", "half_pixel_centers"): 3,
    ("RESIZE_NEAREST_NEIGHBOR", "half_pixel_centers"): 3,
    ("RESIZE_NEAREST_NEIGHBOR", "align_corners"): 3,
    ("TRANSPOSE_CONV", "fused_activation_function"): 4,
}


def version_of(name: str, node: Node, inputs: Sequence[Value | None]) -> int:
    return max(_needs(name, node, inputs))


def _needs(name: str, node: Node, inputs: Sequence[Value | None]) -> Iterator[int]:
    yield _LEAST.get(name, 1)
    given = present(inputs)
    for value in (*given, *node.outputs):
        yield _BY_TYPE.get(value.dtype, {}).get(name, 1)
        yield {5: _FOR_RANK_5, 6: _FOR_RANK_6}.get(value.rank or 0, {}).get(name, 1)
    for option, setting in node.attrs.items():
        if (name, option) in _BY_OPTION and setting not in (0, "NONE"):
            yield _BY_OPTION[name, option]
    if name == "CONV_2D" and (given[0].shape or ())[3:] != (given[1].shape or ())[3:]:  # it has groups
        yield 6
    if name == "DEPTHWISE_CONV_2D" and max(node.attr(f"dilation_{axis}_factor", 1) for axis in "hw") > 1:
        yield 2
    if name == "FULLY_CONNECTED" and len(inputs) == 2:
        yield 6
    if name == "TRANSPOSE_CONV" and len(given) == 4:
        yield 3
    if name == "DEQUANTIZE" and (found := quantization_at(node, "input0")) and not found.is_per_tensor:
        yield 5
