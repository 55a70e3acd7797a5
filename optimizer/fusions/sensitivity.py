"""Readers close by that make a large difference of a tiny one, such as the last digit or the sign of 0."""

from __future__ import annotations

from collections.abc import Callable, Set

from optimizer.cleanup.kernels import FLOATS
from optimizer.errors import Refusal
from optimizer.fusions.matching import number
from optimizer.graph import Node, Value
from optimizer.schemas import RESHAPING_OPS

_PASS_ZERO_ON = RESHAPING_OPS | {
    *("Mul", "Div", "Neg", "Sqrt", "Cast"),
    *("Transpose", "Identity", "Slice", "Concat"),
}
_PASS_DIGITS_ON = _PASS_ZERO_ON | {"Abs", "Add", "Clip", "Expand", "Gather", "Max", "Min", "Relu", "Sub"}
_STEPS = frozenset(
    {
        *("Ceil", "Floor", "Mod", "Range", "Round", "Sign"),
        *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    }
)
_LOOKAHEAD = 16


def _reader(value: Value, through: Set[str], wanted: Callable[[Node, int], bool]) -> Node | None:
    values = [value]
    for each in values:  # grows on the way
        for node, slot in each.uses:
            if wanted(node, slot):
                return node
            if node.op in through and len(values) < _LOOKAHEAD:
                values.append(node.output)
    return None


def _divides(node: Node, slot: int) -> bool:
    if node.op == "Pow":
        return slot == 0 and (number(node.input(1)) or -1) < 0
    return (node.op, slot) in (("Div", 1), ("Reciprocal", 0))


def _jumps(node: Node, slot: int) -> bool:
    if node.op in ("Cast", "CastLike"):
        return slot == 0 and node.output.dtype not in FLOATS
    return slot > 0 if node.op in ("Resize", "Upsample") else node.op in _STEPS


def divider_of(value: Value) -> Node | None:
    """A node that divides by the value, and so makes -inf of -0."""
    return _reader(value, _PASS_ZERO_ON, _divides)


def refuse_if_digits_count(value: Value) -> None:
    """41 · (1 / 41) is just below 1, and a Floor makes 0 of it."""
    if node := _reader(value, _PASS_DIGITS_ON, _jumps):
        raise Refusal(f"the last digit could change, and {node.label} can make a whole step of that")
