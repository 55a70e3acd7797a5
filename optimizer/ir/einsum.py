"""The equation of an Einsum."""

from collections.abc import Sequence

from optimizer.ir.graph import Node


def terms_of(einsum: Node, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A label for each axis of each operand and of the result. Those under an ellipsis are no letters."""
    left, arrow, result = "".join(einsum.attr("equation").split()).partition("->")
    terms, widest = [], 0
    for term, rank in zip(left.split(","), ranks, strict=True):
        width = rank - len(term) + 3 if "..." in term else 0
        terms.append(term.replace("...", _ellipsis(width)))
        widest = max(widest, width)
    if not arrow:
        result = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    return terms, result.replace("...", _ellipsis(widest))


def _ellipsis(width: int) -> str:
    """Private characters, numbered from the last axis, as broadcasting aligns them."""
    return "".join(chr(0xE000 + axis) for axis in reversed(range(width)))
