"""Slices, Pads and lookups. Unlike ONNX, TFLite knows no negative index and no negative padding."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto

from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import cuts_of, number, widths_of
from optimizer.ir.tensor import Array
from optimizer.passes.litert.emitting import Emitter, fixed
from optimizer.shapes.intervals import interval_of

_MOST_EVEN_PARTS = 4  # that XNNPACK splits into
_HIGHEST_SLICE = 5


def sliced(emit: Emitter, x: Value, kept: Mapping[int, range]) -> Value:
    shape = fixed(x)
    ranges = [kept.get(axis, range(size)) for axis, size in enumerate(shape)]
    if ranges == list(map(range, shape)):
        return x
    begin = [each[0] for each in ranges]
    if all(each.step == 1 or len(each) == 1 for each in ranges):
        return emit("SLICE", x, begin, list(map(len, ranges)))
    # Backwards, the place before the first is -size - 1 in both formats.
    ends = (each[-1] + (1 if each.step > 0 else -1) for each in ranges)
    end = [each if each >= 0 else -size - 1 for each, size in zip(ends, shape, strict=True)]
    return emit(
        "STRIDED_SLICE",
        x,
        begin,
        end,
        [each.step if len(each) > 1 else int(np.sign(each.step)) for each in ranges],
    )


def cut(emit: Emitter, node: Node) -> Value:
    x, cuts = node.input(0), cuts_of(node)
    if cuts is None:
        raise Refusal("its bounds are not constant")
    kept = {axis: range(fixed(x)[axis])[slice(*each)] for axis, each in cuts.items()}
    if any(len(each) != fixed(node.output)[axis] for axis, each in kept.items()):
        raise Refusal("it runs backwards from outside an axis")
    return sliced(emit, x, kept)


def split(emit: Emitter, node: Node) -> Sequence[Value]:
    axis = node.attr("axis") % len(fixed(x := node.input(0)))
    sizes = [fixed(value)[axis] for value in node.outputs]
    if len(set(sizes)) == 1 and 1 < len(sizes) <= _MOST_EVEN_PARTS and x.dtype != TensorProto.BOOL:
        details = {"axis": axis, "parts": ", ".join(f"y{i}" for i in range(len(sizes)))}
        return emit.many("SPLIT", emit.int32(axis), x, num_splits=len(sizes), details=details)
    ends = np.cumsum(sizes).tolist()
    return [sliced(emit, x, {axis: range(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


def padded(
    emit: Emitter, x: Value, widths: Sequence[int], mode: str = "constant", filling: Value | None = None
) -> Value:
    """`widths` as ONNX lists them. A negative one crops."""
    pairs, shape = np.reshape(widths, (2, -1)).T, fixed(x)
    kept = {axis: range(a, shape[axis] - b) for axis, (a, b) in enumerate(np.maximum(-pairs, 0).tolist())}
    if not all(kept.values()):
        raise Refusal("it would read only padding")
    x, paddings = sliced(emit, x, kept), np.maximum(pairs, 0).tolist()
    if max(widths) <= 0:
        return x
    if mode != "constant":
        mirror = "SYMMETRIC" if mode == "edge" else "REFLECT"
        return emit("MIRROR_PAD", x, paddings, mode=mirror, details={"border": mode})
    if filling is None or number(filling) == 0:
        return emit("PAD", x, paddings)
    return emit("PADV2", x, paddings, emit.reshaped(filling, ()))


def pad(emit: Emitter, node: Node) -> Value:
    if not (widths := widths_of(node, node.input(0).rank)):
        raise Refusal("its widths are not constant")
    return padded(emit, node.input(0), widths, node.attr("mode"), node.optional(2))


def top_k(emit: Emitter, node: Node) -> Sequence[Value]:
    rank, is_largest = len(fixed(x := node.input(0))), node.attr("largest")
    if not is_largest and x.dtype != TensorProto.FLOAT:
        raise Refusal("TFLite finds only the largest, and the lowest whole number cannot be negated")
    axis, perm = node.attr("axis") % rank, list(range(rank))
    perm[axis], perm[-1] = rank - 1, axis

    def swapped(value: Value) -> Value:
        return value if axis == rank - 1 else emit.rewriter.add("Transpose", value, perm=perm)

    def signed(value: Value) -> Value:
        return value if is_largest else emit("NEG", value, is_adapter=True)

    count = fixed(node.output)[axis]
    values, places = emit.many("TOPK_V2", signed(swapped(x)), emit.int32(count), details={"k": count})
    return swapped(signed(values)), emit.cast(swapped(places), TensorProto.INT64)


def _from_front(places: Array, sizes: int | Sequence[int]) -> Array:
    if ((places < -np.array(sizes)) | (places >= sizes)).any():
        raise Refusal("one of its indices is out of range")
    return np.mod(places, sizes).astype(np.int32)


def _indices(emit: Emitter, indices: Value, sizes: int | Sequence[int]) -> Value:
    """In int32, which holds every valid index, and counted from the front."""
    if (places := indices.numpy()) is not None:
        return emit.rewriter.constant(_from_front(places, sizes), name=indices.name)
    is_signed = interval_of(indices).low < 0
    if (widening := indices.made_by("Cast")) and widening.input(0).dtype == TensorProto.INT32:
        indices = widening.input(0)
    indices = emit.cast(indices, TensorProto.INT32)
    if not is_signed:
        return indices
    lengths = emit.rewriter.constant(sizes, TensorProto.INT32)
    wrapped = emit.arithmetic("ADD", indices, lengths, is_adapter=True)
    return emit("SELECT_V2", emit("LESS", indices, 0, is_adapter=True), wrapped, indices, is_adapter=True)


def gather(emit: Emitter, node: Node) -> Value:
    x, indices = present(node.inputs)
    axis = node.attr("axis") % len(fixed(x))
    if indices.const and len(fixed(x)) <= _HIGHEST_SLICE:
        places = _from_front(indices.const.numpy().ravel(), fixed(x)[axis]).tolist()
        step = places[1] - places[0] if len(places) > 1 else 1
        if step and list(kept := range(places[0], places[0] + step * len(places), step)) == places:
            return sliced(emit, x, {axis: kept})
    return emit("GATHER", x, _indices(emit, indices, fixed(x)[axis]), axis=axis)


def gather_nd(emit: Emitter, node: Node) -> Value:
    x, indices = present(node.inputs)
    return emit("GATHER_ND", x, _indices(emit, indices, fixed(x)[: fixed(indices)[-1]]))


def scatter_nd(emit: Emitter, node: Node) -> Value:
    """SCATTER_ND can only add. To overwrite, each row is read from its last update, or else from the data."""
    x, indices, updates = present(node.inputs)
    shape, (*listed, depth) = fixed(x), fixed(indices)
    count, rows, width = math.prod(listed), math.prod(shape[:depth]), math.prod(shape[depth:])
    places = emit.reshaped(_indices(emit, indices, shape[:depth]), (count, depth))
    strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
    if places.const:
        places = emit.rewriter.constant(places.const.numpy() @ strides, TensorProto.INT32)
    elif depth > 1:
        places = emit("SUM", emit.arithmetic("MUL", places, strides), [1], keep_dims=0)
    x, updates = emit.reshaped(x, (rows, width)), emit.reshaped(updates, (count, width))
    if node.attr("reduction") == "add":
        return emit.arithmetic(
            "ADD", x, emit("SCATTER_ND", emit.reshaped(places, (count, 1)), updates, [rows, width])
        )
    own, later = np.arange(rows, dtype=np.int32), np.arange(rows, rows + count, dtype=np.int32)
    if places.const:
        np.maximum.at(own, places.const.numpy(), later)
    sources = emit.rewriter.constant(own)
    if not places.const:
        writers = emit.rewriter.constant(later), emit.reshaped(places, (count,)), emit.int32(rows)
        sources = emit("MAXIMUM", emit("UNSORTED_SEGMENT_MAX", *writers, details={"count": rows}), sources)
    return emit("GATHER", emit.joined([x, updates], 0), sources, axis=0)
