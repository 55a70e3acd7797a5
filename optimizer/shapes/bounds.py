"""Lower and upper bounds of symbolic sizes. A dimension may be 0 unless the model shows otherwise."""

from __future__ import annotations

import math
from bisect import bisect_left
from functools import lru_cache

from optimizer.ir.dims import (
    OPERATIONS,
    Dim,
    Factor,
    Operation,
    Symbol,
    as_dim,
    evaluate,
    symbols_of,
    terms_of,
)

Interval = tuple[float, float]  # integers, or infinite

_EXPANSIONS = 5  # operations that one proof may look into
_SIZES = range(2**31)


def at_least(dim: Dim, bound: int, smallest: int = 0) -> bool:
    """Whether dim ≥ bound can be shown, given that no symbol is below `smallest`."""
    if isinstance(dim, int):
        return dim >= bound
    return _at_least(dim, bound, smallest, *[symbol.least for symbol in dim.symbols])


@lru_cache(maxsize=1024)
def _at_least(dim: Dim, bound: int, smallest: int, *_least_sizes: int) -> bool:
    """The symbols' lower bounds are part of the cache key, since the answer depends on them."""
    return _proves(dim - bound, smallest, _EXPANSIONS)


def differ(a: Dim, b: Dim) -> bool:
    """Whether a ≠ b at all sizes."""
    return at_least(a - b, 1) or at_least(b - a, 1)


def _proves(dim: Dim, smallest: int, budget: int) -> bool:
    """Whether dim ≥ 0. Intervals lose that h and h/2 are correlated, so operations are expanded."""
    if _interval(dim, smallest)[0] >= 0:
        return True
    linear = [(m[0], c) for m, c in terms_of(dim) if len(m) == 1 and isinstance(m[0], Operation)]
    if not budget or not linear:
        return False
    operation, c = linear[-1]
    rest, a, b = dim - c * as_dim(operation), operation.a, operation.b
    if operation.kind == "floor" and isinstance(b, int):
        # b·(a/b) lies between a - (b - 1) and a, and an integer above -1 is at least 0.
        scaled = b * rest + c * (a - (b - 1) if c > 0 else a)
        return _proves(scaled + (b - 1), smallest, budget - 1)
    if operation.kind in ("min", "max", "broadcast"):
        either = operation.kind == ("max" if c > 0 else "min")
        cases = (_proves(rest + c * operand, smallest, budget - 1) for operand in (a, b))
        return any(cases) if either else all(cases)
    return False


def _interval(dim: Dim, smallest: int) -> Interval:
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms_of(dim):
        span: Interval = (coefficient, coefficient)
        for factor in monomial:
            corners = [p * q if p and q else 0 for q in _factor_interval(factor, smallest) for p in span]
            span = min(corners), max(corners)
        low, high = low + span[0], high + span[1]
    return low, high


def _factor_interval(factor: Factor, smallest: int) -> Interval:
    if isinstance(factor, Symbol):
        return max(factor.least, smallest), math.inf
    (a_low, a_high), (b_low, b_high) = _interval(factor.a, smallest), _interval(factor.b, smallest)
    if factor.kind == "min":
        return min(a_low, b_low), min(a_high, b_high)
    if factor.kind == "max":
        return max(a_low, b_low), max(a_high, b_high)
    if factor.kind == "broadcast":
        return max(0, min(a_low, b_low)), max(a_high, b_high)
    if isinstance(factor.b, int):
        divide = OPERATIONS[factor.kind]
        low, high = (end if math.isinf(end) else divide(int(end), factor.b) for end in (a_low, a_high))
        return low, high
    return (0, a_high) if a_low >= 0 and b_low >= 0 else (-math.inf, math.inf)


def _never_falls(dim: Dim) -> bool:
    def is_rising(factor: Factor) -> bool:
        if isinstance(factor, Symbol):
            return True
        if factor.kind in ("min", "max"):
            return _never_falls(factor.a) and _never_falls(factor.b)
        return factor.kind in ("floor", "trunc") and isinstance(factor.b, int) and _never_falls(factor.a)

    return all(len(m) == 1 and c > 0 and is_rising(m[0]) for m, c in terms_of(dim) if m)


def require(dim: Dim, bound: int) -> bool:
    """Note that the model fails unless dim ≥ bound. Says whether that raised the least size of a symbol."""
    symbols = symbols_of(dim)
    if len(symbols) == 1 and _never_falls(dim):
        (only,) = symbols
        if evaluate(dim, lambda _: only.least) >= bound:
            return False
        least = bisect_left(_SIZES, bound, key=lambda size: evaluate(dim, lambda _: size))
        if least in _SIZES:
            only.least = least
        return least in _SIZES
    if symbols and bound > 0 and len(terms := terms_of(dim)) == 1 and len(terms[0][0]) > 1:
        factors = [as_dim(factor) for factor in terms[0][0]]
        return sum(require(factor, 1) for factor in factors if at_least(factor, 0)) > 0
    return False
