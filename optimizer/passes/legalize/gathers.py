"""Operators that pick or blend elements at fixed positions, written as Gathers."""

from __future__ import annotations

import functools
import math

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import gathered
from optimizer.builders.kernels import evaluate_constant
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import cuts_of
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.tensor import Array
from optimizer.ir.types import FLOATS

_LONGEST = 4096  # of an axis whose weights are found by trial
_LARGEST_BLOCK = 4
_MOST_TAPS = 4  # those of a cubic


@rule("Slice")
def slice_in_readers(node: Node, rewriter: Rewriter) -> Outcome:
    """A Slice is merged into its readers, if all of them are Slices on other axes."""
    first, readers = cuts_of(node), node.output.consumers
    if not first or node.output.is_output or rewriter.opset < 10:
        return None
    later = [cuts_of(each) if each.op == "Slice" and each.scope is node.scope else None for each in readers]
    if not all(cuts and not cuts.keys() & first.keys() for cuts in later):
        return None
    for reader, cuts in zip(readers, later, strict=True):
        both = dict(sorted((first | (cuts or {})).items()))
        starts, ends, steps = map(list, zip(*both.values(), strict=True))
        rewriter.edit(reader, [node.input(0), *map(rewriter.constant, (starts, ends, list(both), steps))])
    return "The Slices after it take its cut over."


@rule("Slice")
def slice_as_gather(node: Node, rewriter: Rewriter) -> Outcome:
    """A Slice with steps that the target refuses is a Gather of the same positions."""
    x, cuts = node.input(0), cuts_of(node)
    shape, result = x.static_shape, node.output.static_shape
    if not cuts or not shape or not result or 0 in result:
        return None
    strided = {axis: cut for axis, cut in cuts.items() if cut.step != 1}
    if not strided:
        return None
    if plain := [(*cut[:2], axis) for axis, cut in cuts.items() if axis not in strided]:
        x = rewriter.add("Slice", x, *(rewriter.constant(list(each)) for each in zip(*plain, strict=True)))
    for axis, cut in strided.items():
        positions = np.arange(shape[axis])[slice(*cut)]
        if len(positions) != result[axis]:
            return Refusal(f"it runs backwards from outside axis {axis}")
        x = gathered(rewriter, x, axis, positions)
    rewriter.replace(node, x)
    return f"A Gather takes the positions that {node.label} steps through."


@rule("SpaceToDepth", on_request=True)
def blocks_by_gathers(node: Node, rewriter: Rewriter) -> Outcome:
    """SpaceToDepth is a Concat of one strided selection for each place in a block."""
    x, size = node.input(0), node.attr("blocksize")
    if (shape := x.static_shape) is None or 0 in shape or size > _LARGEST_BLOCK:
        return None
    rows = [gathered(rewriter, x, 2, np.arange(first, shape[2], size)) for first in range(size)]
    parts = [gathered(rewriter, row, 3, np.arange(j, shape[3], size)) for row in rows for j in range(size)]
    y = rewriter.add("Concat", *parts, axis=1)
    rewriter.honour(node, "mode")
    if node.attr("mode") == "CRD":  # the places of one channel lie together
        y = gathered(rewriter, y, 1, np.arange(size * size * shape[1]).reshape(-1, shape[1]).T.ravel())
    rewriter.replace(node, y)
    return f"Gathers take each of the {size * size} places of a block, and a Concat stacks them."


@rule("GatherND")
def gather_nd_as_gather(node: Node, rewriter: Rewriter) -> Outcome:
    """A GatherND with constant indices is a Gather on the merged axes that they span."""
    shape, result, indices = node.input(0).static_shape, node.output.static_shape, node.input(1).numpy()
    if not shape or result is None or indices is None or 0 in (*shape, *result):
        return None
    batch = node.attr("batch_dims", 0)
    spanned = shape[: batch + indices.shape[-1]]
    sizes = np.array(spanned[batch:])
    if ((indices < -sizes) | (indices >= sizes)).any():
        return Refusal("an index is out of range")
    places = (*np.indices(indices.shape[:-1])[:batch], *np.moveaxis(indices % sizes, -1, 0))
    rows = reshape(rewriter, node.input(0), (math.prod(spanned), math.prod(shape[len(spanned) :])))
    y = gathered(rewriter, rows, 0, np.ravel_multi_index(places, spanned).ravel())
    rewriter.replace(node, reshape(rewriter, y, result))
    return f"A Gather takes the rows that {node.label} names."


