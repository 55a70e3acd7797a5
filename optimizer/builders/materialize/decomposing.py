"""Takes an expression apart into the operators that compute it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from optimizer.errors import Refusal
from optimizer.ir.dims import (
    Dim,
    Expr,
    Operation,
    Shape,
    as_dim,
    as_factor,
    constant_term,
    exact_quotient,
    factors_of,
    from_terms,
    terms_of,
)
from optimizer.shapes.arithmetic import floor_div
from optimizer.shapes.bounds import at_least


class Stages(NamedTuple):
    """A size as ((base · scale + offset) / divisor) · factor + shift."""

    base: Dim
    scale: int = 1
    offset: int = 0
    divisor: int = 1
    factor: int = 1
    shift: int = 0


# For each number of `Stages`: its operator, the same on sizes, and its neutral element.
STAGES: list[tuple[str, Callable[[Dim, int], Dim], int]] = [
    ("Mul", operator.mul, 1),
    ("Add", operator.add, 0),
    ("Div", floor_div, 1),
    ("Mul", operator.mul, 1),
    ("Add", operator.add, 0),
]


@lru_cache(maxsize=1024)
def _linear(dim: Dim) -> tuple[Dim, int, int]:
    """A dynamic size as base · scale + offset, with the simplest base."""
    offset = constant_term(dim)
    terms = terms_of(dim - offset)
    scale = math.gcd(*(c for _, c in terms)) * (1 if terms[0][1] > 0 else -1)
    return from_terms({m: c // scale for m, c in terms}), scale, offset


def _readings(dim: Expr) -> list[Stages]:
    """The ways to write a size in stages, the shortest first."""
    base, factor, shift = _linear(dim)
    readings = [Stages(dim), Stages(base, factor=factor, shift=shift)]
    inner = as_factor(base)
    if (
        isinstance(inner, Operation)
        and inner.kind == "floor"
        and isinstance(inner.b, int)
        and at_least(inner.a, 0)
    ):
        readings.append(Stages(*_linear(inner.a), inner.b, factor, shift))
    return readings


def bases_of(dim: Expr) -> list[Dim]:
    return list(dict.fromkeys(reading.base for reading in _readings(dim)))


def stages_of(sizes: Shape, held: Shape) -> list[Stages] | None:
    """Each size as `Stages` whose base is one of `held`."""
    stages = []
    for index, dim in enumerate(sizes):
        if isinstance(dim, int):  # any base will do, and the one in its place needs no Gather
            stages.append(Stages(held[index % len(held)], factor=0, shift=dim))
        elif (reading := next((each for each in _readings(dim) if each.base in held), None)) is not None:
            stages.append(reading)
        else:
            return None
    return stages


def _linear_factors(dim: Expr) -> Iterator[Dim]:
    """Each f + k that may divide a product, judging by its first term and the same term without f."""
    coefficients = dict(dim.terms)
    monomial, leading = dim.terms[0]
    for index, factor in enumerate(monomial):
        lower = coefficients.get(monomial[:index] + monomial[index + 1 :], 0)
        if lower and not lower % leading:
            yield as_dim(factor) + lower // leading


def last_operation(dim: Expr, known: Iterable[Dim], has_mod: bool) -> tuple[str, Dim, Dim]:
    """An operator, and two simpler operands from which it computes a size."""
    if (factor := as_factor(dim)) is not None:
        if not isinstance(factor, Operation):
            raise Refusal(f"the size {dim} cannot be read at this place")
        return _operator(factor), factor.a, factor.b
    divisions = [f for f in factors_of(dim) if isinstance(f, Operation) and f.kind == "floor"]
    for each in divisions if has_mod else ():
        if dim == each.a - each.b * as_dim(each) and at_least(each.b, 1):
            return "Mod", each.a, each.b
    # (h - 2)·(w - 2) is stored multiplied out.
    for size in chain(known, _linear_factors(dim)) if len(dim.terms) > 2 else ():
        if len(terms_of(size)) > 1 and isinstance(quotient := exact_quotient(dim, size), Expr):
            return "Mul", size, quotient
    base, scale, offset = _linear(dim)
    if offset:
        return ("Add", dim - offset, offset) if scale > 0 else ("Sub", offset, offset - dim)
    if scale != 1 and (len(dim.terms) == 1 or abs(scale) > 1):
        return "Mul", base, scale
    if len(dim.terms) == 1:
        monomial = dim.terms[0][0]
        return "Mul", as_dim(monomial[0]), from_terms({monomial[1:]: 1})
    monomial, coefficient = min(reversed(dim.terms), key=lambda term: term[1] > 0)
    last = from_terms({monomial: coefficient})
    return ("Add", dim - last, last) if coefficient > 0 else ("Sub", dim - last, -last)


def _operator(operation: Operation) -> str:
    kind, a, b = operation.kind, operation.a, operation.b
    if kind in ("min", "max"):
        return kind.capitalize()
    if kind == "broadcast" and at_least(a, 1) and at_least(b, 1):
        return "Max"
    # Div truncates, and crashes a runtime that meets a 0.
    if at_least(b, 1) and (kind == "trunc" or (kind == "floor" and at_least(a, 0))):
        return "Div"
    raise Refusal(f"no operator computes {operation} at all sizes")
