"""Conditions and patterns that were seen in Rockchip's compiler. Any target file can name them."""

from __future__ import annotations

import itertools
import math

from onnx import TensorProto

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import cuts_of, widths_of
from optimizer.ir.permutation import perm_of, without
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import POOLS, REARRANGING
from optimizer.ir.view import GraphView
from optimizer.ir.windows import Window
from optimizer.patterns.activations import spelled
from optimizer.patterns.attention import joint_split
from optimizer.patterns.matcher import Add, Div, Mul, Op, Var
from optimizer.patterns.neighbours import row_after
from optimizer.patterns.norms import DEVIATION, reduced_axes
from optimizer.targets.registry import condition, pattern

_CHANNEL_BLOCK = 16  # channels that the NPU stores side by side in int8. In float16 they are 8
_LONGEST_STRIDE = 7  # of a Conv that stays one layer
_LONG_WINDOW = 128
_FAILS = "the compiler fails on"
_RESHAPED_CONV = Op("Reshape Squeeze", Op("Conv"))
_GATE = Add(Op("Erf", Div(Var("x"), math.sqrt(2))), 1, ordered=True)
_PYTORCH_GELU = Mul(Mul(Var("x"), _GATE, ordered=True), 0.5) | Mul(Mul(_GATE, 0.5), Var("x"))


def _source_shape(node: Node, view: GraphView) -> tuple[int, ...]:
    source = view.input(node, 0)
    return (source and source.static_shape) or ()


@condition("Pad")
def padded_channels(node: Node, view: GraphView) -> str | None:
    shape = _source_shape(node, view)
    if len(shape) != 4 or not (widths := widths_of(node, 4, view)):
        return None
    axis = None if node.attr("mode") == "constant" else _channels_of_input(node, view)
    if axis is not None and (widths[axis] or widths[axis + 4]):
        return f"the compiler pads the model's input before its Transpose, in mode {node.attr('mode')}"
    if not (widths[1] or widths[5]):
        return None
    if node.attr("mode") != "constant":
        return f"it pads axis 1 in mode {node.attr('mode')}"
    is_alone = sum(map(abs, widths)) == widths[1] + widths[5]
    if widths[1]:
        return None if is_alone else "it pads the start of axis 1, and another axis too"
    if shape[1] % _CHANNEL_BLOCK:
        return f"it pads {shape[1]} channels, which is no multiple of {_CHANNEL_BLOCK}"
    if not is_alone and any(each.op in ("Split", "Slice", "Gather") for each in view.readers(node.output)):
        return "the compiler can fail on a Pad of axis 1 and another, whose result is then cut up"
    return None


def _channels_of_input(node: Node, view: GraphView) -> int | None:
    """Where the node reads a Transpose of a model's input: the place that the input's axis 1 has now."""
    value = view.input(node, 0)
    transpose = value and value.made_by("Transpose")
    source = transpose and view.input(transpose, 0)
    if not transpose or not source or source.producer or source.const:
        return None
    return (perm_of(transpose, view) or (0, 1)).index(1)


@condition(*POOLS)
def uncounted_padding(node: Node, view: GraphView) -> str | None:
    sizes, counts = _source_shape(node, view)[2:], (node.output.static_shape or ())[2:]
    if not counts:
        return None
    window = Window(node)
    for i, (size, count) in enumerate(zip(sizes, counts, strict=False)):
        reach = (count - 1) * window.strides[i] + window.kernel[i]
        if not node.attr("count_include_pad") and (window.before[i] or reach > size):
            return "it leaves its padding out of the average"
        if not window.is_same and reach > size + window.before[i] + window.after[i]:
            return "its last window hangs over the edge"
    return None


@condition()
def uneven_interpolation(node: Node, view: GraphView) -> str | None:
    if node.attr("mode") == "nearest":
        return None
    if node.attr("coordinate_transformation_mode") == "align_corners":
        return "it interpolates with align_corners"
    sizes = zip(_source_shape(node, view), node.output.static_shape or (), strict=False)
    uneven = next(((a, b) for a, b in sizes if a and b and max(a, b) % min(a, b)), None)
    return uneven and f"it interpolates from {uneven[0]} to {uneven[1]}, which is no whole factor"


