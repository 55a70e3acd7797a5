"""Groups of nodes as they read in a step's sentence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from optimizer.ir.graph import Node
from optimizer.phrases import counted, listed


def operators(nodes: Iterable[Node]) -> str:
    """Such as "3 Gather, 2 Shape and Concat", with the rarest left out of a long list."""
    kinds = Counter(node.op_type for node in nodes).most_common()
    words = [op if number == 1 else f"{number:,} {op}" for op, number in kinds]
    if len(kinds) > 5:
        words[4:] = [counted(sum(number for _, number in kinds[4:]), "other")]
    return listed(words)
