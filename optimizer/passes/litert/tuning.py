"""Rewrites built-ins that XNNPACK leaves to slow kernels into ones that it runs well. Floats only."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import Array
from optimizer.passes.litert.emitting import Emitter, amended, details_of, fixed, replace
from optimizer.passes.litert.indexing import padded, sliced
from optimizer.passes.litert.products import biased
from optimizer.phrases import listed
from optimizer.targets.litert.builtins import CHANNELS_LAST, DOMAIN, builtin_of

_MOST_TAPS = 25  # of its depthwise kernels
_LANES = (8, 16)  # the output channels that one step of a convolution computes, on Arm and with AVX-512
_FEW_CHANNELS = 16  # below that, finding a tap of a window costs about as much as multiplying it
_MOST_JOINED = 5  # inputs of a CONCATENATION that it takes
_LEAST_ELEMENTS = 4096  # below that, more operators cost more than they save
_LEAST_PRODUCTS = 1 << 16  # likewise for the operators around a convolution
_UNPADDED = {"pads": (0, 0, 0, 0)}


def _is_float(node: Node) -> bool:
    """Not between quantizers, where it is about to become an int8 operator."""
    neighbours = (node.input(0).producer, *node.output.consumers)
    is_quantized = any(
        each and each.op.endswith(("QuantizeLinear", "DequantizeLinear")) for each in neighbours
    )
    return node.output.dtype == TensorProto.FLOAT and not is_quantized


def _filter_of(node: Node) -> Array | None:
    return node.input(1).numpy() if _is_float(node) and node.input(2).const else None


def _read_part(emit: Emitter, conv: Node, first: Sequence[int], extent: Sequence[int]) -> Value:
    """These rows and columns of the input of a convolution, counted with its padding, and zeros beyond."""
    x, pads = conv.input(0), details_of(emit.rewriter, conv)["pads"]
    before = [pads[0] - first[0], pads[1] - first[1]]
    if (pad := x.producer) and builtin_of(pad) == "PAD":
        (batch, *plane, depth) = np.reshape(pad.input(1).ints() or [], (4, 2)).tolist()
        if not any(batch + depth):
            x, before = pad.input(0), [own + more for own, (more, _) in zip(before, plane, strict=True)]
    after = [length - size - own for length, size, own in zip(extent, fixed(x)[1:3], before, strict=True)]
    return padded(emit, x, [0, *before, 0, 0, *after, 0])


def _extent(conv: Node, kernel: Sequence[int]) -> list[int]:
    return [
        (count - 1) * conv.attr(f"stride_{axis}") + (size - 1) * conv.attr(f"dilation_{axis}_factor") + 1
        for axis, count, size in zip("hw", fixed(conv.output)[1:3], kernel, strict=True)
    ]


@rule(f"{DOMAIN}::DEPTHWISE_CONV_2D")
def split_long_depthwise(node: Node, rewriter: Rewriter) -> Outcome:
    """XNNPACK runs a depthwise filter of over 25 taps channel by channel, so it is split into parts."""
    _, height, width, channels = fixed(node.input(1))
    if (
        height * width <= _MOST_TAPS
        or node.attr("depth_multiplier") > 1
        or (taps := _filter_of(node)) is None
    ):
        return None
    columns = math.ceil(width / math.ceil(width / _MOST_TAPS))
    rows, emit = _MOST_TAPS // columns, Emitter(rewriter, node)
    parts: list[Value] = []
    for top in range(0, height, rows):
        for left in range(0, width, columns):
            own = taps[:, top : top + rows, left : left + columns]
            first = (top * node.attr("dilation_h_factor"), left * node.attr("dilation_w_factor"))
            x = _read_part(emit, node, first, _extent(node, own.shape[1:3]))
            bias = rewriter.constant(np.zeros(channels, np.float32)) if parts else node.input(2)
            plain = {"padding": "VALID", "fused_activation_function": "NONE", "details": _UNPADDED}
            parts.append(amended(rewriter, node, x, rewriter.constant(own.copy()), bias, **plain))
    total = parts[0]
    for part in parts[1:-1]:
        total = emit.arithmetic("ADD", total, part)
    activation = node.attr("fused_activation_function")
    replace(rewriter, node, emit("ADD", total, parts[-1], fused_activation_function=activation))
    return f"The {height}×{width} filter of {node.label} is applied in {len(parts)} parts, which are added."


def _pixels_at_once(channels: int, width: int, stride: int, columns: int) -> int:
    """How many neighbours to compute as one pixel: much faster on wide vectors, and as fast on narrow."""

    def cost(count: int, lanes: int) -> float:
        vectors, steps = math.ceil(count * channels / lanes), math.ceil(columns / count)
        return vectors * steps * (width + (count - 1) * stride)

    narrow, wide = _LANES
    counts = range(1, max(1, wide // channels) + 1)
    best = min((n for n in counts if cost(n, narrow) <= 1.1 * cost(1, narrow)), key=lambda n: cost(n, wide))
    return best if cost(best, wide) < 0.75 * cost(1, wide) else 1


@rule(f"{DOMAIN}::CONV_2D")
def regroup_thin_conv(node: Node, rewriter: Rewriter) -> Outcome:
    """A convolution with few channels reads or writes several pixels as one, which fills the vectors."""
    (channels, height, width, depth), stride = fixed(node.input(1)), node.attr("stride_w")
    batch, rows, columns, _ = shape = fixed(node.output)
    is_small = math.prod(shape) * height * width * depth < _LEAST_PRODUCTS
    if is_small or depth != fixed(node.input(0))[3] or node.attr("dilation_w_factor") > 1:
        return None
    count = _pixels_at_once(channels, width, stride, columns)
    span, step = width + (count - 1) * stride, count * stride
    if count > 1 and 8 * (-span % step) <= span:
        span += -span % step
    group = math.gcd(span, step) if depth < _FEW_CHANNELS else 1
    if count == group == 1 or (taps := _filter_of(node)) is None:
        return None
    wide = np.zeros((count, channels, height, span, depth), np.float32)
    for place in range(count):
        wide[place, :, :, place * stride : place * stride + width] = taps
    emit, steps = Emitter(rewriter, node), math.ceil(columns / count)
    extent = _extent(node, (height, width))[0], (steps - 1) * step + span
    x = emit.reshaped(
        _read_part(emit, node, (0, 0), extent), (batch, extent[0], extent[1] // group, group * depth)
    )
    weight = rewriter.constant(wide.reshape(count * channels, height, span // group, group * depth))
    bias = rewriter.constant(np.tile(np.asarray(node.input(2).numpy()), count))
    y = amended(rewriter, node, x, weight, bias, padding="VALID", stride_w=step // group, details=_UNPADDED)
    y = emit.reshaped(y, (batch, rows, steps * count, channels))
    replace(rewriter, node, sliced(emit, y, {2: range(columns)}))
    changes = [f"reads {group}"] * (group > 1) + [f"writes {count}"] * (count > 1)
    return f"{node.label} {' and '.join(changes)} pixels of a row as the channels of one."


@rule(f"{DOMAIN}::MIRROR_PAD")
def mirror_by_slices(node: Node, rewriter: Rewriter) -> Outcome:
    """MIRROR_PAD finds each element on its own, so a large tensor is joined with slices of its border."""
    x, emit = node.input(0), Emitter(rewriter, node)
    if not _is_float(node) or math.prod(fixed(x)) < _LEAST_ELEMENTS:
        return None

    def border(axis: int, places: range) -> list[Value]:
        if len(places) > _MOST_JOINED:
            return [sliced(emit, x, {axis: places})]
        parts = [sliced(emit, x, {axis: range(place, place + 1)}) for place in places]
        return parts if 2 * len(parts) < _MOST_JOINED else [emit.joined(parts, axis)]

    skip = int(node.attr("mode") == "REFLECT")
    for axis, (before, after) in enumerate(np.reshape(node.input(1).ints() or [], (-1, 2)).tolist()):
        last = fixed(x)[axis] - 1 - skip
        sides = (
            border(axis, range(before - 1 + skip, skip - 1, -1)),
            border(axis, range(last, last - after, -1)),
        )
        x = emit.joined([*sides[0], x, *sides[1]], axis)
    replace(rewriter, node, x)
    return f"Slices of the border are joined to the input of {node.label}."


@rule(f"{DOMAIN}::BROADCAST_TO")
def broadcast_by_product(node: Node, rewriter: Rewriter) -> Outcome:
    """XNNPACK has no BROADCAST_TO, but broadcasts a product with ones."""
    x, shape = node.input(0), fixed(node.output)
    own = (1,) * (len(shape) - len(fixed(x))) + fixed(x)
    ones = [size if size != before else 1 for size, before in zip(shape, own, strict=True)]
    if not _is_float(node) or x.const or math.prod(ones) > _LEAST_PRODUCTS:
        return None
    emit, grown = Emitter(rewriter, node), [axis for axis, size in enumerate(ones) if size > 1]
    if len(grown) == 1 and math.prod(ones) <= _MOST_JOINED:
        replace(rewriter, node, emit.joined([emit.reshaped(x, own)] * math.prod(ones), grown[0]))
        return f"Copies are joined in place of {node.label}."
    replace(rewriter, node, emit.arithmetic("MUL", x, rewriter.constant(np.ones(ones, np.float32))))
    return f"A product with ones takes the place of {node.label}."


@rule(f"{DOMAIN}::PAD")
def pad_whole_rows(node: Node, rewriter: Rewriter) -> Outcome:
    """XNNPACK pads one run of the last axis at a time, so a short one is merged with the axis before it."""
    shape, widths = fixed(x := node.input(0)), node.input(1).ints() or []
    is_absorbed = any(builtin_of(each) in CHANNELS_LAST for each in node.output.consumers)
    if not _is_float(node) or is_absorbed or len(shape) < 2 or math.prod(shape) < _LEAST_ELEMENTS:
        return None
    if shape[-1] >= _FEW_CHANNELS or any(widths[-2:]):
        return None
    emit, paddings = Emitter(rewriter, node), np.reshape(widths[:-2], (-1, 2))
    paddings[-1] *= shape[-1]
    y = emit("PAD", emit.reshaped(x, (*shape[:-2], math.prod(shape[-2:]))), paddings.tolist())
    replace(rewriter, node, emit.reshaped(y, fixed(node.output)))
    return f"{node.label} pads rows of {math.prod(shape[-2:]):,} elements, and not runs of {shape[-1]}."


@rule(f"{DOMAIN}::MEAN", f"{DOMAIN}::SUM")
def reduce_rows_first(node: Node, rewriter: Rewriter) -> Outcome:
    """XNNPACK adds whole rows much faster than the short runs of a group norm, so it does that first."""
    shape, axes = fixed(x := node.input(0)), node.input(1).ints() or []
    kept = [axis for axis, size in enumerate(shape) if size > 1 and axis not in axes]
    inner = [axis for axis in axes if kept and axis > kept[-1]]
    if not _is_float(node) or inner in ([], axes) or math.prod(shape) < _LEAST_ELEMENTS:
        return None
    rows = amended(rewriter, node, x, axes[: -len(inner)], keep_dims=1)
    replace(
        rewriter,
        node,
        Emitter(rewriter, node).reshaped(
            amended(rewriter, node, rows, inner, keep_dims=1), fixed(node.output)
        ),
    )
    return f"{node.label} reduces the axes {axes[: -len(inner)]} first, and then {inner}."


def _per_column(node: Node) -> tuple[Value, Array] | None:
    """The operands of plain arithmetic with one finite constant for each element of the last axis."""
    for x, vector in (present(node.inputs), present(node.inputs[::-1])):
        is_vector = vector.const and vector.const.size == math.prod(fixed(vector)[-1:])
        if is_vector and x.shape == node.output.shape and node.attr("fused_activation_function") == "NONE":
            elements = np.broadcast_to(np.ravel(np.asarray(vector.numpy())), fixed(x)[-1:] or 1)
            return (x, elements) if np.isfinite(elements).all() else None
    return None


@rule(f"{DOMAIN}::ADD", f"{DOMAIN}::MUL")
def fold_into_dense(node: Node, rewriter: Rewriter) -> Outcome:
    """The gain and the bias of a norm become part of the dense layers that alone read it."""
    y, layers = node.output, node.output.consumers
    if y.is_output or not all(
        builtin_of(each) == "FULLY_CONNECTED" and each.input(0) is y for each in layers
    ):
        return None
    weights = [each for layer in layers for each in present(layer.inputs[1:])]
    if not all(each.const and each.dtype == TensorProto.FLOAT and len(each.uses) == 1 for each in weights):
        return None
    found = _per_column(node)
    scaling = found and (node if node.op_type == "MUL" else found[0].producer)
    scaled = scaling and builtin_of(scaling) == "MUL" and _per_column(scaling)
    # Only behind a division by the deviation are the elements sure to be too small to overflow or cancel.
    quotient = scaled[0].producer if scaled else None
    if (
        not found
        or not quotient
        or not any(v.producer and builtin_of(v.producer) == "RSQRT" for v in present(quotient.inputs))
    ):
        return None
    x, vector = found
    for layer in layers:
        weight, bias = layer.input(1), layer.optional(2)
        assert weight.const
        if node.op_type == "MUL":
            weight = rewriter.constant(weight.const.mapped(np.multiply, vector), name=weight.name)
        else:
            shift = np.asarray(weight.numpy()) @ vector
            bias = rewriter.constant(shift + np.asarray(bias.numpy()) if bias else shift)
        replace(rewriter, layer, amended(rewriter, layer, x, weight, bias, details=biased(bias)))
    return f"The constant of {node.label} moves into {listed(layer.label for layer in layers)}."


RULES = (
    split_long_depthwise,
    regroup_thin_conv,
    mirror_by_slices,
    broadcast_by_product,
    pad_whole_rows,
    reduce_rows_first,
)
