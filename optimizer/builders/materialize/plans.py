"""Shape arithmetic that is planned but not yet in the graph, so that plans can be compared by cost."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optimizer.builders.materialize.available import AvailableSizes
from optimizer.engine.rewriter import Rewriter
from optimizer.ir.dims import Dim
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Array
from optimizer.ir.traits import REARRANGING, SIZE_READERS
from optimizer.shapes.arguments import objects

# Costs in nodes. A Shape of an inner tensor can block other rewrites, above all where the tensor
# comes from a Reshape or Transpose that could merge with its neighbours.
_READING_COST = 2
_HINDERING_COST = 8


@dataclass(eq=False, repr=False)
class PlannedNode:
    """One node to add, and the elements that it will give."""

    op: str
    operands: tuple[Operand, ...]
    sizes: tuple[Dim, ...]
    shape: tuple[int, ...]
    attrs: dict[str, Any] = field(default_factory=dict)


Operand = PlannedNode | Value | Array  # an array is a constant


def _reading_cost(tensor: Operand) -> int:
    if not isinstance(tensor, Value) or tensor.producer is None:
        return 0
    if tensor.producer.op in REARRANGING:
        return _HINDERING_COST
    is_only_measured = len(tensor.uses) == 1 and not tensor.exits
    return _READING_COST + is_only_measured


def chain_cost(chain: Iterable[Node]) -> int:
    return sum(1 + (_reading_cost(node.input(0)) if node.op in SIZE_READERS else 0) for node in chain)


def nodes_in(plan: Operand) -> list[PlannedNode]:
    """Each once, operands first. The depth of a plan is bounded by the length of an expression."""
    found: dict[PlannedNode, None] = {}

    def visit(operand: Operand) -> None:
        if isinstance(operand, PlannedNode) and operand not in found:
            for each in operand.operands:
                visit(each)
            found[operand] = None

    visit(plan)
    return list(found)


def cost(plan: Operand) -> int:
    return sum(1 + (_reading_cost(r.operands[0]) if r.op in SIZE_READERS else 0) for r in nodes_in(plan))


def build(rewriter: Rewriter, plan: Operand, available: AvailableSizes) -> Value:
    """Add the nodes of a plan to the graph, and their results to what is available."""
    built: dict[PlannedNode, Value] = {}

    def value_of(operand: Operand) -> Value:
        if isinstance(operand, np.ndarray):
            return rewriter.constant(operand)
        return built[operand] if isinstance(operand, PlannedNode) else operand

    for node in nodes_in(plan):
        built[node] = value = rewriter.add(node.op, *map(value_of, node.operands), **node.attrs)
        value.shape, value.content = node.shape, objects(node.sizes, node.shape)
        available.add(value)
    return value_of(plan)
