"""Interval analysis: bounds that hold for every element of a tensor, whatever the model's inputs are."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.ir.dims import OPERATIONS, product
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers, number
from optimizer.ir.tensor import Array, numpy_type
from optimizer.ir.traits import MOVING, SIZE_READERS
from optimizer.ir.types import FLOATS, INTEGERS, NUMPY_TYPES

_DEEPEST = 48  # operators in a row
_LARGEST_SIZE = 1 << 48  # no tensor has more elements
_MARGIN = 2  # for the rounding in a long sum


class Interval(NamedTuple):
    """Of the elements that are no NaN. The bounds of integers are exact."""

    low: float
    high: float
    may_be_nan: bool = False

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_bounded(self) -> bool:
        return self.reach < math.inf


_ANY = Interval(-math.inf, math.inf, True)
_SIZES = Interval(0, _LARGEST_SIZE)
Of = Callable[[Value], Interval]


class Intervals:
    """Remembers what it has found, so use one only while the graph stays as it is."""

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}

    def __call__(self, value: Value, depth: int = _DEEPEST) -> Interval:
        if value.dtype not in NUMPY_TYPES:
            return _ANY
        if value not in self._known:
            node, found = value.producer, None
            if value.const:
                found = _of_array(value.const.numpy())
            elif node is not None and depth:
                found = _of_result(node, value, lambda each: self(each, depth - 1))
            self._known[value] = _in_type(found or _ANY, value.dtype)
        return self._known[value]


def interval_of(value: Value) -> Interval:
    return Intervals()(value)


def _of_array(array: Array) -> Interval | None:
    if not array.size or np.isnan(low := array.min()):
        return None
    return Interval(low.item(), array.max().item())


def _in_type(found: Interval, dtype: int) -> Interval:
    """Floats round and overflow as the bounds do. Integers wrap around."""
    kind = numpy_type(dtype)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            low, high = np.array(found[:2], float).astype(kind).tolist()
        return Interval(low, high, found.may_be_nan)
    least, most = (np.iinfo(kind).min, np.iinfo(kind).max) if dtype in INTEGERS else (0, 1)
    return found if least <= found.low and found.high <= most else Interval(least, most)


def _hull(parts: Iterable[Interval]) -> Interval:
    lows, highs, nans = zip(*parts, strict=True)
    return Interval(min(lows), max(highs), any(nans))


def _of_result(node: Node, value: Value, of: Of) -> Interval | None:
    if node.op in MOVING:
        return of(node.input(0))
    if value is not node.output:
        return _positions(node, of) if node.op == "TopK" else None
    rule = _RULES.get(node.op)
    return _normalized(node, of) or (rule(node, of) if rule else None)


def _arithmetic(node: Node, of: Of) -> Interval | None:
    if not (a := of(node.input(0))).is_bounded or not (b := of(node.input(1))).is_bounded:
        return None
    if node.op == "Div" and b.low <= 0 <= b.high:
        return None
    divide: Callable[..., float] = operator.truediv if node.output.dtype in FLOATS else OPERATIONS["trunc"]
    function = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}.get(node.op, divide)
    corners = [function(p, q) for p in a[:2] for q in b[:2]]
    return Interval(min(corners), max(corners), a.may_be_nan or b.may_be_nan)


def _compared(node: Node, of: Of) -> Interval | None:
    if node.input(0).dtype in FLOATS:
        return None
    a, b = of(node.input(0)), of(node.input(1))
    if node.op == "Equal":
        return Interval(a.low == a.high == b.low == b.high, a.low <= b.high and b.low <= a.high)
    a, b = (b, a) if node.op.startswith("Greater") else (a, b)
    below = operator.le if node.op.endswith("OrEqual") else operator.lt
    return Interval(below(a.high, b.low), below(a.low, b.high))


def _logical(node: Node, of: Of) -> Interval:
    a, b, pick = of(node.input(0)), of(node.input(1)), min if node.op == "And" else max
    return Interval(pick(a.low, b.low), pick(a.high, b.high))


def _where(node: Node, of: Of) -> Interval:
    condition = of(node.input(0))
    return _hull(of(node.input(slot)) for slot, can in ((1, condition.high), (2, not condition.low)) if can)


def _cast(node: Node, of: Of) -> Interval | None:
    source = node.input(0)
    if source.dtype in FLOATS and node.output.dtype not in FLOATS:
        return None
    found = of(source)
    if node.output.dtype == TensorProto.BOOL:
        return Interval(not found.low <= 0 <= found.high, found.reach > 0)
    return found


def _dequantized(node: Node, of: Of) -> Interval | None:
    if node.input(0).dtype not in INTEGERS or not (scale := of(node.input(1))).is_bounded:
        return None
    least, most, _ = _in_type(_ANY, node.input(0).dtype)
    return _around_zero((most - least) * scale.reach, node.output.dtype, scale.may_be_nan)


def _filled(node: Node, of: Of) -> Interval | None:
    given = node.attr("value")
    return _of_array(given.numpy()) if given else Interval(0, 0)


def _range(node: Node, of: Of) -> Interval | None:
    if node.output.dtype in FLOATS:
        return None
    start, limit, delta = map(of, present(node.inputs))
    return Interval(start.low, max(start.low, limit.high - 1)) if delta.low > 0 else _hull([start, limit])


def _positions(node: Node, of: Of) -> Interval:
    shape = node.input(0).shape
    size = shape[node.attr("axis") % len(shape)] if shape else None
    return Interval(0, size - 1) if isinstance(size, int) and size else _SIZES


def _whole(node: Node, of: Of) -> Interval | None:
    """Of integers only, which neither round nor can be NaN."""
    x, shape = of(node.input(0)), node.input(0).static_shape
    if node.output.dtype not in INTEGERS or shape is None or 0 in shape:
        return None
    if node.op in ("CumSum", "ReduceSum"):
        return Interval(min(x.low, 0) * math.prod(shape), max(x.high, 0) * math.prod(shape))
    if node.op == "Mod":
        reach = of(node.input(1)).reach
        return Interval(0 if min(x.low, of(node.input(1)).low) >= 0 else -reach, reach)
    if node.op.startswith("Reduce"):
        return x
    picks = (max, min) if node.op == "Clip" else [max if node.op == "Max" else min] * len(node.inputs)
    for pick, other in zip(picks, node.inputs[1:], strict=False):
        x = Interval(pick(x.low, of(other).low), pick(x.high, of(other).high)) if other else x
    return x


def _product(node: Node, of: Of) -> Interval | None:
    a, b, shape = of(node.input(0)), of(node.input(1)), node.input(0).shape
    terms = shape[0 if node.attr("transA") else -1] if shape else None
    if not isinstance(terms, int) or not a.is_bounded or not b.is_bounded:
        return None
    bias = of(node.input(2)) if node.optional(2) else Interval(0, 0)
    if not bias.is_bounded:
        return None
    reach = terms * a.reach * b.reach * max(1, abs(node.attr("alpha", 1)))
    reach += bias.reach * abs(node.attr("beta", 1))
    return _around_zero(reach, node.output.dtype, a.may_be_nan or b.may_be_nan or bias.may_be_nan)


def _around_zero(reach: float, dtype: int, may_be_nan: bool) -> Interval | None:
    """Of a sum, in which infinities of both signs would make a NaN."""
    found = _in_type(Interval(-_MARGIN * reach, _MARGIN * reach, may_be_nan), dtype)
    return found if found.is_bounded else None


def _normalized(node: Node, of: Of) -> Interval | None:
    """Each of n numbers is at most √n times their root mean square."""
    if node.op in ("LayerNormalization", "RMSNormalization"):
        count = product((node.input(0).shape or ())[node.attr("axis") :])
        if not node.input(0).shape or not isinstance(count, int) or node.attr("epsilon") <= 0:
            return None
        gain, bias = of(node.input(1)), of(node.input(2)) if node.optional(2) else Interval(0, 0)
        return _around_zero(math.sqrt(count) * gain.reach + bias.reach, node.output.dtype, True)
    for x, root in _quotients(node):
        size = (x.shape or (None,))[-1]
        if isinstance(size, int) and _is_root_mean_square(root, x):
            return _around_zero(math.sqrt(size), node.output.dtype, True)
    return None


def _quotients(node: Node) -> Iterable[tuple[Value, Value]]:
    """The ways to read the node as a dividend and a divisor."""
    if node.op == "Div":
        yield node.input(0), node.input(1)
    for slot in (0, 1) if node.op == "Mul" else ():
        inverse = node.input(slot).made_by("Reciprocal", "Div")
        if inverse and (inverse.op == "Reciprocal" or number(inverse.input(0)) == 1):
            yield node.input(1 - slot), present(inverse.inputs)[-1]


def _is_root_mean_square(value: Value, x: Value) -> bool:
    """Whether it is √(mean(x²) + ε) over the last axis."""
    total = root.input(0).made_by("Add") if (root := value.made_by("Sqrt")) else None
    mean = total.input(0).made_by("ReduceMean") if total and (number(total.input(1)) or 0) > 0 else None
    if not mean or not mean.attr("keepdims") or integers(mean, "axes", 1) not in ([-1], [(x.rank or 0) - 1]):
        return False
    square = mean.input(0).made_by("Mul", "Pow")
    if square is None or square.input(0) is not x:
        return False
    return square.input(1) is x if square.op == "Mul" else number(square.input(1)) == 2


def _unary(function: Callable[[float, float], tuple[float, float]]) -> Callable[[Node, Of], Interval]:
    def rule(node: Node, of: Of) -> Interval:
        x = of(node.input(0))
        return Interval(*function(x.low, x.high), x.may_be_nan)

    return rule


def _wave(node: Node, of: Of) -> Interval:
    x = of(node.input(0))
    return Interval(-1, 1, x.may_be_nan or not x.is_bounded)


_RULES: dict[str, Callable[[Node, Of], Interval | None]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"), _compared),
    **dict.fromkeys(("ArgMax", "ArgMin"), _positions),
    **dict.fromkeys(("Clip", "CumSum", "Max", "Min", "Mod", "ReduceMax", "ReduceMin", "ReduceSum"), _whole),
    **dict.fromkeys(("NonZero", *SIZE_READERS), lambda node, of: _SIZES),
    **dict.fromkeys(("MatMul", "Gemm"), _product),
    **dict.fromkeys(("And", "Or"), _logical),
    **dict.fromkeys(("Sin", "Cos"), _wave),
    "Abs": _unary(lambda low, high: (0, max(-low, high))),
    "Cast": _cast,
    "Concat": lambda node, of: _hull(map(of, present(node.inputs))),
    "ConstantOfShape": _filled,
    "DequantizeLinear": _dequantized,
    "Neg": _unary(lambda low, high: (-high, -low)),
    "Not": _unary(lambda low, high: (not high, not low)),
    "Range": _range,
    "Relu": _unary(lambda low, high: (0, max(high, 0))),
    "Sigmoid": _unary(lambda low, high: (0, 1)),
    "Tanh": _unary(lambda low, high: (-1, 1)),
    "Where": _where,
}
