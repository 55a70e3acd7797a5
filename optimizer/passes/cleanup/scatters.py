"""ScatterNDs that overwrite all of their data, which is how exporters write `x[:] = v`."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import Array
from optimizer.ir.traits import RESHAPING_OPS


@rule("ScatterND")
def drop_full_scatter(node: Node, rewriter: Rewriter) -> Outcome:
    """A ScatterND that overwrites every element gives its updates."""
    shape, indices, updates = node.input(0).shape, node.input(1), node.input(2)
    if shape is None or not indices.shape or not isinstance(depth := indices.shape[-1], int):
        return None
    if not 0 < depth <= len(shape):
        return None
    in_place = indices.shape[:-1] == shape[:depth] and _is_grid(indices)
    sources = None if in_place else _sources(indices, shape[:depth])
    if not in_place and sources is None:
        return None
    if (reduction := node.attr("reduction", "none")) != "none":
        return Refusal(f"it combines old and new elements by {reduction}")
    if sources is None:
        rewriter.replace(node, updates)
    elif (sources.ravel() == np.arange(sources.size)).all():
        rewriter.replace(node, reshape(rewriter, updates, shape))
    else:
        rows = reshape(rewriter, updates, (sources.size, *shape[depth:]))
        rewriter.replace(node, rewriter.add("Gather", rows, rewriter.constant(sources)))
        return f"{node.label} overwrites every element, so it is a Gather of its updates."
    return f"Drop {node.label}: it overwrites every element, in order, with its updates."


def _sources(indices: Value, sizes: Shape) -> Array | None:
    """For each position, the number of the update that it gets, if constant indices name each once."""
    fixed = [size for size in sizes if isinstance(size, int)]
    count = math.prod(fixed) * len(fixed)
    if not indices.const or len(fixed) < len(sizes) or not 0 < indices.const.size == count:
        return None
    rows = indices.const.numpy().reshape(-1, len(fixed))
    if (rows >= fixed).any() or (rows < np.negative(fixed)).any():
        return None
    sources = np.full(fixed, -1, np.int64)
    sources[tuple(rows.T)] = np.arange(len(rows))
    return sources if sources.min() >= 0 else None


def _is_grid(indices: Value) -> bool:
    """Whether the indices are computed so that each names its own position."""
    assert indices.shape
    joined = indices.made_by("Concat")
    along_last = joined is not None and joined.attr("axis") in (-1, len(indices.shape) - 1)
    columns = present(joined.inputs) if joined is not None and along_last else [indices]
    return all(
        column.shape == (*indices.shape[:-1], 1) and _counts(column, axis)
        for axis, column in enumerate(columns)
    )


def _counts(value: Value, axis: int | None) -> bool:
    """Whether each element is its own position along `axis`. Without an axis, whether each is 0."""
    shape, node = value.shape, value.producer
    if shape is None:
        return False
    if axis is not None and shape[axis] == 1:
        axis = None
    if value.const and (fixed := value.static_shape) is not None:
        wanted = 0 if axis is None else np.indices(fixed, sparse=True)[axis]
        return bool((value.const.numpy() == wanted).all())
    if node is None or not node.inputs or (source := node.optional(0)) is None or source.shape is None:
        return False
    if node.op == "Range":
        return source.ints() == [0] and (shape == (1,) if axis is None else node.input(2).ints() == [1])
    if node.op == "Cast":
        return {source.dtype, value.dtype} <= {TensorProto.INT32, TensorProto.INT64} and _counts(source, axis)
    if node.op != "Expand" and node.op not in RESHAPING_OPS:
        return False
    if axis is None:
        return _counts(source, None)
    if node.op == "Expand":
        own = axis - len(shape) + len(source.shape)
        return own >= 0 and source.shape[own] == shape[axis] and _counts(source, own)
    before, after = ([at for at, size in enumerate(each) if size != 1] for each in (source.shape, shape))
    same = [source.shape[at] for at in before] == [shape[at] for at in after]
    return same and _counts(source, before[after.index(axis)])
