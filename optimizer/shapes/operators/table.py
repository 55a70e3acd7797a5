"""The table from an operator to the rule that gives the shapes of its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from optimizer.ir.graph import Node
from optimizer.shapes.arguments import Sizes

# One shape per output, from the first on. A rule raises `Unknown` where it cannot tell the rank.
SizeRule = Callable[[Node], Sequence[Sizes]]
SIZE_RULES: dict[str, SizeRule] = {}


def sizes(*ops: str) -> Callable[[SizeRule], SizeRule]:
    """Enter a rule for these operators. One text may name several, separated by spaces."""

    def enter(function: SizeRule) -> SizeRule:
        SIZE_RULES.update(dict.fromkeys(" ".join(ops).split(), function))
        return function

    return enter
