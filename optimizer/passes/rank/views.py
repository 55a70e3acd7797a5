"""Reshapes between a tensor of high rank and views of it with some axes merged."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import product
from optimizer.ir.graph import Node, Value
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.passes.rank.planning import Axes

_NO_EMPTY_TENSORS = (
    "--max-rank computes Reshape targets at run time, and before opset 14 those cannot hold a size of 0: "
    "do not give this model empty tensors, or export it at opset 14 or later."
)


def is_above(value: Value, limit: int) -> bool:
    return (value.rank or 0) > limit


def before_reshapes(value: Value, limit: int) -> Value:
    """The same elements in the same order, from before the Reshapes that raised their rank."""
    while (value.rank is None or value.rank > limit) and (node := value.made_by(*RESHAPING_OPS)):
        value = node.input(0)
    return value


def view(rewriter: Rewriter, value: Value, groups: Sequence[Axes], whole: Value) -> Value:
    """`value` with one axis for each group of the axes of `whole`."""
    shape = None if whole.shape is None else tuple(product(whole.shape[a] for a in axes) for axes in groups)
    if shape is not None:
        with suppress(Refusal):
            return reshape(rewriter, value, shape)
        if 0 in shape and rewriter.opset < 14:
            raise Refusal("the tensor is empty, and before opset 14 a Reshape target cannot hold a size of 0")
    target = rewriter.add("Concat", *_measured(rewriter, groups, whole), axis=0)
    allowzero = 1 if rewriter.opset >= 14 else None
    if not allowzero:
        rewriter.remark("lower_transpose_rank", _NO_EMPTY_TENSORS, notice=True)
    result = rewriter.add("Reshape", value, target, allowzero=allowzero)
    result.dtype, result.shape = value.dtype, shape or result.shape
    return result


def _measured(rewriter: Rewriter, groups: Sequence[Axes], whole: Value) -> list[Value]:
    """The size of each group, computed at run time."""
    sizes = rewriter.add("Shape", whole)

    def size(axis: int) -> Value:
        if whole.shape is not None and isinstance(known := whole.shape[axis], int):
            return rewriter.constant([known])
        return rewriter.add("Gather", sizes, rewriter.constant([axis]))

    return [reduce(lambda a, b: rewriter.add("Mul", a, b), map(size, axes)) for axes in groups]


def bypass_reshapes(rewriter: Rewriter, high: Value, low: Value, limit: int) -> None:
    """Let the Reshapes that bring `high` down again read `low`, which has the same elements in order."""
    pending = [high]
    while pending:
        for node, slot in list(pending.pop().uses):
            if node.op not in RESHAPING_OPS or slot != 0:
                continue
            if is_above(node.output, limit):
                pending.append(node.output)
            else:
                with suppress(Refusal):  # then it goes on reading `high`
                    rewriter.replace(node, _reshaped_as(rewriter, low, node))


def _reshaped_as(rewriter: Rewriter, value: Value, node: Node) -> Value:
    anchor, rewriter.anchor = rewriter.anchor, node  # it may sit in a body
    try:
        if node.output.shape is not None:
            with suppress(Refusal):
                return reshape(rewriter, value, node.output.shape, succeeds=node)
        if node.op == "Reshape" and (node.attr("allowzero") or 0 not in (node.input(1).ints() or [0])):
            return rewriter.clone(node, [value, node.input(1)]).output
        raise Refusal(f"the shape that {node.label} makes depends on that of its input")
    finally:
        rewriter.anchor = anchor
