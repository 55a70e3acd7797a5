"""Keeps LiteRT's own kernels from overwriting a tensor that is still needed.

Its memory planner lets a RESHAPE share its input's memory, and arithmetic write over an operand that nothing
else reads. It counts the readers of that operand and of the first tensor in the shared memory, but not of
those in between. So in `b = ADD(a, …)`, `MUL(RESHAPE(b), …)` the MUL spoils `b` for its other readers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.litert.emitting import emit_node, fixed
from optimizer.passes.litert.quantized.nodes import Quantized, Result, emit_quantized
from optimizer.targets.litert.builtins import DOMAIN, builtin_of
from optimizer.targets.litert.quantization import quantization_at

_OVERWRITING = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX")
_HIGHEST_RANK = 5  # of a SLICE


def _is_read_once(value: Value) -> bool:
    return len(value.uses) == 1 and not value.is_output


def _lenders(node: Node) -> list[Value]:
    """The operands with no other reader in whose memory the node may put its result."""
    if builtin_of(node) not in (*_OVERWRITING, "RESHAPE") or node.output.is_output:
        return []
    size = math.prod(fixed(node.output))
    computed = (value for value in present(node.inputs) if value.producer and _is_read_once(value))
    return [value for value in computed if math.prod(fixed(value)) == size]


def _endangered(value: Value) -> Value | None:
    """The tensor with several readers that this one is a view of, if the planner overlooks those."""
    while value.producer and builtin_of(value.producer) == "RESHAPE":
        value = value.producer.input(0)
        if value.producer and not _is_read_once(value) and _lenders(value.producer):
            return value
    return None


@rule(*(f"{DOMAIN}::{name}" for name in _OVERWRITING))
def copy_shared_operand(node: Node, rewriter: Rewriter) -> Outcome:
    """LiteRT would compute in the memory of a reshaped tensor that others read, so a SLICE copies it."""
    if node.output.static_shape is None:
        return None
    for value in _lenders(node):
        if shared := _endangered(value):
            inputs = [_copy(rewriter, each) if each is value else each for each in node.inputs]
            rewriter.edit(node, inputs)
            return f"{node.label} gets a copy of its operand, or LiteRT would overwrite `{shared.name}`."
    return None


def _copy(rewriter: Rewriter, value: Value) -> Value:
    assert value.producer is not None
    quantization, shape = quantization_at(value.producer, "output0"), fixed(value)

    def moved(name: str, x: Value, *operands: Sequence[int]) -> Value:
        plain = emit_node(rewriter, name, x, *operands)
        if quantization is None:
            return plain.output
        return emit_quantized(
            rewriter, plain, {0: Quantized(x, quantization)}, Result(x.dtype, quantization)
        )[0]

    if 0 < len(shape) <= _HIGHEST_RANK:
        return moved("SLICE", value, [0] * len(shape), shape)
    flat = [math.prod(shape)]
    return moved("RESHAPE", moved("SLICE", moved("RESHAPE", value, flat), [0], flat), shape)
