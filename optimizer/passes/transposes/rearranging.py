"""Gives a tensor another shape or order of axes, with the fewest and simplest nodes."""

from __future__ import annotations

from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape, extra_ones
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, moves_data, permuted, without


def rearrange(rewriter: Rewriter, value: Value, shape: Shape, succeeds: Node | None = None) -> Value:
    """The same elements in the same order, under another shape."""
    own = value.shape
    if own == shape:
        return value
    if value.const and value.producer is None and all(isinstance(size, int) for size in shape):
        return rewriter.constant(value.const.reshaped([size for size in shape if isinstance(size, int)]))
    # Squeeze and Unsqueeze need no sizes, so they suit dynamic shapes best.
    if own is not None and (succeeds is None or succeeds.op != "Reshape"):
        for op, axes in (("Squeeze", extra_ones(shape, own)), ("Unsqueeze", extra_ones(own, shape))):
            if axes and rewriter.may_create(op):
                result = add_with_axes(rewriter, op, value, axes, succeeds)
                result.shape = shape
                return result
    return reshape(rewriter, value, shape, succeeds)


def padded_shape(shape: Shape, perm: Perm) -> Shape:
    """The shape of a broadcast operand under a perm that may be longer than its rank."""
    padding = len(perm) - len(shape)
    first = next((at for at, axis in enumerate(perm) if axis >= padding), len(perm))
    return permuted((1,) * padding + shape, perm[first:])


def own_perm(perm: Perm, rank: int) -> Perm:
    """What a perm that may be longer than the rank does to the tensor's own axes."""
    return perm if len(perm) == rank else without(perm, range(len(perm) - rank))


def transpose(rewriter: Rewriter, value: Value, perm: Perm, succeeds: Node | None = None) -> Value:
    """transpose(value, perm), with a Transpose node only where data moves."""
    if value.shape is None:
        raise Refusal(f"the rank of {value.name} is unknown")
    own = value.shape
    shape, perm = padded_shape(own, perm), own_perm(perm, len(own))
    if moves_data(own, perm):
        if value.const:
            value = rewriter.constant(value.const.transposed(perm))
        else:
            value = rewriter.add_node("Transpose", [value], {"perm": perm}, succeeds=succeeds).output
            value.shape, succeeds = permuted(own, perm), None
    elif value.const and shape != value.shape:
        value = rewriter.constant(value.const)
    return rearrange(rewriter, value, shape, succeeds)
