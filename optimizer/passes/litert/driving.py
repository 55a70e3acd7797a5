"""The order of the lowering.

Operators on images go first, so that the other passes place the Transposes around them. All others stay
standard until no pass has work left, since no rule knows a built-in.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.worklist import apply_rules
from optimizer.ir.graph import Node
from optimizer.passes.layout.free_ports import tell_saving
from optimizer.passes.litert import fusing, preparing, tuning
from optimizer.passes.litert.aliasing import copy_shared_operand
from optimizer.passes.litert.images import lower_image_operator
from optimizer.passes.litert.infinities import keep_infinities, restore_infinity, restore_nan
from optimizer.passes.litert.leftovers import remark_on_leftovers
from optimizer.passes.litert.operators import LOOKING_UP, lower_to_builtin
from optimizer.passes.litert.quantized.driving import LOWERING_RULES, lower_quantized
from optimizer.passes.litert.weights.driving import keep_float16_weights, keep_weight_in_float16
from optimizer.passes.transposes.blockers import Remaining, remaining_transposes


def _run(rewriter: Rewriter) -> None:
    apply_rules(rewriter, [*preparing.RULES, lower_image_operator])


def _conclude(rewriter: Rewriter) -> None:
    tell_saving(rewriter)
    explained = remaining_transposes(rewriter.trace, rewriter.options)
    nodes = rewriter.graph.sorted_nodes()
    first = [node for node in reversed(nodes) if node.op in LOOKING_UP]
    for node in (*first, *(node for node in nodes if node.op not in LOOKING_UP)):
        if node.alive and lower_to_builtin.is_for(node.op):
            rewriter.attempt(lower_to_builtin, node)
    apply_rules(rewriter, fusing.RULES)
    apply_rules(rewriter, [*tuning.RULES, fusing.reshape_once])
    keep_infinities(rewriter)
    lower_quantized(rewriter)
    keep_float16_weights(rewriter)
    apply_rules(rewriter, [tuning.fold_into_dense])  # now, or float16 would no longer hold those weights
    # Any of those steps may have had to give an output a node of its own.
    apply_rules(
        rewriter, [lower_to_builtin], [n for n in rewriter.graph.sorted_nodes() if n.op == "Identity"]
    )
    apply_rules(rewriter, [copy_shared_operand])
    _keep_reasons(rewriter, explained)
    remark_on_leftovers(rewriter)


def _keep_reasons(rewriter: Rewriter, explained: list[Remaining]) -> None:
    """Why a Transpose stays was found among standard operators, which say more than built-ins do."""
    heirs = {node.key: node for node in rewriter.graph.nodes()}

    def live(holds: Iterable[Node | str]) -> tuple[Any, ...]:
        return tuple(filter(None, (each if isinstance(each, str) else heirs.get(each.key) for each in holds)))

    known = {
        each.node.key: replace(each, region=live(each.region), above=live(each.above), below=live(each.below))
        for each in explained
    }
    entries = remaining_transposes(rewriter.trace, rewriter.options)
    entries[:] = [replace(known.get(each.node.key, each), node=each.node) for each in entries]


_KEEPING_SMALL = (*LOWERING_RULES, keep_weight_in_float16)
_RULES = (*preparing.RULES, lower_image_operator, lower_to_builtin, *fusing.RULES, *_KEEPING_SMALL)
_LAST = (tuning.fold_into_dense, restore_infinity, restore_nan, copy_shared_operand)
WORK = Work((*_RULES, *tuning.RULES, *_LAST), _run, _conclude)
