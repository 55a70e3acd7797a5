"""The parallel axes of each operator: those along which it computes each slice from that slice alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from optimizer.ir.dims import Dim, Shape, exact_quotient
from optimizer.ir.einsum import terms_of
from optimizer.ir.graph import Node
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import CONVOLUTIONS, ELEMENTWISE, FILTER_SLOT, POOLS, RECURRENT, REDUCTIONS
from optimizer.shapes.arguments import Unknown, argument, axes_of, axis_in, elements, shape_of
from optimizer.shapes.operators.elementwise import reduced_axes
from optimizer.shapes.operators.indexing import cuts
from optimizer.shapes.operators.windows import scales_of

_END = 2**31 - 1  # fits int32 too


class Parallel(NamedTuple):
    """One parallel axis. An operand that is not listed must be the same for all samples."""

    inputs: Mapping[int, int]  # by slot; below 0 where the operand lacks leading axes, and is broadcast
    outputs: Mapping[int, int]
    arguments: Mapping[str, Any] = {}  # attributes or inputs that change with the batch on this axis
    broadcast: Collection[int] = ()  # the operands that may have the size 1 there
    is_added: bool = False  # an axis that the old tensors lack, before the one given
    seams: Sequence[Dim] | None = None  # the node cuts, joins or repeats this very axis, at these offsets


class Context(NamedTuple):
    opset: int
    old: int
    new: Dim

    def scaled(self, size: Dim) -> Dim:
        if (part := exact_quotient(size, self.old)) is None:
            raise Unknown
        return part * self.new


Finder = Callable[[Node, Context], Iterable[Parallel]]
_FINDERS: dict[str, Finder] = {}
COMBINING: set[str] = set()  # along any other axis, these compute statistics


def _finds(*ops: str, combines: bool = False) -> Callable[[Finder], Finder]:
    def enter(finder: Finder) -> Finder:
        names = " ".join(ops).split()
        _FINDERS.update(dict.fromkeys(names, finder))
        COMBINING.update(names if combines else ())
        return finder

    return enter


def _contrib(ops: str) -> str:
    return " ".join(f"com.microsoft::{op}" for op in ops.split())


def is_known(node: Node) -> bool:
    return node.op in _FINDERS


def parallel_axes(node: Node, context: Context) -> list[Parallel]:
    """Those that can be shown, and that hold for every output in use."""
    found: list[Parallel] = []
    try:
        for each in _FINDERS[node.op](node, context) if is_known(node) else ():
            if all(slot in each.outputs or not value.is_used for slot, value in enumerate(node.outputs)):
                found.append(each._replace(inputs={s: a for s, a in each.inputs.items() if node.optional(s)}))
    except (Unknown, LookupError, ValueError):
        pass
    return found


def _rank(node: Node, slot: int = 0) -> int:
    return len(shape_of(node, slot))


def _result(node: Node) -> Shape:
    if node.output.shape is None:
        raise Unknown
    return node.output.shape


def _all_outputs(node: Node, axis: int) -> dict[int, int]:
    return dict.fromkeys(range(len(node.outputs)), axis)


def _broadcast(node: Node, slots: Iterable[int], but_last: int = 0) -> Iterator[Parallel]:
    rank = len(_result(node))
    lacking = {slot: rank - _rank(node, slot) for slot in slots if node.optional(slot)}
    for axis in range(rank - but_last):
        yield Parallel({s: axis - n for s, n in lacking.items()}, _all_outputs(node, axis), {}, lacking)
    if rank >= but_last:
        yield Parallel({s: -n for s, n in lacking.items()}, _all_outputs(node, 0), {}, lacking, is_added=True)


@_finds(*ELEMENTWISE - {"CastLike", "Clip"})
def _elementwise(node: Node, _: Context) -> Iterator[Parallel]:
    return _broadcast(node, range(len(node.inputs)))


@_finds("Bernoulli CastLike Clip Dropout RandomNormalLike RandomUniformLike")
@_finds(_contrib("BiasGelu FastGelu Gelu QuickGelu QLinearLeakyRelu QLinearSigmoid"))
def _unary(node: Node, _: Context) -> Iterator[Parallel]:
    has_bias = node.op_type in ("BiasGelu", "FastGelu") and node.optional(1) is not None
    return _broadcast(node, [0], but_last=has_bias)


@_finds(_contrib("QLinearAdd QLinearMul"))
def _quantized_arithmetic(node: Node, _: Context) -> Iterator[Parallel]:
    return _broadcast(node, [0, 3])


@_finds("Trilu")
def _triangle(node: Node, _: Context) -> Iterator[Parallel]:
    return _broadcast(node, [0], but_last=2)


@_finds(*QUANTIZE, *DEQUANTIZE)
def _quantizer(node: Node, _: Context) -> Iterator[Parallel]:
    if node.attr("block_size"):
        return
    if shape_of(node, 1) in ((), (1,)):
        yield from _broadcast(node, [0])
        return
    channels = axis_in(node.attr("axis"), _rank(node))
    yield from _others(node, [channels], {"axis": channels + 1})
    yield Parallel({0: channels, 1: 0, 2: 0}, {0: channels})


@_finds(*CONVOLUTIONS - {"DeformConv"}, *POOLS, "Col2Im DepthToSpace SpaceToDepth LRN STFT DFT")
@_finds("GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization")
@_finds(_contrib("QLinearAveragePool QLinearGlobalAveragePool"))
def _leading(node: Node, _: Context) -> Iterator[Parallel]:
    # The indices of a MaxPool count across the batch, so only the first output is listed.
    if node.op != "DFT" or axis_in((argument(node, "axis", 2) or [node.attr("axis", -2)])[0], _rank(node)):
        yield Parallel({0: 0}, {0: 0})


@_finds("BatchNormalization", combines=True)
def _batch_normalization(node: Node, _: Context) -> Iterator[Parallel]:
    if not node.attr("training_mode") and len(node.outputs) == 1:
        yield Parallel({0: 0}, {0: 0})


@_finds("DynamicQuantizeLinear", _contrib("DynamicQuantizeMatMul DynamicQuantizeLSTM"), combines=True)
def _over_everything(node: Node, _: Context) -> list[Parallel]:
    return []


@_finds("GridSample DeformConv Attention RotaryEmbedding")
def _leading_of_several(node: Node, _: Context) -> Iterator[Parallel]:
    slots = {"GridSample": (0, 1), "DeformConv": (0, 2, 4), "Attention": (0, 1, 2, 4, 5, 6)}
    inputs = dict.fromkeys(slots.get(node.op, (0, 3) if node.optional(3) else (0, 1, 2)), 0)
    mask = {3: _rank(node, 3) - 4} if node.op == "Attention" and node.optional(3) else {}
    yield Parallel(inputs | mask, _all_outputs(node, 0), {}, mask)


@_finds(_contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization"))
def _skip_normalization(node: Node, _: Context) -> Iterator[Parallel]:
    if _rank(node) == _rank(node, 1):
        yield Parallel({0: 0, 1: 0}, {0: 0, 3: 0})


@_finds(_contrib("MatMulNBits MatMulBnb4"))
def _packed_product(node: Node, _: Context) -> Iterator[Parallel]:
    return _broadcast(node, [0], but_last=1)


@_finds(*RECURRENT)
def _recurrent(node: Node, _: Context) -> Iterator[Parallel]:
    axis = 0 if node.attr("layout") else 1
    yield Parallel({0: axis, 4: 0, 5: axis, 6: axis}, {0: 2 * axis, 1: axis, 2: axis})


@_finds("ReverseSequence")
def _reversal(node: Node, _: Context) -> Iterator[Parallel]:
    yield Parallel({0: node.attr("batch_axis"), 1: 0}, {0: node.attr("batch_axis")})


# Products


@_finds("MatMul MatMulInteger QLinearMatMul")
def _matrix_product(node: Node, _: Context) -> Iterator[Parallel]:
    right = FILTER_SLOT[node.op]
    a, b, rank = _rank(node), _rank(node, right), len(_result(node))
    if min(a, b) > 1:
        yield from _broadcast(node, [0, right], but_last=2)
    # Quantized operands may have a scale for each row or column.
    others = [value.shape for slot, value in enumerate(node.inputs) if value and slot not in (0, right)]
    rows = others[:1] if node.op == "MatMulInteger" else others[:2]
    if a > 1 and all(shape in ((), (1,)) for shape in rows):
        yield Parallel({0: a - 2}, {0: rank - 1 - (b > 1)})
    if b == 1:
        yield from (Parallel({0: axis}, {0: axis}) for axis in range(a - 2))
    if b <= 2 and min(a, b) == 1:
        yield Parallel({0: 0}, {0: 0}, is_added=True)
    if b > 1 and not others:
        yield from (Parallel({1: axis}, {0: axis}) for axis in range(b - 2) if a == 1)
        yield Parallel({1: b - 1}, {0: rank - 1})


@_finds("Gemm")
def _gemm(node: Node, _: Context) -> Iterator[Parallel]:
    lacking = 2 - _rank(node, 2) if node.optional(2) else 0
    yield Parallel({0: node.attr("transA"), 2: -lacking}, {0: 0}, {}, [2])
    yield Parallel({1: 1 - node.attr("transB"), 2: 1 - lacking}, {0: 1}, {}, [2])


@_finds(_contrib("QGemm"))
def _quantized_gemm(node: Node, _: Context) -> Iterator[Parallel]:
    lacking = 2 - _rank(node, 6) if node.optional(6) else 0
    yield Parallel({0: node.attr("transA", 0), 6: -lacking}, {0: 0}, {}, [6])


@_finds("Einsum")
def _einsum(node: Node, _: Context) -> Iterator[Parallel]:
    terms, result = terms_of(node, [_rank(node, slot) for slot in range(len(node.inputs))])
    for axis, label in enumerate(result):
        if all(term.count(label) < 2 for term in terms):
            inputs = {slot: term.index(label) for slot, term in enumerate(terms) if label in term}
            yield Parallel(inputs, {0: axis}, {}, () if label.isascii() else inputs)


# Operators that work along some axes


def _others(
    node: Node, axes: Collection[int], shifted: Mapping[str, Any], slots: Collection[int] = (0,)
) -> Iterator[Parallel]:
    """All but these axes, and an added first one, with which the arguments are `shifted`."""
    keeps = len(_result(node)) == _rank(node, min(slots))
    for axis in range(_rank(node, min(slots))):
        if axis not in axes:
            place = axis if keeps else axis - sum(each < axis for each in axes)
            yield Parallel(dict.fromkeys(slots, axis), _all_outputs(node, place))
    yield Parallel(dict.fromkeys(slots, 0), _all_outputs(node, 0), shifted, is_added=True)


def _axis(node: Node, slot: int = 0) -> int:
    return axis_in(node.attr("axis"), _rank(node, slot))


@_finds("ArgMax ArgMin LpNormalization TopK Softmax LogSoftmax Hardmax", combines=True)
@_finds("LayerNormalization RMSNormalization", combines=True)
def _along_axis(node: Node, context: Context) -> Iterator[Parallel]:
    axis = _axis(node)
    is_flattening = node.op in ("LayerNormalization", "RMSNormalization") or (
        node.op.endswith("max") and context.opset < 13
    )
    axes = range(axis, _rank(node)) if is_flattening else [axis]
    for each in _others(node, axes, {"axis": axis + 1}):
        # The scale of a norm may have leading axes too.
        affine = {s: each.inputs[0] - _rank(node) + _rank(node, s) for s in (1, 2) if node.optional(s)}
        yield each._replace(inputs={**each.inputs, **affine}, broadcast=affine) if is_flattening else each


@_finds("CumSum", combines=True)
def _cumulative(node: Node, _: Context) -> Iterator[Parallel]:
    if not isinstance(axis := elements(node.input(1))[0], int):
        raise Unknown
    return _others(node, [axis := axis_in(axis, _rank(node))], {"axis": axis + 1})


@_finds(*REDUCTIONS, "MeanVarianceNormalization", combines=True)
def _reduction(node: Node, _: Context) -> Iterator[Parallel]:
    axes = reduced_axes(node) if node.op in REDUCTIONS else [a % _rank(node) for a in node.attr("axes")]
    found = _others(node, axes, {"axes": [axis + 1 for axis in axes]})
    return (each for each in found if axes or not each.is_added)


@_finds("Transpose")
def _transpose(node: Node, _: Context) -> Iterator[Parallel]:
    perm = node.attr("perm") or range(_rank(node))[::-1]
    yield from (Parallel({0: source}, {0: axis}) for axis, source in enumerate(perm))
    yield Parallel({0: 0}, {0: 0}, {"perm": [0, *(axis + 1 for axis in perm)]}, is_added=True)


@_finds("Concat")
def _concat(node: Node, _: Context) -> Iterator[Parallel]:
    axis, slots = _axis(node), range(len(node.inputs))
    yield from _others(node, [axis], {"axis": axis + 1}, slots)
    yield Parallel(dict.fromkeys(slots, axis), {0: axis}, seams=[shape_of(node, s)[axis] for s in slots])


@_finds(_contrib("QLinearConcat"))
def _quantized_concat(node: Node, _: Context) -> Iterator[Parallel]:
    axis = _axis(node, 2)
    return _others(node, [axis], {"axis": axis + 1}, range(2, len(node.inputs), 3))


@_finds("Split")
def _split(node: Node, context: Context) -> Iterator[Parallel]:
    axis = _axis(node)
    yield from _others(node, [axis], {"axis": axis + 1})
    parts = [(value.shape or ())[axis] for value in node.outputs]
    sizes = {"split": list(map(context.scaled, parts)), "num_outputs": None}
    yield Parallel({0: axis}, _all_outputs(node, axis), sizes, seams=parts)


@_finds("Slice")
def _slice(node: Node, context: Context) -> Iterator[Parallel]:
    shape, found = shape_of(node), list(cuts(node))
    axes = [cut.axis for cut in found]
    yield from _others(node, axes, {"axes": [axis + 1 for axis in axes]})
    for cut in found:
        size, length = shape[cut.axis], _result(node)[cut.axis]
        if cut.step == 1 and length == size:
            start = 0
        elif cut.step == 1 and isinstance(cut.start, int) and isinstance(size, int):
            start = max(0, cut.start + size * (cut.start < 0))
        else:
            continue
        first, last = (0, _END) if length == size else map(context.scaled, (start, start + length))
        bounds = {
            "starts": [first if each is cut else each.start for each in found],
            "ends": [last if each is cut else each.end for each in found],
        }
        yield Parallel(
            {0: cut.axis}, {0: cut.axis}, bounds, seams=None if length == size else [start, length]
        )


@_finds("Pad")
def _pad(node: Node, _: Context) -> Iterator[Parallel]:
    pads, given = argument(node, "pads", 1) or [], axes_of(node, 3, _rank(node))
    axes = given or range(_rank(node))
    before, after = pads[: len(axes)], pads[len(axes) :]
    padded = [axis for axis, *widths in zip(axes, before, after, strict=True) if widths != [0, 0]]
    shifted = {"axes": [axis + 1 for axis in given]} if given else {"pads": [0, *before, 0, *after]}
    return _others(node, padded, shifted)


@_finds("Resize Upsample")
def _resize(node: Node, context: Context) -> Iterator[Parallel]:
    shape, result = shape_of(node), _result(node)
    axes = [axis_in(axis, len(shape)) for axis in node.attr("axes") or range(len(shape))]
    mapping = node.attr("coordinate_transformation_mode")
    rounds_down = node.attr("mode") == "nearest" and "floor" in node.attr("nearest_mode", "floor")
    shifts = mapping == "tf_crop_and_resize" or (mapping == "tf_half_pixel_for_nn" and not rounds_down)
    has_sizes = node.optional(3) is not None and bool(elements(node.input(3)))
    scales = dict(zip(axes, (scale for _, scale in scales_of(node)), strict=False))
    for axis in range(len(shape)):
        if axis not in axes:
            yield Parallel({0: axis}, {0: axis})
        elif shape[axis] == result[axis] and not shifts and scales.get(axis, 1) == 1:
            if has_sizes and (part := exact_quotient(shape[axis], context.old)) is not None:
                sizes = [part * context.new if each == axis else result[each] for each in axes]
                yield Parallel({0: axis}, {0: axis}, {"sizes": sizes})
            elif not has_sizes:
                yield Parallel({0: axis}, {0: axis})


@_finds("Tile")
def _tile(node: Node, _: Context) -> Iterator[Parallel]:
    repeats = elements(node.input(1))
    yield from _others(node, [axis for axis, n in enumerate(repeats) if n != 1], {"repeats": [1, *repeats]})
    yield from (Parallel({0: axis}, {0: axis}, seams=()) for axis, n in enumerate(repeats) if n != 1)


@_finds("Expand")
def _expand(node: Node, _: Context) -> Iterator[Parallel]:
    result = _result(node)
    padded = (1,) * (len(result) - _rank(node)) + shape_of(node)
    target = [1 if own == size else size for own, size in zip(padded, result, strict=True)]
    for each in _broadcast(node, [0]):
        axis = each.outputs[0]
        # An operand that grows along the batch is repeated beforehand.
        shape = [*target[:axis], 1, *target[axis + (not each.is_added) :]]
        yield each._replace(arguments={"shape": shape})


# Indexing


@_finds("Gather")
def _gather(node: Node, _: Context) -> Iterator[Parallel]:
    axis, depth = _axis(node), _rank(node, 1)
    for each in range(_rank(node)):
        if each != axis:
            yield Parallel({0: each}, {0: each if each < axis else each + depth - 1})
    yield from (Parallel({1: each}, {0: axis + each}) for each in range(depth))
    yield Parallel({0: 0}, {0: 0}, {"axis": axis + 1}, is_added=True)
    yield Parallel({1: 0}, {0: axis}, is_added=True)


@_finds("GatherElements ScatterElements")
def _elements(node: Node, _: Context) -> Iterator[Parallel]:
    axis, slots = _axis(node), range(len(node.inputs))
    # Indices that are shorter than the data would reach only its first samples.
    unequal = [each for each, size in enumerate(shape_of(node)) if size != shape_of(node, 1)[each]]
    yield from _others(node, [axis, *unequal], {"axis": axis + 1}, slots)
    if node.op == "GatherElements":
        yield Parallel({1: axis}, {0: axis})


@_finds("GatherND")
def _gather_nd(node: Node, _: Context) -> Iterator[Parallel]:
    leading, (*outer, depth) = node.attr("batch_dims", 0), shape_of(node, 1)
    if not isinstance(depth, int):
        raise Unknown
    yield from (Parallel({0: axis, 1: axis}, {0: axis}) for axis in range(leading))
    yield from (Parallel({1: axis}, {0: axis}) for axis in range(leading, len(outer)))
    for axis in range(leading + depth, _rank(node) + 1):
        yield Parallel({0: axis}, {0: len(outer) + axis - leading - depth}, is_added=axis == _rank(node))
    if "batch_dims" in node.defaults:
        yield Parallel({0: 0, 1: 0}, {0: 0}, {"batch_dims": leading + 1}, is_added=True)


@_finds("ScatterND")
def _scatter_nd(node: Node, _: Context) -> Iterator[Parallel]:
    *outer, depth = shape_of(node, 1)
    if not isinstance(depth, int):
        raise Unknown
    for axis in range(depth, _rank(node) + 1):
        yield Parallel({0: axis, 2: len(outer) + axis - depth}, {0: axis}, is_added=axis == _rank(node))


@_finds("OneHot")
def _one_hot(node: Node, _: Context) -> Iterator[Parallel]:
    new = axis_in(node.attr("axis"), _rank(node) + 1)
    return (Parallel({0: axis}, {0: axis + (axis >= new)}) for axis in range(_rank(node)))
