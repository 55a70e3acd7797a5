"""Simplifies the conversions in front of lowered operators, pair by pair."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node
from optimizer.ir.permutation import inverse, perm_of
from optimizer.passes.layout.functions import Kernel
from optimizer.passes.layout.names import BIAS, Layout, conversion_name, perm_between, transposed
from optimizer.passes.layout.operators import OPERATORS


def converted_inputs(lowered: Iterable[tuple[Node, Kernel]]) -> Iterator[tuple[Node, int, Layout]]:
    """The feature and filter inputs of lowered operators, as (operator, slot, layout)."""
    for node, kernel in lowered:
        for slot, layout in OPERATORS[kernel.op].inputs(kernel.rank, lowered=True).items():
            if layout != BIAS and node.optional(slot) is not None:
                yield node, slot, layout


def merge_all(rewriter: Rewriter, lowered: Iterable[tuple[Node, Kernel]]) -> None:
    for node, slot, layout in converted_inputs(lowered):
        while (encode := node.input(slot).made_by("Transpose")) and encode.input(0).made_by("Transpose"):
            if not rewriter.attempt(merge_conversions, encode, layout):
                break


@rule()
def merge_conversions(encode: Node, rewriter: Rewriter, target: Layout) -> Outcome:
    """Two conversions in a row vanish where they start and end in one layout, and are otherwise one."""
    decode = encode.input(0).made_by("Transpose")
    if decode is None or (first := perm_of(decode)) is None or (second := perm_of(encode)) is None:
        return None
    if not len(first) == len(second) == len(target) or rewriter.options.keeps_layout(decode):
        return None
    middle = transposed(target, inverse(second))
    source = transposed(middle, inverse(first))
    rewriter.match(decode)
    pair = f"{conversion_name(source, middle)} and {conversion_name(middle, target)}"
    if source == target:
        rewriter.replace(encode, decode.input(0))
        return f"The conversions {pair} cancel."
    perm = perm_between(source, target)
    rewriter.replace(encode, rewriter.add("Transpose", decode.input(0), perm=perm))
    return f"The conversions {pair} become {conversion_name(source, target)}, one Transpose {list(perm)}."
