"""Sizes in floating-point arithmetic, tracked only while no rounding can change the result."""

from __future__ import annotations

import math
from dataclasses import dataclass

from optimizer.ir.dims import Dim, Monomial, evaluate, exact_quotient, from_terms, terms_of

_EXACT_INTEGERS = 1 << 24  # in float32
_LARGE_SIZE = 256
_HEADROOM = 16  # for sizes that are larger still


@dataclass(frozen=True, slots=True)
class Ratio:
    """A float that is `above / below`, or the float nearest to that."""

    above: Dim
    below: int = 1

    @property
    def is_rounded(self) -> bool:
        """One rounding cannot carry a quotient across an integer, but any further arithmetic can."""
        return self.below & (self.below - 1) != 0


def _reach(monomial: Monomial) -> int:
    if not monomial:
        return 1
    value = evaluate(from_terms({monomial: 1}), lambda symbol: max(_LARGE_SIZE, symbol.least))
    return _HEADROOM * max(1, abs(value))


def ratio(above: Dim, below: Dim = 1) -> Ratio | None:
    """In lowest terms, or None where float32 may not hold the numerator."""
    if not isinstance(below, int):
        quotient = exact_quotient(above, below)
        return None if quotient is None else ratio(quotient)
    if below == 0:
        return None
    common = math.gcd(below, *(c for _, c in terms_of(above))) * (1 if below > 0 else -1)
    terms = {m: c // common for m, c in terms_of(above)}
    magnitude = sum(abs(c) * _reach(monomial) for monomial, c in terms.items())
    if magnitude > _EXACT_INTEGERS or abs(below) > 1 << 64:
        return None
    return Ratio(from_terms(terms), below // common)


def from_float(number: float) -> Ratio | None:
    return ratio(*number.as_integer_ratio()) if math.isfinite(number) else None


def combine(op: str, a: Ratio, b: Ratio) -> Ratio | None:
    """Add, Sub, Mul or Div."""
    if a.is_rounded or b.is_rounded:
        return None
    if op == "Mul":
        return ratio(a.above * b.above, a.below * b.below)
    if op == "Div":
        return ratio(a.above * b.below, b.above * a.below)
    sign = 1 if op == "Add" else -1
    return ratio(a.above * b.below + sign * b.above * a.below, a.below * b.below)