@condition()
def narrow_dividend(node: Node, view: GraphView) -> str | None:
    dividend, shape = view.input(node, 0), _source_shape(node, view)
    reshape = dividend and dividend.made_by(*REARRANGING)
    if (stored := view.input(reshape, 0) if reshape else dividend) is not None and stored.const:
        return "it divides a constant"
    divisor = view.input(node, 1)
    if divisor is not None and not divisor.const and divisor.shape == shape and len(shape) > 3:
        return "it divides one number per channel" if 1 < shape[1] == math.prod(shape) else None
    return None


@condition()
def batch_of_reshaped_conv(node: Node, view: GraphView) -> str | None:
    source, shape = view.input(node, 0), _source_shape(node, view)
    if not (source and len(shape) == 3 and shape[0] > 1 and _RESHAPED_CONV.match(source, view)):
        return None
    # The compiler makes one Split of Slices side by side.
    if node.op == "Split" or sum(each.op == "Slice" for each in view.readers(source)) > 1:
        return f"{_FAILS} a batch from a Conv that is reshaped to rank 3 and then split"
    return None


@condition()
def five_moving_blocks(node: Node, view: GraphView) -> str | None:
    shape = _source_shape(node, view)
    if len(shape) < 5 or len(perm := node.attr("perm") or ()) != len(shape):
        return None
    order = without(perm, [axis for axis, size in enumerate(shape) if size == 1])
    blocks = 1 + sum(b != a + 1 for a, b in itertools.pairwise(order))
    return f"it moves {blocks} blocks of axes apart, and the NPU at most 4" if blocks > 4 else None


@condition()
def scaled_rotation(node: Node, view: GraphView) -> str | None:
    def has_constant(product: Node | None) -> bool:
        return product is not None and any(value.const for value in present(view.inputs(product)))

    queries = view.input(node, 0)
    scale = queries and queries.made_by("Mul", "Div")
    for value in present(view.inputs(scale)) if scale and has_constant(scale) else ():
        total = value.made_by("Add")
        if total and all(has_constant(term.made_by("Mul")) for term in present(view.inputs(total))):
            return "the compiler never ends on queries that are scaled after a constant rotary embedding"
    return None


@condition()
def long_strided_window(node: Node, view: GraphView) -> str | None:
    filters, stride = view.input(node, 1), (node.attr("strides") or [1])[-1]
    width = ((filters and filters.static_shape) or [0])[-1]
    if width >= _LONG_WINDOW and stride > _LONGEST_STRIDE:
        return f"the compiler takes minutes to cut up windows of {width} with a stride of {stride}"
    return None


def _half_quantized(node: Node, view: GraphView) -> list[bool]:
    """For each operand of a quantized node, whether a Div reads it in floats, with no Quantize of its own."""
    operands = present(view.inputs(node))
    if not all(value.made_by(*DEQUANTIZE) for value in operands):
        return []
    return [
        any(each.op == "Div" and not view.only_reader(each.output, *QUANTIZE) for each in view.readers(v))
        for v in operands
    ]


@condition()
def half_quantized_first(node: Node, view: GraphView) -> str | None:
    if _half_quantized(node, view) == [True, False]:
        return f"{_FAILS} a quantized first operand that is also read in floats"
    return None


@condition()
def half_quantized_operand(node: Node, view: GraphView) -> str | None:
    if sum(_half_quantized(node, view)) == 1:
        return f"{_FAILS} a quantized operand that is also read in floats"
    return None


@condition()
def cubic_interpolation(node: Node, view: GraphView) -> str | None:
    return f"{_FAILS} a cubic Resize" if node.attr("mode") == "cubic" else None


