"""Reads a few arithmetic nodes as a polynomial, so that a formula matches however it is bracketed."""

from __future__ import annotations

import math
from collections import defaultdict

from onnx import TensorProto

from optimizer.ir.graph import Node, Value
from optimizer.passes.fusions.matching import previous_node, scalar

ARITHMETIC_OPS = ("Add", "Mul", "Div", "Pow")
# A coefficient for each product of values, which are sorted by id.
Polynomial = dict[tuple[Value, ...], float]
_DEEPEST = 5
_MOST_TERMS = 4


def term(*factors: Value) -> tuple[Value, ...]:
    return tuple(sorted(factors, key=lambda value: value.id))


def polynomial(node: Node, depth: int = _DEEPEST) -> Polynomial:
    """What a node computes from the nearest values that are shared or come from other operators."""
    opaque: Polynomial = {(node.output,): 1.0}
    if node.op not in ARITHMETIC_OPS or not depth:
        return opaque
    left, right = node.input(0), node.input(1)
    a = _operand(left, right, depth)
    if node.op in ("Add", "Mul"):
        b = _operand(right, left, depth)
        if node.op == "Add" and any(a[factors] * b.get(factors, 0) < 0 for factors in a):
            return opaque  # terms that cancel take digits with them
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


def _operand(value: Value, beside: Value, depth: int) -> Polynomial:
    if (constant := scalar(value, beside)) is not None:
        return {(): constant}
    maker = previous_node(value, *ARITHMETIC_OPS)
    return polynomial(maker, depth - 1) if maker else {(value,): 1.0}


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


def agree(found: Polynomial, wanted: Polynomial, dtype: int) -> bool:
    return found.keys() == wanted.keys() and all(is_close(found[t], wanted[t], dtype) for t in wanted)
