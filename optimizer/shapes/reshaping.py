"""Builds the Reshape that gives a value a shape, symbolic sizes included."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.graph import Node, Value
from optimizer.rewriter import Rewriter
from optimizer.shapes.dims import Shape, format_shape


def reshape(rewriter: Rewriter, value: Value, shape: Shape, succeeds: Node | None = None) -> Value:
    """`value` with that shape, which must hold as many elements. Raises `Refusal` if none can be written."""
    if value.shape == shape:
        return value
    own = value.shape or ()
    target = [
        dim if isinstance(dim, int) else 0 if own[i : i + 1] == (dim,) else -1 for i, dim in enumerate(shape)
    ]
    if target.count(-1) > 1 or 0 in shape:
        raise Refusal(f"no Reshape to {format_shape(shape)} can be written")
    result = rewriter.add_node("Reshape", [value, rewriter.constant(target)], succeeds=succeeds).output
    result.dtype, result.shape = value.dtype, shape
    return result