@condition()
def implicit_axis_or_epsilon(node: Node, view: GraphView) -> str | None:
    missing = next((name for name in ("axis", "epsilon") if name not in node.attrs), None)
    return missing and f"{_FAILS} a {node.op_type} that leaves `{missing}` to its default"


@condition("Einsum")
def irregular_equation(node: Node, view: GraphView) -> str | None:
    """The compiler makes a MatMul of any other Einsum."""
    left, arrow, _ = node.attr("equation").partition("->")
    terms, operands = left.replace(" ", "").split(","), present(view.inputs(node))
    if left.count(" ") > 1 and any((value.rank or 0) > 2 for value in operands):
        return "the compiler keeps an Einsum with spaces in its equation"
    if not arrow:
        return "the compiler keeps an Einsum that does not name its result"
    named = [(term, value) for term, value in zip(terms, operands, strict=False) if "." not in term]
    sizes = {pair for term, value in named for pair in zip(term, value.static_shape or (), strict=False)}
    if len(sizes) > len(dict(sizes)) or any(len(set(term)) < len(term) for term, _ in named):
        return "the compiler keeps an Einsum that broadcasts or takes a diagonal"
    return None


@condition("Gemm")
def biased_joint_projection(node: Node, view: GraphView) -> str | None:
    split = joint_split(node, view)
    if split is None or (split.output.shape or (1, 1))[1] == 1:
        return None
    for part in split.outputs:
        heads = view.only_reader(part, "Reshape")
        row = row_after(heads, view, ["Transpose"], ["MatMul"], ["Transpose"], ["Reshape"]) if heads else []
        if len(row) == 4 and view.operand(row[1], 0).made_by("Softmax"):
            return f"{_FAILS} a Gemm with a bias that makes the queries, keys and values of attention"
    return None


@pattern
def pytorch_gelu(node: Node, view: GraphView) -> bool:
    """a float32 Gelu spelled x · (erf(x / √2) + 1) · 0.5"""
    return node.output.dtype == TensorProto.FLOAT and spelled(node, view, _PYTORCH_GELU) is not None


@pattern
def keras_layer_norm(node: Node, view: GraphView) -> bool:
    """a layer normalization as Keras spells it"""
    root, gain = view.input(node, 0), view.only_reader(node.output, "Mul")
    if not root or not gain or not (found := DEVIATION.match(root, view)):
        return False
    if not view.operand(found.node("radicand"), 0).made_by("ReduceMean"):  # it expects variance + ε
        return False
    if reduced_axes(found.node("variance"), view) != [-1]:
        return False
    return [each.op for each in view.readers(gain.output)] == ["Mul", "Mul"]


@pattern
def interleaved_slices(node: Node, view: GraphView) -> bool:
    """Slices that deal out every second row and column to one Concat"""
    readers = view.readers(node.output)
    if readers and readers[0].op == "Slice":
        readers = view.readers(readers[0].output)
    if not readers or readers[0].op != "Concat":
        return False
    parts = [_offsets(value, view) for value in present(view.inputs(readers[0]))]
    source, first = parts[0]
    sizes = {size for axis, size in enumerate(source.shape or ()) if axis in first}
    if len(sizes) > 1 and len(cuts_of(node, view) or ()) < len(first):
        return False  # one Slice after another is fused only on a square image
    # The lowest axis must change fastest.
    orders = (each[::-1] for each in itertools.product((0, 1), repeat=len(first)))
    return bool(first) and parts == [(source, dict(zip(sorted(first), each, strict=True))) for each in orders]


def _offsets(value: Value, view: GraphView) -> tuple[Value, dict[int, int]]:
    """The tensor of which this is every second element, and the first one by axis."""
    starts: dict[int, int] = {}
    while (maker := value.made_by("Slice")) and (source := view.input(maker, 0)):
        strided = {axis: cut.start for axis, cut in (cuts_of(maker, view) or {}).items() if cut.step == 2}
        if not strided or strided.keys() & starts.keys():
            break
        starts, value = starts | strided, source
    return value, starts
