"""Operators that treat every position alike."""

from __future__ import annotations

from functools import lru_cache

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.operands import is_random
from optimizer.ir.permutation import Perm, moved_axis, widened
from optimizer.ir.quantizers import scale_axis
from optimizer.passes.transposes.behaviours.operands import axes_change
from optimizer.passes.transposes.plans import (
    OUTPUT,
    Context,
    Plan,
    input_ports,
    output_ports,
    rank_at,
    same_perm,
)


@lru_cache(maxsize=1024)
def at_rank(perm: Perm, rank: int) -> Perm:
    """The permutation of an operand, as one of the tensor that it broadcasts to."""
    return widened(perm, range(rank - len(perm)))


def indifferent(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """One tensor in, one of the same shape out. Any other input or output is a scalar."""
    return Plan(same_perm((0, OUTPUT), port, perm))


def dropout(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    if is_random(node):
        raise Refusal("may draw random numbers, in the order of its elements")
    return Plan(same_perm([0, *output_ports(node)], port, perm))


def broadcasting(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    return Plan(same_perm([*input_ports(node), OUTPUT], port, at_rank(perm, rank_at(node, OUTPUT))))


def quantizing(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """The scale is one number, one per index of an axis, or one per block."""
    ports = [*input_ports(node), OUTPUT] if node.attr("block_size") else [0, OUTPUT]
    plan = Plan(same_perm(ports, port, perm))
    if (axis := scale_axis(node)) is not None:
        plan.attrs["axis"] = moved_axis(axis, perm)
        plan.change = axes_change([axis], perm)
    return plan
