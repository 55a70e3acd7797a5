"""Operands that were blown up to a size which broadcasting would have reached anyway."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from optimizer.engine.operands import integers
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import KEPT_BYTES, Array, numpy_type
from optimizer.ir.traits import BROADCASTING, MOVING, RECURRENT, VARIADIC
from optimizer.ir.types import NUMPY_TYPES
from optimizer.passes.fusions.matching import holds_sizes, spans

_EXACT = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Equal": np.equal}
_DEEPEST = 6
_INITIAL_STATES = (5, 6)


def filling(value: Value, depth: int = _DEEPEST) -> Array | None:
    """The one value that all elements of a tensor have, where that is known."""
    if value.dtype not in NUMPY_TYPES:
        return None
    if value.const:
        if not 0 < value.const.nbytes <= KEPT_BYTES:
            return None
        flat = value.const.numpy().reshape(-1)
        return np.array(flat[0]) if flat.tobytes() == flat[:1].tobytes() * flat.size else None
    node = value.producer
    if node is None or not depth:
        return None
    if node.op == "ConstantOfShape":
        given = node.attr("value")
        return given.numpy().reshape(()) if given else np.zeros((), np.float32)
    if node.op == "Concat":
        parts = list(dict.fromkeys(present(node.inputs)))
        fills = [filling(part, depth - 1) for part in parts] if len(parts) <= 2 else [None]
        return fills[0] if len({None if fill is None else fill.tobytes() for fill in fills}) == 1 else None
    if node.op not in MOVING and node.op not in _EXACT and node.op != "ReduceSum":
        return None
    if (first := filling(node.input(0), depth - 1)) is None or node.op in MOVING:
        return first
    if node.op == "ReduceSum":
        return _count(node) if first == 1 else None
    second = filling(node.input(1), depth - 1)
    with np.errstate(all="ignore"):
        return None if second is None else np.array(_EXACT[node.op](first, second))


def _count(node: Node) -> Array | None:
    """What a sum of ones comes to, where it is exact in any order."""
    shape, axes = node.input(0).shape, integers(node, "axes", 1)
    if shape is None or not axes or node.output.dtype == TensorProto.FLOAT16:
        return None
    sizes = [size for axis in axes if isinstance(size := shape[axis], int)]
    if len(sizes) < len(axes) or math.prod(sizes) > 2**24:
        return None
    return np.array(math.prod(sizes), numpy_type(node.output.dtype))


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


RULES = (shrink_broadcast_operand, drop_zero_state)
