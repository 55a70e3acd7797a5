"""Sizes: plain integers, or polynomials over factors. Equal expressions are equal sizes.

A factor is a symbol, or an operation that polynomials cannot express, such as a division.
`arithmetic` builds those, in canonical form. Both are interned, so that identity is equality.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from optimizer.ir.tensor import item_size

_MOST_TERMS = 1024


class Symbol:
    """A dimension of an input or, if `opaque`, a size that no formula gives."""

    __slots__ = ("interned", "key", "least", "name", "opaque", "symbols", "typical")
    weight = 1

    def __init__(self, id: int, name: str, typical: int = 64, opaque: bool = False) -> None:
        self.key: tuple[Any, ...] = (0, id)
        self.name = name
        self.typical = typical
        self.opaque = opaque
        self.least = 0  # a lower bound, raised where the model cannot run with less
        self.symbols: tuple[Symbol, ...] = (self,)
        # Interns the expressions whose first symbol this is. A global table would outlive the model.
        self.interned: dict[tuple[Any, ...], Expr] = {}

    def __str__(self) -> str:
        return self.name


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "floor": lambda a, b: a // b if b else 0,
    "trunc": _truncated,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


class Operation:
    """One of `OPERATIONS` on two sizes, of which one at least is no number."""

    __slots__ = ("a", "b", "key", "kind", "symbols", "weight")

    def __init__(self, kind: str, a: Dim, b: Dim) -> None:
        self.kind, self.a, self.b = kind, a, b
        # A truncation weighs more, so that an equal floor, which is simpler, is preferred.
        self.weight: int = 1 + (kind == "trunc") + weight(a) + weight(b)
        self.symbols: tuple[Symbol, ...] = tuple(dict.fromkeys((*symbols_of(a), *symbols_of(b))))
        self.key: tuple[Any, ...] = (self.weight, kind, sort_key(a), sort_key(b))

    @staticmethod
    def of(kind: str, a: Dim, b: Dim) -> Expr:
        known = (symbols_of(a) or symbols_of(b))[0].interned
        return known.get((kind, a, b)) or known.setdefault((kind, a, b), as_dim(Operation(kind, a, b)))

    def __str__(self) -> str:
        if self.kind not in ("floor", "trunc"):
            return f"{self.kind}({self.a}, {self.b})"
        a = str(self.a) if len(terms_of(self.a)) == 1 else f"({self.a})"
        b = str(self.b) if isinstance(self.b, int) or isinstance(as_factor(self.b), Symbol) else f"({self.b})"
        return f"{a}/{b}" if self.kind == "floor" else f"trunc({a}/{b})"


Factor = Symbol | Operation
Monomial = tuple[Factor, ...]  # sorted by key; a power repeats its factor
Terms = tuple[tuple[Monomial, int], ...]  # the highest degree first, and so the constant last


class Expr:
    """Never a constant: arithmetic returns an `int` wherever it can."""

    __slots__ = ("_products", "_sums", "_text", "symbols", "terms", "weight")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        factors = [factor for monomial, _ in terms for factor in monomial]
        self.symbols = tuple({symbol: None for factor in factors for symbol in factor.symbols})
        self.weight: int = sum(factor.weight for factor in factors)
        self._text = ""
        # Memoized, since the layers of a model repeat the same arithmetic.
        self._sums: dict[Dim, Dim] = {}
        self._products: dict[Dim, Dim] = {}

    @staticmethod
    def of(terms: Terms) -> Expr:
        known = terms[0][0][0].symbols[0].interned
        return known.get(terms) or known.setdefault(terms, Expr(terms))

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Dim):
            return NotImplemented
        if other not in self._sums:
            self._sums[other] = self._plus(other)
        return self._sums[other]

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Dim):
            return NotImplemented
        if other not in self._products:
            self._products[other] = self._times(other)
        return self._products[other]

    def _plus(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, coefficient in terms_of(other):
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return from_terms(terms)

    def _times(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return Expr.of(tuple((m, c * other) for m, c in self.terms)) if other else 0
        if len(self.terms) * len(other.terms) > _MOST_TERMS:
            raise OverflowError("the product of these sizes is too long to follow")
        terms: dict[Monomial, int] = {}
        for a, p in self.terms:
            for b, q in other.terms:
                monomial = tuple(sorted(a + b, key=lambda factor: factor.key))
                terms[monomial] = terms.get(monomial, 0) + p * q
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __str__(self) -> str:
        if not self._text:
            ordered = sorted(self.terms, key=lambda term: term[1] < 0)
            text = " ".join(f"{'-' if c < 0 else '+'} {_format_term(m, abs(c))}" for m, c in ordered)
            self._text = text[2:] if text[0] == "+" else f"-{text[2:]}"
        return self._text

    __repr__ = __str__


def _format_term(monomial: Monomial, coefficient: int) -> str:
    parts: list[Factor | int] = [*monomial] if coefficient == 1 and monomial else [coefficient, *monomial]
    divides = [isinstance(part, Operation) and part.kind == "floor" for part in parts]
    return "·".join(f"({p})" if d and len(parts) > 1 else str(p) for p, d in zip(parts, divides, strict=True))


Dim = int | Expr
Shape = tuple[Dim, ...]


def terms_of(dim: Dim) -> Terms:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim),) if dim else ()


def _term_order(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    return -len(term[0]), [factor.key for factor in term[0]]


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = [term for term in terms.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=_term_order)
    elif not kept:
        return 0
    return Expr.of(tuple(kept)) if kept[0][0] else kept[0][1]


def as_dim(factor: Factor) -> Expr:
    return Expr.of((((factor,), 1),))


def as_factor(dim: Dim) -> Factor | None:
    """The factor that a size consists of, if it is nothing more."""
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        monomial, coefficient = dim.terms[0]
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def constant_term(dim: Dim) -> int:
    if isinstance(dim, int):
        return dim
    monomial, coefficient = dim.terms[-1]
    return 0 if monomial else coefficient


def factors_of(dim: Dim) -> Iterator[Factor]:
    return (factor for monomial, _ in terms_of(dim) for factor in monomial)


def symbols_of(dim: Dim) -> tuple[Symbol, ...]:
    return dim.symbols if isinstance(dim, Expr) else ()


def weight(dim: Dim) -> int:
    """How long the expression is. Integers weigh nothing."""
    return dim.weight if isinstance(dim, Expr) else 0


def sort_key(dim: Dim) -> tuple[Any, ...]:
    return tuple((tuple(factor.key for factor in m), c) for m, c in terms_of(dim))


def symbol(id: int, name: str = "?", typical: int = 64) -> Expr:
    """A new size, equal to no other."""
    return as_dim(Symbol(id, name, typical))


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The `q` with a = q·b at all sizes, where one can be shown."""
    if b == 0:
        return None
    if a == b:
        return 1
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    divisor, scale = terms_of(b)[0]
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = terms_of(a)[0]
        rest = list(monomial)
        for factor in divisor:
            if factor not in rest:
                return None
            rest.remove(factor)
        if coefficient % scale:
            return None
        term = from_terms({tuple(rest): coefficient // scale})
        quotient, a = quotient + term, a - term * b
    return quotient


def evaluate(dim: Dim, size_of: Callable[[Symbol], int]) -> int:
    if isinstance(dim, int):
        return dim
    total = 0
    for monomial, term in dim.terms:
        for factor in monomial:
            if isinstance(factor, Symbol):
                term *= size_of(factor)
            else:
                term *= OPERATIONS[factor.kind](evaluate(factor.a, size_of), evaluate(factor.b, size_of))
        total += term
    return total


def typical_size(symbol: Symbol) -> int:
    # Scale up from a large lower bound: a model that needs 400 samples per frame is not run on 64.
    return symbol.typical if symbol.least <= max(1, symbol.typical // 2) else 16 * symbol.least


def nominal(dim: Dim) -> int:
    """A typical value, for costs only. It is 0 only for the size 0."""
    return dim if isinstance(dim, int) else max(1, evaluate(dim, typical_size))


def nominal_bytes(dtype: int, shape: Shape | None) -> int:
    return item_size(dtype) * (4096 if shape is None else math.prod(nominal(dim) for dim in shape))


def extra_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 to remove from `long` to get `short`, if there are such."""
    axes: list[int] = []
    for axis, dim in enumerate(long):
        matched = axis - len(axes)
        if short[matched : matched + 1] != (dim,):
            if dim != 1:
                return None
            axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else None


def contradict(a: Sequence[object], b: Sequence[object]) -> bool:
    """Whether two shapes differ in rank, or in a size that is fixed in both."""
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(isinstance(p, int) and isinstance(q, int) and p != q for p, q in pairs)


def format_shape(shape: Sequence[Dim | str] | None) -> str:
    return "?" if shape is None else f"[{', '.join(map(str, shape))}]"
