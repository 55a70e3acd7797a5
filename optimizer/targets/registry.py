"""The conditions and patterns that a target file can name. `reading.py` imports their modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from optimizer.ir.graph import Node
from optimizer.ir.view import GraphView

Condition = Callable[[Node, GraphView], str | None]  # its objection to the node
Membership = Callable[[Node, GraphView], bool]  # whether the node is part of a pattern
Finder = Callable[[Node, GraphView], Sequence[Node]]  # the nodes of a pattern around its root, or none


class FusedPattern(NamedTuple):
    phrase: str
    roots: tuple[str, ...]
    find: Finder
    operator: str  # the standard operator that may take its place, if there is one


CONDITIONS: dict[str, Condition] = {}  # for `unless` and `fails_if`
ONLY_FOR: dict[str, set[str]] = {}  # the conditions that read what only these operators have
PATTERNS: dict[str, Membership] = {}  # for `only_in` and `always_in`; a docstring completes "only inside …"
FUSED: dict[str, FusedPattern] = {}  # for `fuses`


def condition(*only_for: str) -> Callable[[Condition], Condition]:
    def enter(function: Condition) -> Condition:
        if only_for:
            ONLY_FOR[function.__name__] = set(only_for)
        return CONDITIONS.setdefault(function.__name__, function)

    return enter


def pattern(function: Membership) -> Membership:
    return PATTERNS.setdefault(function.__name__, function)


def fused(phrase: str, *roots: str, operator: str = "") -> Callable[[Finder], Finder]:
    return lambda find: FUSED.setdefault(find.__name__, FusedPattern(phrase, roots, find, operator)).find
