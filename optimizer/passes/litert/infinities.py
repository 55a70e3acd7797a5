"""Keeps the -inf of a mask, and a NaN, where the model would show their loss.

LiteRT's own kernels clamp each sum and product to the finite floats, as an activation that does nothing
else. Before a Softmax that changes only a row that is masked whole, which some models test for.
"""

from __future__ import annotations

import math
from enum import IntEnum

import numpy as np
from onnx import TensorProto

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.litert.emitting import amended, emit
from optimizer.targets.keys import names
from optimizer.targets.litert.builtins import builtin_of

_CLAMPING = ("ADD", "SUB", "MUL", "DIV")
_CARRYING = {
    *_CLAMPING,
    *names("""BROADCAST_TO CAST CONCATENATION GATHER GATHER_ND MAXIMUM MINIMUM PAD PADV2 REDUCE_MAX REDUCE_MIN
        RESHAPE SELECT_V2 SLICE SPLIT STRIDED_SLICE TILE Transpose"""),
}
_TESTS = names("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
_HIGHEST_RANK = 4  # at which MINIMUM and SELECT_V2 broadcast


class _Origin(IntEnum):
    NONE = 0
    INPUT = 1  # may hold -inf; only a test for it shows that the model expects one
    CONSTANT = 2


def _name(node: Node) -> str:
    return "Transpose" if node.op == "Transpose" else builtin_of(node) or ""


def _holds(value: Value, number: float) -> bool:
    array = value.numpy() if value.dtype == TensorProto.FLOAT else None
    return array is not None and bool((array == number).any())


def _shown(nodes: list[Node]) -> dict[Value, _Origin]:
    """The tensors whose -inf would show, each with the weakest origin for which that counts."""
    shown: dict[Value, _Origin] = {}
    for node in reversed(nodes):
        name, inputs = _name(node), present(node.inputs)
        marks = [shown.get(v, _Origin.CONSTANT) for v in node.outputs if v.is_output or v in shown]
        is_tested = _Origin.INPUT in marks
        if name in _TESTS and (
            inputs[0] is inputs[1] or any(_holds(v, s * math.inf) for v in inputs for s in (1, -1))
        ):
            shown.update(dict.fromkeys(inputs, _Origin.INPUT))
        elif marks and (name in _CARRYING or (is_tested and name in ("ABS", "SOFTMAX"))):
            shown.update((value, min(*marks, shown.get(value, _Origin.CONSTANT))) for value in inputs)
    return shown | {v: _Origin.CONSTANT for n in nodes for v in n.outputs if v.is_output and v not in shown}


def keep_infinities(rewriter: Rewriter) -> None:
    nodes = rewriter.graph.sorted_nodes()
    shown, origins = _shown(nodes), dict[Node, _Origin]()

    def origin(value: Value) -> _Origin:
        if value.producer:
            return origins.get(value.producer, _Origin.NONE)
        if value.const:
            return _Origin.CONSTANT if _holds(value, -math.inf) else _Origin.NONE
        return _Origin.INPUT if value.dtype == TensorProto.FLOAT else _Origin.NONE

    work, ceilings = [], dict[Value, Value]()
    for node in nodes:
        if _name(node) in _CARRYING and any(value in shown for value in node.outputs):
            origins[node] = max(map(origin, present(node.inputs)))
            if _name(node) in _CLAMPING and origins[node] >= shown[node.output]:
                work.append(
                    (node, [slot for slot in (0, 1) if origin(node.input(slot)) >= shown[node.output]])
                )
    tested = [n for n in nodes if _name(n) in ("MAXIMUM", "MINIMUM") and shown.get(n.output) is _Origin.INPUT]
    for node, slots in work:
        rewriter.attempt(restore_infinity, node, slots, ceilings)
    for node in tested:
        rewriter.attempt(restore_nan, node)


def _passes_on(node: Node, slot: int) -> bool:
    """Whether a -inf at this input gives one."""
    if node.op_type in ("ADD", "SUB"):
        return node.op_type == "ADD" or slot == 0
    factor = node.input(1 - slot).numpy()
    return factor is not None and bool((factor > 0).all()) and (node.op_type == "MUL" or slot == 0)


@rule()
def restore_infinity(
    node: Node, rewriter: Rewriter, slots: list[int], ceilings: dict[Value, Value]
) -> Outcome:
    """LiteRT's own kernels turn -inf into the lowest float, so a MINIMUM puts it back where it shows."""
    slots = [slot for slot in slots if _passes_on(node, slot)]
    if (
        not slots
        or node.attr("fused_activation_function") != "NONE"
        or node.output.dtype != TensorProto.FLOAT
    ):
        return None
    if (node.output.rank or 0) > _HIGHEST_RANK:
        reason = f"Without XNNPACK, LiteRT gives the lowest float where {node.label} should give -inf."
        rewriter.remark(restore_infinity.name, reason, node, notice=True)
        return Refusal(f"MINIMUM broadcasts only up to rank {_HIGHEST_RANK}")
    result = amended(rewriter, node)
    for mask in map(node.input, slots):
        known = ceilings.get(mask)
        if known is None or (known.producer and not known.producer.alive):
            ceilings[mask] = _ceiling(rewriter, mask)
        result = emit(rewriter, "MINIMUM", ceilings[mask], result)  # in this order a NaN stays
    rewriter.replace(node, result)
    return f"{node.label} keeps the -inf of its operand, which the model shows or tests for."


def _ceiling(rewriter: Rewriter, mask: Value) -> Value:
    """-inf where the mask has it, and inf elsewhere."""
    if mask.const:
        return rewriter.constant(mask.const.mapped(lambda each: np.where(each == -np.inf, -np.inf, np.inf)))
    low, high = (rewriter.constant(each, TensorProto.FLOAT) for each in (-math.inf, math.inf))
    return emit(rewriter, "SELECT_V2", emit(rewriter, "EQUAL", mask, low), low, high)


@rule()
def restore_nan(node: Node, rewriter: Rewriter) -> Outcome:
    """A MAXIMUM or MINIMUM of two computed tensors can lose a NaN, so it is put back where that is tested."""
    operands = present(node.inputs)
    if node.output.dtype != TensorProto.FLOAT or any(each.const for each in operands):
        return None
    result = amended(rewriter, node)
    for each in operands:
        result = emit(rewriter, "SELECT_V2", emit(rewriter, "NOT_EQUAL", each, each), each, result)
    rewriter.replace(node, result)
    return f"{node.label} keeps a NaN of either operand, since the model tests its result."
