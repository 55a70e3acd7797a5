"""Normalizations that exporters write out."""

from __future__ import annotations

from typing import NamedTuple

from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import integers
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.ir.view import GraphView
from optimizer.patterns.matcher import Add, Op, Sub, Var

_X = Var("x")
_MEAN = Op("ReduceMean", Var("averaged")).named("mean")
_CENTRED = Sub(_X, _MEAN | Op("Cast", _MEAN)) | Op("Cast", Sub(_X, _MEAN))
_SQUARE = Op("Pow Mul", (_CENTRED | _X).named("base"), Var("exponent"), ordered=True)
_VARIANCE = Op("ReduceMean", _SQUARE.named("square")).named("variance")
# √(mean((x - mean(x))²) + ε). That of an RMS normalization has no "mean".
DEVIATION = Op("Sqrt", (Add(_VARIANCE, Var("epsilon")) | _VARIANCE).named("radicand"))


def reduced_axes(reduction: Node, view: GraphView) -> list[int]:
    """Sorted, and negative where the rank is known. Empty unless they are given and constant."""
    rank = view.operand(reduction, 0).rank or 0
    return sorted(axis - rank if axis >= 0 else axis for axis in integers(reduction, "axes", 1, view) or ())


class GroupNorm(NamedTuple):
    first: Node
    last: Node
    x: Value
    channels: int
    groups: int


def group_norm(norm: Node, view: GraphView) -> GroupNorm | None:
    """A GroupNormalization, or an InstanceNormalization with any Reshapes that group its channels."""
    first = last = norm
    data, gain = view.operand(norm, 0), view.operand(norm, 1)
    if not data.shape or len(data.shape) < 2:
        return None
    if norm.op == "InstanceNormalization":
        grouping, back = data.made_by(*RESHAPING_OPS), view.only_reader(norm.output, *RESHAPING_OPS)
        if grouping and back and back.scope is norm.scope:
            first, last = grouping, back
    x = view.operand(first, 0)
    if not x.shape or len(x.shape) < 3 or x.shape[0] != data.shape[0]:
        return None
    channels, groups = x.shape[1], norm.attr("num_groups", gain.const.size if gain.const else data.shape[1])
    if not isinstance(channels, int) or not isinstance(groups, int) or groups < 1 or channels % groups:
        return None
    return GroupNorm(first, last, x, channels, groups)
