"""Operands that are expanded or filled explicitly, where broadcasting or a default does the same."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, present
from optimizer.ir.traits import BROADCASTING, RECURRENT, VARIADIC
from optimizer.passes.fusions.fillings import filling
from optimizer.passes.fusions.matching import holds_sizes, spans

_INITIAL_STATES = (5, 6)
_MASK = 3


@rule(*sorted(BROADCASTING - VARIADIC))
def shrink_broadcast_operand(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator that broadcasts needs no Expand before it, and no tensor filled with one number."""
    operands = present(node.inputs)
    for slot, value in enumerate(operands):
        maker = value.producer
        if maker is None or value.const or holds_sizes(node):
            continue
        others = [other.shape for other in operands[:slot] + operands[slot + 1 :]]
        if (fill := filling(value)) is not None and spans(others, node.output.shape):
            rewriter.match(maker)
            rewriter.set_input(node, slot, rewriter.constant(fill))
            return (
                f"Every element from {maker.label} is {fill.item():g}, so {node.label} reads that one number."
            )
        source = maker.input(0) if maker.op == "Expand" else None
        if source and source.shape is not None and spans([*others, source.shape], node.output.shape):
            rewriter.match(maker)
            rewriter.set_input(node, slot, source)
            return f"{node.label} broadcasts by itself, so it reads the input of {maker.label}."
    return None


@rule(*sorted(RECURRENT))
def drop_zero_state(node: Node, rewriter: Rewriter) -> Outcome:
    """A recurrent layer starts from zeros by default, so nothing needs to build them."""
    zeros = [slot for slot in _INITIAL_STATES if (state := node.optional(slot)) and filling(state) == 0]
    if not zeros:
        return None
    rewriter.edit(node, [None if slot in zeros else value for slot, value in enumerate(node.inputs)])
    return f"{node.label} starts from zeros by default, so the zeros that it was given go."


@rule("Attention")
def drop_idle_mask(node: Node, rewriter: Rewriter) -> Outcome:
    """A mask of zeros, or one that is true everywhere, hides nothing from an Attention."""
    mask, keys = node.optional(_MASK), node.input(1).shape
    if mask is None or (fill := filling(mask)) is None or fill != (fill.dtype == bool):
        return None
    if node.optional(_MASK + 1) or not keys or (mask.shape or ())[-1:] != keys[-2:-1]:
        return Refusal("its mask is not known to be as long as the keys, and a shorter one hides the rest")
    rewriter.edit(node, [None if slot == _MASK else value for slot, value in enumerate(node.inputs)])
    return f"The mask of {node.label} hides nothing, so it goes."


RULES = (shrink_broadcast_operand, drop_zero_state, drop_idle_mask)
