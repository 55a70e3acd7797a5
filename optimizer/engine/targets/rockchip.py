"""Conditions and forms that were seen in Rockchip's compiler. Any target file can name them."""

from __future__ import annotations

import itertools
import math

from onnx import TensorProto

from optimizer.engine.operands import cuts_of, integers, widths_of
from optimizer.engine.targets.named import condition, form, gelu_spelling
from optimizer.engine.targets.wiring import Wiring
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import perm_of, without
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import REARRANGING

_CHANNEL_BLOCK = 8  # float16 channels that the NPU stores side by side
_LONGEST_STRIDE = 7  # of a Conv that stays one layer
_LONG_WINDOW = 128
_FAILS = "the compiler fails on"


def _source_shape(node: Node, wiring: Wiring) -> tuple[int, ...]:
    source = wiring.input(node, 0)
    return (source and source.static_shape) or ()


@condition
def padded_channels(node: Node, wiring: Wiring) -> str | None:
    shape = _source_shape(node, wiring)
    if len(shape) != 4 or not (widths := widths_of(node, 4)):
        return None
    axis = None if node.attr("mode") == "constant" else _channels_of_input(node, wiring)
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
    if not is_alone and any(each.op in ("Split", "Slice", "Gather") for each in wiring.readers(node.output)):
        return f"{_FAILS} a Pad of axis 1 and another, whose result is then cut up"
    return None


def _channels_of_input(node: Node, wiring: Wiring) -> int | None:
    """Where the node reads a Transpose of a model's input: the place that the input's axis 1 has now."""
    value = wiring.input(node, 0)
    transpose = value and value.made_by("Transpose")
    source = transpose and wiring.input(transpose, 0)
    if not transpose or not source or source.producer or source.const:
        return None
    return (perm_of(transpose) or (0, 1)).index(1)


@condition
def uncounted_padding(node: Node, wiring: Wiring) -> str | None:
    sizes, counts = _source_shape(node, wiring)[2:], (node.output.static_shape or ())[2:]
    kernel = node.attr("kernel_shape")
    pads = node.attr("pads") or [0] * 2 * len(kernel)
    is_same = node.attr("auto_pad", "").startswith("SAME")
    for i, (size, count) in enumerate(zip(sizes, counts, strict=False)):
        reach = (count - 1) * (node.attr("strides") or [1] * len(kernel))[i] + kernel[i]
        if not node.attr("count_include_pad") and (pads[i] or reach > size):
            return "it leaves its padding out of the average"
        if not is_same and reach > size + pads[i] + pads[i + len(kernel)]:
            return "its last window hangs over the edge"
    return None


@condition
def uneven_interpolation(node: Node, wiring: Wiring) -> str | None:
    if node.attr("mode") == "nearest":
        return None
    if node.attr("coordinate_transformation_mode") == "align_corners":
        return "it interpolates with align_corners"
    sizes = zip(_source_shape(node, wiring), node.output.static_shape or (), strict=False)
    uneven = next(((a, b) for a, b in sizes if a and b and max(a, b) % min(a, b)), None)
    return uneven and f"it interpolates from {uneven[0]} to {uneven[1]}, which is no whole factor"


@condition
def narrow_dividend(node: Node, wiring: Wiring) -> str | None:
    dividend, shape = wiring.input(node, 0), _source_shape(node, wiring)
    view = dividend and dividend.made_by(*REARRANGING)
    if (stored := wiring.input(view, 0) if view else dividend) is not None and stored.const:
        return "it divides a constant"
    divisor = wiring.input(node, 1)
    if divisor is not None and not divisor.const and divisor.shape == shape and len(shape) > 3:
        return "it divides one number per channel" if 1 < shape[1] == math.prod(shape) else None
    return None


@condition
def batch_of_reshaped_conv(node: Node, wiring: Wiring) -> str | None:
    source, shape = wiring.input(node, 0), _source_shape(node, wiring)
    view = source and source.made_by("Reshape", "Squeeze")
    before = view and wiring.input(view, 0)
    if not (source and before and before.made_by("Conv") and len(shape) == 3 and shape[0] > 1):
        return None
    # The compiler makes one Split of Slices side by side.
    if node.op == "Split" or sum(each.op == "Slice" for each in wiring.readers(source)) > 1:
        return f"{_FAILS} a batch from a Conv that is reshaped to rank 3 and then split"
    return None


