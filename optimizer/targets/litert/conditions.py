"""Where an operator has a built-in only in some of its forms."""

from __future__ import annotations

from onnx import TensorProto

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.operands import widths_of
from optimizer.ir.types import type_name
from optimizer.ir.view import GraphView
from optimizer.ir.windows import Window
from optimizer.targets.litert.resizes import sampling_of
from optimizer.targets.litert.windows import Axis, axes_of, padding_of
from optimizer.targets.registry import condition

_MISFITS = (Refusal, AssertionError, LookupError, TypeError, ValueError)


def _reason(error: Exception) -> str:
    return error.reason if isinstance(error, Refusal) else "its attributes do not fit its inputs"


@condition()
def not_two_inputs(node: Node, view: GraphView) -> str | None:
    return None if len(view.inputs(node)) == 2 else f"{node.op_type} is taken only with two inputs"


@condition("Gemm")
def bias_by_rows(node: Node, view: GraphView) -> str | None:
    bias, columns = view.input(node, 2), (node.output.shape or (None,))[-1]
    return None if bias is None or bias.shape == (columns,) else "its bias is not one number for each column"


@condition("LRN")
def even_window(node: Node, view: GraphView) -> str | None:
    return None if node.attr("size") % 2 else "its window has no middle"


@condition("Cast")
def no_tflite_cast(node: Node, view: GraphView) -> str | None:
    types = {view.operand(node, 0).dtype, node.output.dtype}
    if TensorProto.FLOAT16 in types and (others := types - {TensorProto.FLOAT16, TensorProto.FLOAT}):
        return f"TFLite casts float16 only to float32 and back, not {type_name(others.pop())}"
    return None


@condition("Pad")
def no_tflite_border(node: Node, view: GraphView) -> str | None:
    x, mode = view.operand(node, 0), node.attr("mode")
    widths, shape = widths_of(node, x.rank, view), x.static_shape
    if not widths or not shape:
        return None
    if any(
        -sum(min(width, 0) for width in widths[axis :: len(shape)]) >= size for axis, size in enumerate(shape)
    ):
        return "it crops a whole axis"
    if mode == "constant":
        return None
    # One repeated element is also one mirrored with the edge.
    most = {"reflect": [size - 1 for size in shape], "edge": [1] * len(shape)}.get(mode)
    if most is None or not all(0 <= width <= limit for width, limit in zip(widths, most * 2, strict=True)):
        return f"TFLite cannot pad by {widths} in the mode {mode}"
    return None


@condition("Resize")
def no_tflite_resize(node: Node, view: GraphView) -> str | None:
    try:
        sampling_of(node, view)
    except _MISFITS as error:
        return _reason(error)
    return None


@condition("Conv", "ConvTranspose", "AveragePool", "MaxPool")
def no_tflite_window(node: Node, view: GraphView) -> str | None:
    try:
        axes = axes_of(node, view)
    except _MISFITS as error:
        return _reason(error)
    if len(axes) == 3 and node.attr("group", 1) != 1:
        return "TFLite has no groups in three dimensions"
    if node.attr("auto_pad").startswith("SAME") and any(axis.dilation > 1 for axis in axes):
        return "it is dilated and pads by itself, where runtimes differ"
    if node.op.endswith("Pool") and any(max(axis.before, axis.after) >= axis.kernel for axis in axes):
        return "one of its windows holds only padding"
    return _average_objection(node, axes) if node.op == "AveragePool" and axes else None


def _average_objection(node: Node, axes: list[Axis]) -> str | None:
    """SAME leaves the padding out of an average, and a Pad in front makes it count."""
    if not node.attr("count_include_pad"):
        return None if padding_of(axes) else "it leaves out a padding other than SAME"
    window = Window(node)
    overhangs = any(axis.after > stated for axis, stated in zip(axes[::-1], window.after[::-1], strict=False))
    return "its last window overhangs the padding" if overhangs and not window.is_same else None
