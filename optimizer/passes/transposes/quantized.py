"""Keeps Transposes on the quantized side of Quantize and Dequantize.

There they move fewer bytes, and do not separate an operator from the Q/DQ nodes that quantize it.
"""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Role, Value
from optimizer.ir.permutation import Perm, inverse, perm_of
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.passes.transposes.plans import Context
from optimizer.passes.transposes.rearranging import transpose
from optimizer.passes.transposes.table import plan_for
from optimizer.passes.transposes.weights import is_weight

_TRANSPOSABLE = (2, 3, 4, 5, 6)  # the 8-bit and 16-bit integers, and int32


def _crossable(node: Node) -> bool:
    quantized = node.input(0) if node.op in DEQUANTIZE else node.output
    return quantized.dtype in _TRANSPOSABLE and quantized.shape is not None and not node.attr("block_size")


def moved_type(value: Value) -> int:
    """The element type in which a Transpose of this value will end up running."""
    node = value.made_by(*DEQUANTIZE)
    return node.input(0).dtype if node and _crossable(node) else value.dtype


def _permuted_copy(rewriter: Rewriter, node: Node, data: Value, perm: Perm) -> Value:
    try:
        plan = plan_for(node, 0, perm, Context(rewriter.opset, rewriter.options, False))
    except Refusal as refusal:
        raise Refusal(f"{node.label} {refusal.reason}") from None
    return rewriter.clone(node, [data, *node.inputs[1:]], **plan.attrs).output


def transpose_where_cheapest(
    rewriter: Rewriter, value: Value, perm: Perm, succeeds: Node | None
) -> tuple[Value, Node | None]:
    """transpose(value, perm) in the type that `moved_type` promises, and the Transpose that does it."""
    node = value.made_by(*DEQUANTIZE)
    stays = node is None or rewriter.options.keeps_layout(node) or rewriter.target.quantized_groups
    if node is None or stays or not _crossable(node):
        result = transpose(rewriter, value, perm, succeeds)
        return result, result.made_by("Transpose")
    moved = transpose(rewriter, node.input(0), perm, succeeds)
    result = _permuted_copy(rewriter, node, moved, perm)
    result.shape = moved.shape
    return result, moved.made_by("Transpose")


@rule("Transpose")
def transpose_before_dequantize(node: Node, rewriter: Rewriter) -> Outcome:
    """A Transpose of a dequantized tensor runs on the quantized one instead."""
    source, perm = node.input(0), perm_of(node)
    dequantize = source.made_by(*DEQUANTIZE)
    if dequantize is None or perm is None or is_weight(source) or not _crossable(dequantize):
        return None
    if node.role is Role.WRAPPING or rewriter.target.quantized_groups:
        return None
    rewriter.match(dequantize)
    moved = transpose(rewriter, dequantize.input(0), perm, succeeds=node)
    rewriter.replace(node, _permuted_copy(rewriter, dequantize, moved, perm))
    return f"Transpose {list(perm)} moves before {dequantize.label}, where the tensor is still quantized."


@rule("Transpose")
def transpose_after_quantize(node: Node, rewriter: Rewriter) -> Outcome:
    """A Transpose that only feeds a Quantize runs on the quantized tensor instead."""
    quantize, perm = node.output.only_consumer, perm_of(node)
    if quantize is None or quantize.op not in QUANTIZE or perm is None or not _crossable(quantize):
        return None
    if quantize.scope is not node.scope or node.output in quantize.inputs[1:]:
        return None
    if node.role is Role.WRAPPING or rewriter.target.quantized_groups:
        return None
    quantized = _permuted_copy(rewriter, quantize, node.input(0), inverse(perm))
    rewriter.replace(quantize, transpose(rewriter, quantized, perm, succeeds=node))
    return f"Transpose {list(perm)} moves after {quantize.label}, where the tensor is quantized."
