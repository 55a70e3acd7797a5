"""Builds the Reshape that gives a value a shape, symbolic sizes included."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial

from optimizer.builders.materialize.available import AvailableSizes, follows_from_inputs
from optimizer.builders.materialize.planning import Planner
from optimizer.builders.materialize.plans import Operand, build, cost
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Shape, Symbol, evaluate, format_shape, symbols_of
from optimizer.ir.graph import Node, Value, present
from optimizer.shapes.bounds import at_least

_MOST_ANCESTORS = 32


@RunState
def available_anywhere(rewriter: Rewriter) -> AvailableSizes:
    """The sizes that any rule may read, wherever it works."""
    return AvailableSizes(partial(follows_from_inputs, rewriter.graph))


def short_target(source: Shape | None, shape: Shape, wildcard: int | None = None) -> Shape:
    """`shape` with 0 for each size that stays in place, and with one -1 where that cannot fail.

    A -1 fails if the other sizes leave no element. `wildcard` is an axis where the model has one already.
    """
    own = source or ()
    target = [d if isinstance(d, int) or own[i : i + 1] != (d,) else 0 for i, d in enumerate(shape)]
    open_axes = [axis for axis, dim in enumerate(target) if not isinstance(dim, int)]
    if open_axes and wildcard not in open_axes:
        doubtful = [axis for axis, dim in enumerate(shape) if not at_least(dim, 1)]
        wildcard = open_axes[0] if not doubtful else doubtful[0] if len(doubtful) == 1 else None
    return tuple(-1 if axis == wildcard and axis in open_axes else dim for axis, dim in enumerate(target))


def copies_nothing_wrong(source: Shape | None, target: Shape) -> bool:
    """A Reshape reads 0 as "copy the input's size". Whether that is harmless for each computed entry."""
    own = source or ()
    return all(
        isinstance(dim, int) or at_least(dim, 1) or (axis < len(own) and _vanish_together(dim, own[axis]))
        for axis, dim in enumerate(target)
    )


def _vanish_together(dim: Dim, own: Dim) -> bool:
    if dim == own:
        return True
    doubtful = [symbol for symbol in symbols_of(dim) if symbol.least == 0]
    if len(doubtful) != 1 or not at_least(dim, 1, smallest=1):
        return False
    only: Symbol = doubtful[0]
    return symbols_of(own) == (only,) and evaluate(own, lambda _: 0) == 0


def _ancestors(value: Value) -> list[Value]:
    """Tensors whose sizes can be read wherever `value` can, the furthest first."""
    found = {value: None}
    pending = deque([value])
    while pending and len(found) < _MOST_ANCESTORS:
        if (node := pending.popleft().producer) is not None:
            for operand in present(node.inputs):
                if operand not in found and not operand.const:
                    found[operand] = None
                    pending.append(operand)
    return [tensor for tensor in reversed(found) if not tensor.made_by("Transpose") or tensor is value]


def _plan(rewriter: Rewriter, sizes: Sequence[Dim], near: Value | None) -> Operand:
    try:
        return Planner(rewriter, available_anywhere(rewriter)).vector(sizes)
    except Refusal:
        if near is None:
            raise
    return Planner(rewriter, available_anywhere(rewriter), _ancestors(near)).vector(sizes)


def reshape(
    rewriter: Rewriter, value: Value, shape: Shape, succeeds: Node | None = None, opset: int | None = None
) -> Value:
    """`value` with that shape, which must hold as many elements. Raises `Refusal` if none can be written.

    `opset` is the one that must be able to express it, if that is an older one.
    """
    shape = tuple(shape)
    if value.shape == shape:
        return value
    plans: list[tuple[Operand, int | None]] = []
    reason = "an empty tensor would be given a wrong shape"
    for target, allowzero in _targets(opset or rewriter.opset, value.shape, shape):
        try:
            plans.append((_plan(rewriter, target, value), allowzero))
        except Refusal as refusal:
            reason = refusal.reason
        if plans and cost(plans[-1][0]) == 0:
            break
    if not plans:
        raise Refusal(f"no Reshape to {format_shape(shape)} can be written: {reason}")
    plan, allowzero = min(plans, key=lambda each: cost(each[0]))
    inputs = [value, build(rewriter, plan, available_anywhere(rewriter))]
    result = rewriter.add_node("Reshape", inputs, {"allowzero": allowzero}, succeeds=succeeds).output
    result.dtype, result.shape = value.dtype, shape
    return result


def _targets(opset: int, source: Shape | None, shape: Shape) -> list[tuple[Shape, int | None]]:
    """The targets that are right for empty tensors too, each with its `allowzero`."""
    explicit = [] if 0 in shape else [short_target(source, shape), shape]
    targets: list[tuple[Shape, int | None]] = [(t, None) for t in explicit if copies_nothing_wrong(source, t)]
    if opset >= 14 and (shape, None) not in targets:
        targets.append((shape, 1))
    return targets
