"""Reads a few arithmetic nodes as a polynomial, so that a formula matches however it is bracketed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection

from onnx import TensorProto

from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import scalar

# A coefficient for each product of values, which are sorted by id.
Polynomial = dict[tuple[Value, ...], float]
_MOST_TERMS = 4


def term(*factors: Value) -> tuple[Value, ...]:
    return tuple(sorted(factors, key=lambda value: value.id))


def polynomial(value: Value, nodes: Collection[Node]) -> Polynomial:
    """What these nodes compute for the value. Whatever they read from outside is a variable."""
    opaque: Polynomial = {(value,): 1.0}
    if (node := value.made_by("Add", "Mul", "Div", "Pow")) is None or node not in nodes:
        return opaque
    left, right = node.input(0), node.input(1)
    a = _operand(left, right, nodes)
    if node.op in ("Add", "Mul"):
        b = _operand(right, left, nodes)
        if node.op == "Add" and any(a[factors] * b.get(factors, 0) < 0 for factors in a):
            return opaque  # cancellation loses precision, which the fused operator would not
        result = _sum(a, b) if node.op == "Add" else _product(a, b)
    elif not (constant := scalar(right, left)):
        return opaque
    elif node.op == "Div":
        result = _product(a, {(): 1 / constant})
    elif constant in (2, 3):
        result = _product(a, a if constant == 2 else _product(a, a))
    else:
        return opaque
    return result if len(result) <= _MOST_TERMS else opaque


def _operand(value: Value, beside: Value, nodes: Collection[Node]) -> Polynomial:
    return polynomial(value, nodes) if (constant := scalar(value, beside)) is None else {(): constant}


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    return {factors: a.get(factors, 0) + b.get(factors, 0) for factors in a | b}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for these, p in a.items():
        for those, q in b.items():
            result[term(*these, *those)] += p * q
    return dict(result)


def is_close(a: float, b: float, dtype: int) -> bool:
    """Whether two coefficients differ by no more than their rounding to that type explains."""
    return math.isclose(a, b, rel_tol=2e-3 if dtype == TensorProto.FLOAT16 else 1e-5)


def computes(value: Value, nodes: Collection[Node], wanted: Polynomial) -> bool:
    found = polynomial(value, nodes)
    return found.keys() == wanted.keys() and all(is_close(found[t], wanted[t], value.dtype) for t in wanted)
