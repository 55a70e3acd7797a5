"""Sizes: plain integers, or polynomials over symbols. Equal expressions are equal sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from optimizer.tensor import item_size


@dataclass(frozen=True, order=True)
class Symbol:
    id: int
    name: str
    nominal: int


Monomial = tuple[Symbol, ...]


@dataclass(frozen=True)
class Expr:
    """Never a constant: arithmetic returns an `int` wherever it can."""

    terms: tuple[tuple[Monomial, int], ...]

    def __mul__(self, other: Dim) -> Dim:
        terms: Counter[Monomial] = Counter()
        for a, p in self.terms:
            for b, q in _terms(other):
                terms[tuple(sorted(a + b))] += p * q
        return _dim(terms)

    __rmul__ = __mul__

    def __str__(self) -> str:
        return " + ".join("·".join([str(c)] * (c != 1) + [s.name for s in m]) for m, c in self.terms)


Dim = int | Expr
Shape = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), dim),)


def _dim(terms: Mapping[Monomial, int]) -> Dim:
    kept = sorted((m, c) for m, c in terms.items() if c)
    return Expr(tuple(kept)) if any(m for m, _ in kept) else sum(c for _, c in kept)


def symbol(id: int, name: str = "?", nominal: int = 64) -> Dim:
    return _dim({(Symbol(id, name, nominal),): 1})


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The `q` with a = q·b at all sizes, where one can be shown."""
    if a == b:
        return 1
    if len(_terms(b)) != 1 or b == 0:
        return None
    ((factors, coefficient),) = _terms(b)
    if any(c % coefficient or Counter(factors) - Counter(m) for m, c in _terms(a)):
        return None
    return _dim({tuple((Counter(m) - Counter(factors)).elements()): c // coefficient for m, c in _terms(a)})


def nominal(dim: Dim) -> int:
    """A typical value, for costs only."""
    return sum(c * math.prod(s.nominal for s in m) for m, c in _terms(dim))


def nominal_bytes(dtype: int, shape: Shape | None) -> int:
    return item_size(dtype) * (4096 if shape is None else math.prod(nominal(dim) for dim in shape))


def format_shape(shape: Shape | None) -> str:
    return "?" if shape is None else f"[{', '.join(map(str, shape))}]"
