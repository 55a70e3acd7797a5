"""Tree patterns over a graph view, such as `Mul(x, Add(Erf(x), 1)) | Gelu(x)`.

A pattern matches a value and what it is computed from. It says nothing of who else reads the values inside.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

from optimizer.ir.graph import Node, Value
from optimizer.ir.operands import number
from optimizer.ir.traits import COMMUTATIVE
from optimizer.ir.view import GraphView


class Match(NamedTuple):
    values: Mapping[str, Value]  # by the names in the pattern
    nodes: tuple[Node, ...] = ()  # each before its operands
    error: float = 0  # relative, of the constant that is farthest from its number in the pattern

    def node(self, name: str) -> Node:
        producer = self.values[name].producer
        assert producer is not None, f"{name} names no operator"
        return producer


class Pattern:
    """By itself, it matches any value."""

    def match(self, value: Value, view: GraphView, tolerance: float = 0, **known: Value) -> Match | None:
        """The first match, with some names bound beforehand. Alternatives are tried from the left."""
        matches = self.extend(Match(known), value, view)
        return next((each for each in matches if each.error <= tolerance), None)

    def extend(self, match: Match, value: Value, view: GraphView) -> Iterator[Match]:
        yield match

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)

    def named(self, name: str) -> Pattern:
        """A name that occurs twice stands for the same value."""
        return _Named(name, self)


ANY = Pattern()


class Op(Pattern):
    """One of `ops`, separated by spaces, with these first inputs. A number stands for a constant."""

    def __init__(self, ops: str, *operands: Pattern | float, ordered: bool = False) -> None:
        self._ops = ops.split()
        self._operands = [each if isinstance(each, Pattern) else _Number(each) for each in operands]
        self._ordered = ordered  # even where the operator commutes

    def extend(self, match: Match, value: Value, view: GraphView) -> Iterator[Match]:
        if (node := value.made_by(*self._ops)) is None:
            return
        inputs = view.inputs(node)
        commutes = node.op in COMMUTATIVE and not self._ordered and self._operands and len(inputs) == 2
        for order in (inputs, inputs[::-1]) if commutes else (inputs,):
            matches = [Match(match.values, (*match.nodes, node), match.error)]
            for pattern, operand in zip(self._operands, chain(order, repeat(None)), strict=False):
                matches = [m for each in matches if operand for m in pattern.extend(each, operand, view)]
            yield from matches


class _Number(Pattern):
    def __init__(self, wanted: float) -> None:
        self._wanted = wanted

    def extend(self, match: Match, value: Value, view: GraphView) -> Iterator[Match]:
        if (found := number(value)) is not None and math.isfinite(found):
            error = abs(found - self._wanted) / (max(abs(found), abs(self._wanted)) or 1)
            yield Match(match.values, match.nodes, max(match.error, error))


class _Named(Pattern):
    def __init__(self, name: str, pattern: Pattern) -> None:
        self._name, self._pattern = name, pattern

    def extend(self, match: Match, value: Value, view: GraphView) -> Iterator[Match]:
        if match.values.get(self._name, value) is value:
            bound = Match({**match.values, self._name: value}, match.nodes, match.error)
            yield from self._pattern.extend(bound, value, view)


class _Either(Pattern):
    def __init__(self, *alternatives: Pattern) -> None:
        self._alternatives = alternatives

    def extend(self, match: Match, value: Value, view: GraphView) -> Iterator[Match]:
        for pattern in self._alternatives:
            yield from pattern.extend(match, value, view)


Var = ANY.named
Add, Div, Mul, Sub = (partial(Op, op) for op in ("Add", "Div", "Mul", "Sub"))