@rule("Resize")
def resize_as_gathers(node: Node, rewriter: Rewriter) -> Outcome:
    """A Resize that the target refuses is, on each axis, a weighted sum of the neighbours that it reads."""
    x = node.input(0)
    shape, result = x.static_shape, node.output.static_shape
    if not shape or not result or x.dtype not in FLOATS:
        return None
    mapping = node.attr("coordinate_transformation_mode")
    if mapping in (None, "tf_crop_and_resize", "tf_half_pixel_for_nn") or node.attr("antialias"):
        return Refusal("it crops, shifts or filters as it resizes")
    if x.made_by(*DEQUANTIZE):
        return Refusal("it is quantized, and the arithmetic in its place would not be")
    if shape == result or 0 in (*shape, *result) or max(*shape, *result) > _LONGEST:
        return None
    for axis, scale in enumerate(_scales(node, len(shape))):
        if scale != 1 and (scale or shape[axis] != result[axis]):
            respond = functools.partial(_response, rewriter, node, shape[axis], result[axis], scale)
            x = _blended(rewriter, x, axis, respond(1), np.isnan(respond(np.nan)))
    rewriter.replace(node, x)
    return f"Gathers fetch the neighbours that {node.label} reads, and constants weigh them."


def _scales(node: Node, rank: int) -> list[float | None]:
    """By axis. None where the sizes are given instead."""
    if node.optional(3) is not None:
        return [None] * rank
    given = node.input(2).numpy()
    if given is None:
        raise Refusal("its scales are not constant")
    by_axis = {
        axis % rank: float(each) for axis, each in zip(node.attr("axes") or range(rank), given, strict=True)
    }
    return [by_axis.get(axis, 1.0) for axis in range(rank)]


def _response(
    rewriter: Rewriter, resize: Node, size: int, wanted: int, scale: float | None, impulse: float
) -> Array:
    """[wanted, size]: the impulse response of the Resize, as onnxruntime computes it in any mode."""
    if size == wanted:
        raise Refusal("it scales an axis whose size stays, where runtimes differ")
    impulses = rewriter.constant(np.diag(np.full(size, impulse, np.float32))[None, :, :, None])
    none = rewriter.constant(np.zeros(0, np.float32)) if rewriter.opset < 13 else None
    scales = none if scale is None else rewriter.constant([1, 1, scale, 1], TensorProto.FLOAT)
    sizes = rewriter.constant([1, size, wanted, 1]) if scale is None else None
    attrs = resize.attrs | {"axes": None, "keep_aspect_ratio_policy": None}
    probe = rewriter.add_node("Resize", [impulses, none, scales, sizes], attrs)
    (found,) = evaluate_constant(probe, rewriter.opset)
    assert found is not None
    return found.numpy()[0, :, :, 0].T


def _blended(rewriter: Rewriter, x: Value, axis: int, weights: Array, is_read: Array) -> Value:
    """A weighted sum of Gathers. It reads exactly what the Resize reads, so infinities spread alike."""
    counts = is_read.sum(axis=1, keepdims=True)
    if (taps := int(counts.max())) > _MOST_TAPS:
        raise Refusal(f"it reads {taps} elements of axis {axis} for each that it writes")
    positions = np.argsort(np.where(is_read, -np.abs(weights), 1), axis=1, kind="stable")[:, :taps]
    # Spare taps share the weight of the nearest element: with 0 they would make NaN of an infinity.
    positions = np.where(np.arange(taps) < counts, positions, positions[:, :1])
    shares = np.where(positions == positions[:, :1], taps - counts + 1, 1)
    factors = np.take_along_axis(weights, positions, axis=1) / shares
    along = [-1, *[1] * ((x.rank or 0) - axis - 1)]
    terms = []
    for taken, factor in zip(positions.T, factors.T, strict=True):
        term = gathered(rewriter, x, axis, taken)
        if (factor != 1).any():
            term = rewriter.add("Mul", term, rewriter.constant(factor.reshape(along), x.dtype))
        terms.append(term)
    return functools.reduce(functools.partial(rewriter.add, "Add"), terms)


RULES = (slice_in_readers, slice_as_gather, blocks_by_gathers, resize_as_gathers)
