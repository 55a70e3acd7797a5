"""The elements of small tensors that are computed from sizes, as exact expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.ir.dims import Dim, Expr, product, terms_of, weight
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import Array
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.shapes import arithmetic
from optimizer.shapes.arguments import INTEGER_RANGES, RATIO_TYPES, Unknown, content_of, objects, shape_of
from optimizer.shapes.bounds import at_least, differ
from optimizer.shapes.operators.elementwise import reduced_axes
from optimizer.shapes.operators.indexing import cuts, slice_length
from optimizer.shapes.operators.reshapes import read_axes
from optimizer.shapes.ratios import Ratio, combine, ratio

HEAVIEST = 120  # longer expressions are dropped, so that time stays linear in the graph

# Coefficients up to these leave room for any realistic size, so nothing overflows.
_LARGEST_COEFFICIENT: dict[int, int] = {TensorProto.INT64: 1 << 30, TensorProto.INT32: 1 << 20}


def _operand(value: Value) -> Array:
    if (content := content_of(value)) is not None:
        return content
    shape = value.static_shape
    if shape is None or np.prod(shape, dtype=float) > 1024:
        raise Unknown
    return np.full(shape, None, object)


def _first(node: Node) -> Array:
    return _operand(node.input(0))


def _fixed(content: Array) -> Array:
    if not all(isinstance(element, int) for element in content.flat):
        raise Unknown
    return content.astype(np.int64)


def _slice(node: Node) -> Array:
    content = _first(node)
    for cut in cuts(node):
        size = content.shape[cut.axis]
        length = slice_length(cut, size)
        if not (isinstance(cut.start, int) and isinstance(cut.step, int) and isinstance(length, int)):
            raise Unknown
        start = min(max(cut.start + size * (cut.start < 0), 0), size - 1)
        content = content.take(np.array([start + i * cut.step for i in range(length)], int), cut.axis)
    return content


def _reduction(function: Callable[[Dim, Dim], Dim]) -> Callable[[Node], Any]:
    def rule(node: Node) -> Any:
        content, axes = _first(node), reduced_axes(node)
        if len(axes) != content.ndim or not content.size or not all(isinstance(e, Dim) for e in content.flat):
            raise Unknown
        return reduce(function, content.flat)

    return rule


def _matrix_product(node: Node) -> Any:
    a, b = _first(node), _operand(node.input(1))
    if max(a.ndim, b.ndim) > 2 or not all(isinstance(element, Dim) for element in (*a.flat, *b.flat)):
        raise Unknown
    return np.dot(a, b)


def _filled(node: Node) -> Any:
    fill = node.attr("value")
    if fill is None or fill.dtype not in INTEGER_RANGES:
        raise Unknown
    return [int(fill.numpy().item())] * int(np.prod(node.output.static_shape or ()))


def _range(node: Node) -> Any:
    start, delta = _first(node).item(), _operand(node.input(2)).item()
    if not isinstance(start, Dim) or not isinstance(delta, Dim):
        raise Unknown
    return [start + i * delta for i in range(_operand(node.output).size)]


# Each gives the elements of the first output in order. Their shape is known already.
_MOVES: dict[str, Callable[[Node], Any]] = {
    "Shape": lambda node: shape_of(node)[read_axes(node)],
    "Size": lambda node: product(shape_of(node)),
    **dict.fromkeys((*RESHAPING_OPS, "Identity"), _first),
    "Concat": lambda node: np.concatenate([_operand(v) for v in present(node.inputs)], node.attr("axis")),
    "ConstantOfShape": _filled,
    "Expand": lambda node: np.broadcast_to(_first(node), _operand(node.output).shape),
    "Gather": lambda node: _first(node).take(_fixed(_operand(node.input(1))), node.attr("axis")),
    "MatMul": _matrix_product,
    "Range": _range,
    "ReduceMax": _reduction(arithmetic.maximum),
    "ReduceMin": _reduction(arithmetic.minimum),
    "ReduceProd": _reduction(operator.mul),
    "ReduceSum": _reduction(operator.add),
    "Slice": _slice,
    "Tile": lambda node: np.tile(_first(node), _fixed(_operand(node.input(1)))),
    "Transpose": lambda node: _first(node).transpose(node.attr("perm")),
}


def _decided(true: bool, false: bool) -> int | None:
    return 1 if true else 0 if false else None


def _less(a: Dim, b: Dim) -> int | None:
    return _decided(at_least(b - a, 1), at_least(a - b, 0))


def _power(a: Dim, b: Dim) -> Dim | None:
    exact = isinstance(b, int) and 0 <= b <= 2 and not (isinstance(a, int) and abs(a) > 1 << 26)
    return product([a] * b) if exact and isinstance(b, int) else None


_ON_INTEGERS: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: arithmetic.maximum(a, -a),
    "Add": lambda a, b: arithmetic.shortened(a + b),
    "And": operator.mul,
    "Div": arithmetic.trunc_div,
    "Equal": lambda a, b: _decided(a == b, differ(a, b)),
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Less": _less,
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "Max": lambda *operands: reduce(arithmetic.maximum, operands),
    "Min": lambda *operands: reduce(arithmetic.minimum, operands),
    "Mod": arithmetic.modulo,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": max,
    "Pow": _power,
    "Sub": lambda a, b: arithmetic.shortened(a - b),
    "Xor": operator.xor,
}


def _cast(element: Dim | Ratio, dtype: int) -> Dim | Ratio | None:
    if dtype == TensorProto.BOOL:
        number = element.above if isinstance(element, Ratio) else element
        return _decided(differ(number, 0), number == 0)
    if dtype in RATIO_TYPES:
        if isinstance(element, Ratio):
            return None if element.is_rounded else element
        return ratio(element)
    return arithmetic.trunc_div(element.above, element.below) if isinstance(element, Ratio) else element


def _on_floats(op: str, operands: list[Ratio]) -> Ratio | None:
    first = operands[0]
    if op in ("Add", "Sub", "Mul", "Div"):
        return combine(op, first, operands[1])
    if op in ("Floor", "Ceil"):
        return Ratio(
            (arithmetic.floor_div if op == "Floor" else arithmetic.ceil_div)(first.above, first.below)
        )
    if op == "Neg":
        return Ratio(-first.above, first.below)
    if op in ("Min", "Max") and len(operands) == 2 and not any(each.is_rounded for each in operands):
        second = operands[1]
        extreme = _ON_INTEGERS[op](first.above * second.below, second.above * first.below)
        return None if extreme is None else ratio(extreme, first.below * second.below)
    return None


def _element(node: Node, operands: list[Any]) -> Any:
    op = node.op
    if op == "Where":
        condition, a, b = operands
        return a if condition == 1 or a == b else b if condition == 0 else None
    if op in ("Cast", "CastLike"):
        return None if operands[0] is None else _cast(operands[0], node.output.dtype)
    if all(isinstance(operand, Ratio) for operand in operands):
        return _on_floats(op, operands)
    if not all(isinstance(operand, Dim) for operand in operands):
        return None
    if op == "Mod" and node.attr("fmod"):
        return operands[0] - operands[1] * arithmetic.trunc_div(*operands)
    return _ON_INTEGERS[op](*operands)


def _fitting(element: Any, dtype: int) -> Any:
    """The element, unless its type may not hold it."""
    if isinstance(element, int):
        return element if element in INTEGER_RANGES[dtype] else None
    if isinstance(element, Expr):
        largest = max(abs(coefficient) for _, coefficient in terms_of(element))
        return (
            element if largest <= _LARGEST_COEFFICIENT.get(dtype, 0) and weight(element) <= HEAVIEST else None
        )
    return None if isinstance(element, Ratio) and weight(element.above) > HEAVIEST else element


_ELEMENTWISE = frozenset({*_ON_INTEGERS, "Cast", "CastLike", "Ceil", "Floor", "Where"})
_MAY_GROW = _ELEMENTWISE | {"MatMul", "Range", "ReduceProd", "ReduceSum", "Size"}
CONTENT_OPS = _ELEMENTWISE | {*_MOVES, "Split"}


def evaluate_contents(node: Node) -> list[Array]:
    """The elements of the outputs of a node in `CONTENT_OPS`, whose shapes are fixed and small."""
    if node.op == "Split":
        axis = node.attr("axis")
        ends = np.cumsum([_operand(value).shape[axis] for value in node.outputs])
        return np.split(_first(node), ends[:-1], axis)
    shape = node.output.static_shape
    assert shape is not None
    if node.op in _ELEMENTWISE:
        inputs = node.inputs[:1] if node.op == "CastLike" else node.inputs
        operands = [_operand(value) for value in present(inputs)]
        columns = [(a if a.shape == shape else np.broadcast_to(a, shape)).flat for a in operands]
        found = [_element(node, list(row)) for row in zip(*columns, strict=True)]
    else:
        moved = _MOVES[node.op](node)
        moved = moved.flat if isinstance(moved, np.ndarray) else moved
        found = list(moved) if isinstance(moved, np.flatiter | list | tuple) else [moved]
    if node.op in _MAY_GROW:
        found = [_fitting(element, node.output.dtype) for element in found]
    if found and all(element is None for element in found):
        raise Unknown
    return [objects(found, shape)]
