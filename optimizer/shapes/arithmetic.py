"""Division, remainder, minimum, maximum and broadcasting of sizes: exact, and in canonical form."""

from __future__ import annotations

import math

from optimizer.ir.dims import (
    OPERATIONS,
    Dim,
    Operation,
    as_dim,
    as_factor,
    constant_term,
    evaluate,
    exact_quotient,
    from_terms,
    sort_key,
    symbols_of,
    terms_of,
    weight,
)
from optimizer.shapes.bounds import at_least

_truncated = OPERATIONS["trunc"]


def floor_div(a: Dim, b: Dim) -> Dim:
    if isinstance(b, int):
        if isinstance(a, int) or b == 0:
            return constant_term(a) // b
        return _floor_by_constant(a, b) if b > 0 else _floor_by_constant(-a, -b)
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    a, b = _cancelled(a, b)
    return floor_div(a, b) if isinstance(b, int) else Operation.of("floor", a, b)


def _floor_by_constant(a: Dim, divisor: int) -> Dim:
    """Factors out the divisible terms. The rest starts positive, with a constant below the divisor."""
    whole = from_terms({m: _truncated(c, divisor) if m else c // divisor for m, c in terms_of(a)})
    rest = a - whole * divisor
    if isinstance(rest, int):
        return whole
    if rest.terms[0][1] < 0:
        return whole - _floor_by_constant(divisor - 1 - rest, divisor)
    common = math.gcd(divisor, *(c for m, c in rest.terms if m))
    rest, divisor = from_terms({m: c // common for m, c in rest.terms}), divisor // common
    offset = constant_term(rest)
    inner = as_factor(rest - offset)
    if isinstance(inner, Operation) and inner.kind == "floor" and isinstance(inner.b, int):
        return whole + _floor_by_constant(inner.a + offset * inner.b, inner.b * divisor)
    if at_least(divisor - rest, 1) and at_least(rest, 0):
        return whole
    return whole + Operation.of("floor", rest, divisor)


def _cancelled(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """The same fraction without the factors that both sides share."""
    common = math.gcd(*(c for _, c in (*terms_of(a), *terms_of(b))))
    candidates: list[Dim] = [common, *map(as_dim, terms_of(b)[0][0])]
    for shared in candidates:
        above, below = exact_quotient(a, shared), exact_quotient(b, shared)
        if above is not None and below is not None:
            a, b = above, below
    return a, b


def ceil_div(a: Dim, b: Dim) -> Dim:
    return floor_div(a + b - 1, b) if isinstance(b, int) and b > 0 else -floor_div(-a, b)


def trunc_div(a: Dim, b: Dim) -> Dim:
    """Rounds toward zero, as integer Div does."""
    if isinstance(b, int) and b < 0:
        return -trunc_div(a, -b)
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if at_least(b, 0):
        if at_least(a, 0):
            return floor_div(a, b)
        if at_least(-a, 0):
            return -floor_div(-a, b)
    if b == 0:
        raise ZeroDivisionError
    return Operation.of("trunc", a, b)


def modulo(a: Dim, b: Dim) -> Dim:
    """With the sign of the divisor, as Mod has it by default."""
    return a - b * floor_div(a, b)


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b - a, 0):
        return a
    return b if at_least(a - b, 0) else _commutative("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a - b, 0):
        return a
    return b if at_least(b - a, 0) else _commutative("max", a, b)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to. They are equal or one is 1, or else the model fails."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if weight(b) < weight(a):
        a, b = b, a
    if _prevails(a, b):
        return a
    return b if _prevails(b, a) else _commutative("broadcast", a, b)


def _prevails(a: Dim, b: Dim) -> bool:
    """Whether `a` is 1 only if `b` is."""
    if isinstance(a, int) or at_least(a, 2):
        return True
    factor = as_factor(a)
    if isinstance(factor, Operation):
        return factor.kind == "broadcast" and any(
            b == part or _prevails(part, b) for part in (factor.a, factor.b)
        )
    return symbols_of(b) == (factor,) and evaluate(b, lambda _: 1) == 1


def _commutative(kind: str, a: Dim, b: Dim) -> Dim:
    first, second = sorted((a, b), key=lambda dim: (isinstance(dim, int), sort_key(dim)))
    return Operation.of(kind, first, second)


def shortened(dim: Dim) -> Dim:
    """Applies x = x/2 + (x + 1)/2 where that leaves fewer terms, as in padding to an even size."""
    for monomial, coefficient in terms_of(dim):
        half = monomial[0] if len(monomial) == 1 and coefficient < 0 else None
        if (
            isinstance(half, Operation)
            and half.kind == "floor"
            and isinstance(half.b, int)
            and half.b % 2 == 0
        ):
            for numerator in (half.a, half.a - half.b // 2):
                halves = floor_div(numerator, half.b) + floor_div(numerator + half.b // 2, half.b)
                other = dim + coefficient * (floor_div(numerator, half.b // 2) - halves)
                if len(terms_of(other)) < len(terms_of(dim)):
                    return other
    return dim
