"""What XNNPACK, LiteRT's default delegate, takes. LiteRT's own slower kernels run the rest, and cut the model
into pieces. Checked against the delegate of LiteRT 2.4."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import TensorProto

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.types import type_name
from optimizer.ir.view import GraphView
from optimizer.targets.keys import names
from optimizer.targets.litert.builtins import builtin_of
from optimizer.targets.litert.quantization import is_quantized, quantization_at

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_BYTES = (TensorProto.INT8, TensorProto.UINT8)
_FLOAT_ONLY = names("""
    ABS AVERAGE_POOL_2D CEIL COS DIV EXP FLOOR GELU HARD_SWISH LOG MAXIMUM MINIMUM NEG PRELU RELU RELU6
    RELU_N1_TO_1 ROUND RSQRT SIN SOFTMAX SQRT SQUARE SQUARED_DIFFERENCE""")
_QUANTIZED_TOO = names("""
    ADD BATCH_MATMUL CONCATENATION CONV_2D DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE ELU FULLY_CONNECTED
    LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN MUL PAD QUANTIZE REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR SLICE
    SPACE_TO_DEPTH SPLIT STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV""")
_DATA_SLOT = {"SPLIT": 1, "TRANSPOSE_CONV": 2}
_CONSTANT_SLOTS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (1, 2)),
    "TRANSPOSE_CONV": (1, 3),
    "PRELU": (1,),
}
_MOST_JOINED, _MOST_PARTS = 5, 4
# Standard operators for whose built-in it has no kernel. This matters only for the steps before the lowering.
_LACKING = names("""
    ArgMax ArgMin Atan Cast CumSum Equal Expand Gather GatherElements GatherND Greater GreaterOrEqual Less
    LessOrEqual LogSoftmax LRN Mod ReduceProd ScatterElements ScatterND Sign Tile TopK Where""")


def is_unpacked(node: Node, view: GraphView) -> bool:
    """Whether it dequantizes a weight, which happens once."""
    return builtin_of(node) == "DEQUANTIZE" and view.operand(node, 0).const is not None


def _is_static(value: Value, view: GraphView) -> bool:
    return view.is_constant(value) or (value.producer is not None and is_unpacked(value.producer, view))


def refusal(node: Node, view: GraphView) -> str | None:
    """Why XNNPACK will not take a built-in, or most likely not the one that a standard node becomes."""
    if name := "TRANSPOSE" if node.op == "Transpose" else builtin_of(node):
        return next(_objections(name, node, view), None)
    if node.op in _LACKING or (node.op == "Resize" and node.attr("mode") == "nearest"):
        return f"XNNPACK has no {node.op_type}"
    if (dtype := node.output.dtype) and dtype not in (*_FLOATS, *_BYTES):
        return f"XNNPACK has no {node.op_type} of {type_name(dtype)}"
    return None


def _objections(name: str, node: Node, view: GraphView) -> Iterator[str]:
    if name not in _FLOAT_ONLY and name not in _QUANTIZED_TOO:
        yield f"XNNPACK has no {name}"
    inputs = view.inputs(node)
    data = view.operand(node, _DATA_SLOT.get(name, 0))
    has_scale = data.dtype in _BYTES and (is_quantized(node) or _is_beside_quantized(node, view))
    if data.dtype not in _FLOATS and not (has_scale and name in _QUANTIZED_TOO):
        yield f"XNNPACK has no {name} of {type_name(data.dtype)}"
    for slot in _CONSTANT_SLOTS.get(name, ()):
        if (value := view.input(node, slot)) and not _is_static(value, view):
            yield f"XNNPACK takes {name} only with constant weights"
    if name.endswith("POOL_2D"):
        pairs = (("stride_h", "filter_height"), ("stride_w", "filter_width"))
        if any(node.attr(stride) > node.attr(window) for stride, window in pairs):
            yield "XNNPACK takes no stride that is larger than the window"
    if name == "CONCATENATION" and not 2 <= len(inputs) <= _MOST_JOINED:
        yield f"XNNPACK joins 2 to {_MOST_JOINED} tensors"
    if name == "SPLIT" and not 2 <= len(node.outputs) <= _MOST_PARTS:
        yield f"XNNPACK splits into 2 to {_MOST_PARTS} parts"
    if name == "STRIDED_SLICE" and set(view.operand(node, 3).ints() or ()) != {1}:
        yield "XNNPACK slices only with steps of 1"
    if name == "LEAKY_RELU" and not node.attr("alpha"):
        yield "XNNPACK takes no slope of 0"
    if name == "QUANTIZE" and has_scale and data.dtype != node.output.dtype:
        yield "XNNPACK does not convert between int8 and uint8"
    if name == "BATCH_MATMUL" and (right := quantization_at(node, "input1")) and not right.is_symmetric:
        yield "XNNPACK takes no zero point on the right of a product"
    if name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN") and not data.rank:
        yield "XNNPACK reduces no scalar"


def _is_beside_quantized(node: Node, view: GraphView) -> bool:
    """A Transpose has the scale of its neighbours."""
    if node.op != "Transpose":
        return False
    neighbours = (*view.readers(node.output), *(value.producer for value in present(view.inputs(node))))
    return any(each and (is_quantized(each) or "uantizeLinear" in each.op) for each in neighbours)


def in_file_order(nodes: list[Node], view: GraphView) -> list[Node]:
    """Sorted nodes, with one in front that XNNPACK refuses and that waits for no other, if there is one.

    LiteRT alternates between the two kinds of piece, and begins with that of the first operator.
    """
    ready = (node for node in nodes if not any(value.producer for value in present(view.inputs(node))))
    first = next((node for node in ready if not is_unpacked(node, view) and refusal(node, view)), None)
    return sorted(nodes, key=lambda node: node is not first)
