"""Operators that only move data, in terms of others that do."""

from __future__ import annotations

import math

import numpy as np

from optimizer.builders.decompositions.indexing import trilu
from optimizer.builders.formulas import fixed_shape, gathered, known_shape, sliced
from optimizer.builders.kernels import evaluate_constant
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, present
from optimizer.ir.tensor import Array

_MOST_COPIES = 64  # that one Concat lists
_MOST_TRACED = 1 << 22  # elements whose places are followed; float32 counts this far
_MOST_INDICES = 1 << 18  # that the model may grow by


@rule("Flatten", "Squeeze", "Unsqueeze")
def view_as_reshape(node: Node, rewriter: Rewriter) -> Outcome:
    """Flatten, Squeeze and Unsqueeze are Reshapes."""
    rewriter.replace(node, reshape(rewriter, node.input(0), known_shape(node.output)))
    return "A Reshape does the same."


@rule("Split")
def split_as_slices(node: Node, rewriter: Rewriter) -> Outcome:
    """A Split is one Slice for each part."""
    axis, start, parts = node.attr("axis"), 0, []
    for value in node.outputs:
        if not isinstance(size := known_shape(value)[axis], int):
            return Refusal("the sizes of its parts are open")
        parts.append(sliced(rewriter, node.input(0), axis, start, start + size))
        start += size
    rewriter.replace(node, *parts)
    return "A Slice takes each of its parts."


@rule("Expand", "Tile")
def repeat_by_concat(node: Node, rewriter: Rewriter) -> Outcome:
    """A Tile or an Expand is a Concat of copies along each axis that grows."""
    y, result = node.input(0), fixed_shape(node.output)
    y = reshape(rewriter, y, shape := (1,) * (len(result) - len(fixed_shape(y))) + fixed_shape(y))
    for axis, (size, wanted) in enumerate(zip(shape, result, strict=True)):
        if wanted > size * _MOST_COPIES:
            return Refusal(f"it makes more than {_MOST_COPIES} copies along axis {axis}")
        y = rewriter.add("Concat", *[y] * (wanted // size), axis=axis) if wanted > size else y
    rewriter.replace(node, y)
    return "Concats lay its copies side by side."


@rule("DepthToSpace", "SpaceToDepth")
def blocks_by_transpose(node: Node, rewriter: Rewriter) -> Outcome:
    """DepthToSpace and SpaceToDepth are a Transpose between two Reshapes."""
    x, block, by_channel = node.input(0), node.attr("blocksize"), node.attr("mode") == "CRD"
    n, c, h, w = fixed_shape(x)
    rewriter.honour(node, "mode")
    if node.op == "SpaceToDepth":
        shape = (n, c, h // block, block, w // block, block)
        perm = (0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4)
    elif by_channel:
        shape, perm = (n, c // block**2, block, block, h, w), (0, 1, 4, 2, 5, 3)
    else:
        shape, perm = (n, block, block, c // block**2, h, w), (0, 3, 4, 1, 5, 2)
    skip = int(n == 1)  # then rank 5 serves
    y = rewriter.add("Transpose", reshape(rewriter, x, shape[skip:]), perm=[a - skip for a in perm[skip:]])
    rewriter.replace(node, reshape(rewriter, y, known_shape(node.output)))
    return "A Transpose between two Reshapes moves its blocks."


@rule("Trilu")
def triangle_by_mask(node: Node, rewriter: Rewriter) -> Outcome:
    """A Trilu is a Where with a constant mask."""
    rewriter.replace(node, trilu(node, rewriter, store_mask=True))
    return "A Where keeps the triangle."


_TRACED = "Compress DepthToSpace GatherElements GatherND ReverseSequence SpaceToDepth Tile Transpose"


@rule(*_TRACED.split(), "ScatterElements", "ScatterND")
def move_by_gather(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator that moves elements to fixed places is a Gather with constant indices, between Reshapes."""
    slots = (0, 2) if node.op.startswith("Scatter") else (0,)
    others = [value for slot, value in enumerate(node.inputs) if slot not in slots]
    if not all(value.const for value in present(others)) or node.attr("reduction", "none") != "none":
        return Refusal("the places of its elements are not constant")
    # The pass `rank` splits such a Transpose, which needs no table.
    if node.op == "Transpose" and (node.output.rank or 0) > rewriter.rank_limit:
        return None
    sources = [node.input(slot) for slot in slots]
    counts = [math.prod(fixed_shape(value)) for value in sources]
    places = _places(node, rewriter, slots, counts)
    flat = places.ravel()
    run = _run_length(flat, math.gcd(flat.size, *counts))
    if flat.size // run > _MOST_INDICES:
        return Refusal(f"it would need {flat.size // run:,} indices")
    y = sources[0]
    if is_moved := len(sources) > 1 or not np.array_equal(flat, np.arange(counts[0])):
        rows = [reshape(rewriter, x, (count // run, run)) for x, count in zip(sources, counts, strict=True)]
        y = rewriter.add("Concat", *rows, axis=0) if len(rows) > 1 else rows[0]
        y = gathered(rewriter, y, 0, flat[::run] // run)
    rewriter.replace(node, reshape(rewriter, y, places.shape))
    if not is_moved:
        return "It keeps every element in its order, so a Reshape does the same."
    return f"A Gather of {flat.size // run:,} rows moves the elements to the same places."


def _places(node: Node, rewriter: Rewriter, slots: tuple[int, ...], counts: list[int]) -> Array:
    """The source index of each element of the result, found by running the operator on the indices."""
    if max(sum(counts), math.prod(node.output.static_shape or ())) > _MOST_TRACED:
        raise Refusal("it moves too many elements to list")
    inputs, start = list(node.inputs), 0
    for slot, count in zip(slots, counts, strict=True):
        numbers = np.arange(start, start := start + count, dtype=np.float32)
        inputs[slot] = rewriter.constant(numbers.reshape(fixed_shape(node.input(slot))))
    rewriter.honour(node, *node.attrs)
    probe = rewriter.add_node(node.op, inputs, node.attrs)
    (result,) = evaluate_constant(probe, rewriter.opset)
    if result is None or not result.size:
        raise Refusal("its result is empty")
    return result.numpy().astype(np.int64)


def _run_length(places: Array, most: int) -> int:
    """The longest aligned rows that stay in one piece."""
    breaks = np.flatnonzero(np.diff(places) != 1) + 1
    return int(np.gcd.reduce([most, places[0], *np.unique(np.concatenate([breaks, places[breaks]]))]))