@condition
def five_moving_blocks(node: Node, wiring: Wiring) -> str | None:
    shape = _source_shape(node, wiring)
    if len(shape) < 5 or len(perm := node.attr("perm") or ()) != len(shape):
        return None
    order = without(perm, [axis for axis, size in enumerate(shape) if size == 1])
    blocks = 1 + sum(b != a + 1 for a, b in itertools.pairwise(order))
    return f"it moves {blocks} blocks of axes apart, and the NPU at most 4" if blocks > 4 else None


@condition
def scaled_rotation(node: Node, wiring: Wiring) -> str | None:
    def has_constant(product: Node | None) -> bool:
        return product is not None and any(value.const for value in present(wiring.inputs(product)))

    queries = wiring.input(node, 0)
    scale = queries and queries.made_by("Mul", "Div")
    for value in present(wiring.inputs(scale)) if scale and has_constant(scale) else ():
        total = value.made_by("Add")
        if total and all(has_constant(term.made_by("Mul")) for term in present(wiring.inputs(total))):
            return "the compiler never ends on queries that are scaled after a constant rotary embedding"
    return None


@condition
def long_strided_window(node: Node, wiring: Wiring) -> str | None:
    filters, stride = wiring.input(node, 1), (node.attr("strides") or [1])[-1]
    width = ((filters and filters.static_shape) or [0])[-1]
    if width >= _LONG_WINDOW and stride > _LONGEST_STRIDE:
        return f"the compiler takes minutes to cut up windows of {width} with a stride of {stride}"
    return None


@condition
def half_quantized_first(node: Node, wiring: Wiring) -> str | None:
    def is_half_quantized(value: Value) -> bool:
        """Whether a Div reads it in floats, with no Quantize of its own."""
        divisions = (each for each in wiring.readers(value) if each.op == "Div")
        return any(not wiring.only_reader(each.output, *QUANTIZE) for each in divisions)

    operands = present(wiring.inputs(node))
    is_quantized = all(value.made_by(*DEQUANTIZE) for value in operands)
    if is_quantized and list(map(is_half_quantized, operands)) == [True, False]:
        return f"{_FAILS} a quantized first operand that is also read in floats"
    return None


@form
def pytorch_gelu(node: Node, wiring: Wiring) -> bool:
    """a float32 Gelu spelled x · (erf(x / √2) + 1) · 0.5"""
    scale, half = gelu_spelling(node, wiring) or ("", "")
    if scale != "Div" or half == "input" or node.output.dtype != TensorProto.FLOAT:
        return False
    (add,) = wiring.readers(node.output)
    (product,) = wiring.readers(add.output)
    # The compiler looks for the operands in this order.
    return wiring.input(add, 0) is node.output and (half == "gate" or wiring.input(product, 1) is add.output)


@form
def keras_layer_norm(node: Node, wiring: Wiring) -> bool:
    """a layer normalization as Keras spells it"""
    source: Node | None = node
    for op in ("Sqrt", "Add", "ReduceMean"):
        value = source and wiring.input(source, 0)
        source = value.made_by(op) if value else None
    gain, rank = wiring.only_reader(node.output, "Mul"), node.output.rank or 0
    if source is None or gain is None or integers(source, "axes", 1) not in ([-1], [rank - 1]):
        return False
    return [each.op for each in wiring.readers(gain.output)] == ["Mul", "Mul"]


@form
def interleaved_slices(node: Node, wiring: Wiring) -> bool:
    """Slices that deal out every second row and column to one Concat"""
    readers = wiring.readers(node.output)
    if readers and readers[0].op == "Slice":
        readers = wiring.readers(readers[0].output)
    if not readers or readers[0].op != "Concat":
        return False
    parts = [_offsets(value, wiring) for value in present(wiring.inputs(readers[0]))]
    source, first = parts[0]
    sizes = {size for axis, size in enumerate(source.shape or ()) if axis in first}
    if len(sizes) > 1 and len(cuts_of(node) or ()) < len(first):
        return False  # one Slice after another is fused only on a square image
    # The lowest axis must change fastest.
    orders = (each[::-1] for each in itertools.product((0, 1), repeat=len(first)))
    return bool(first) and parts == [(source, dict(zip(sorted(first), each, strict=True))) for each in orders]


def _offsets(value: Value, wiring: Wiring) -> tuple[Value, dict[int, int]]:
    """The tensor of which this is every second element, and the first one by axis."""
    starts: dict[int, int] = {}
    while (maker := value.made_by("Slice")) and (source := wiring.input(maker, 0)):
        strided = {axis: cut.start for axis, cut in (cuts_of(maker) or {}).items() if cut.step == 2}
        if not strided or strided.keys() & starts.keys():
            break
        starts, value = starts | strided, source
    return value, starts
