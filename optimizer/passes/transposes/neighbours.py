"""Rewrites of one Transpose and what it touches directly."""

from __future__ import annotations

from optimizer.builders.growth import spend
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Node, Role
from optimizer.ir.permutation import is_identity, moves_data, perm_of, permuted
from optimizer.passes.transposes.rearranging import rearrange
from optimizer.passes.transposes.weights import copied_bytes, is_weight, permuted_weight, stored
from optimizer.phrases import byte_size


@rule("Transpose")
def drop_identity_transpose(node: Node, rewriter: Rewriter) -> Outcome:
    """A Transpose that leaves every axis in place does nothing."""
    perm = perm_of(node)
    if perm is None:
        return Refusal("it has no perm, and the rank of its input is unknown")
    if not is_identity(perm):
        return None
    rewriter.replace(node, node.input(0))
    return f"Drop {node.label}, which leaves every axis in place."


@rule("Transpose")
def merge_transposes(node: Node, rewriter: Rewriter) -> Outcome:
    """Two Transposes in a row are one, or none where the second undoes the first."""
    first = node.input(0).made_by("Transpose")
    if first is None or (before := perm_of(first)) is None or (after := perm_of(node)) is None:
        return None
    if rewriter.options.keeps_layout(first) or rewriter.options.keeps_layout(node):
        return None
    rewriter.match(first)
    perm = permuted(before, after)
    if is_identity(perm):
        rewriter.replace(node, first.input(0))
        return f"Transpose {list(after)} undoes Transpose {list(before)}, so the two cancel."
    if first.output.only_consumer is None and not moves_data(first.output.shape, after):
        return None  # the first one stays, and a Reshape of its result is free
    rewriter.replace(node, rewriter.add("Transpose", first.input(0), perm=perm))
    return f"Transposes {list(before)} and {list(after)} merge into {list(perm)}."


@rule("Transpose")
def fold_transpose_into_weight(node: Node, rewriter: Rewriter) -> Outcome:
    """A Transpose of a weight is done once, now, behind a Dequantize too."""
    weight, perm = node.input(0), perm_of(node)
    if perm is None or not is_weight(weight):
        return None
    growth = copied_bytes(weight, [node])
    if not spend(rewriter, growth):
        return Refusal(
            f"its weight is shared, and a transposed copy would add {byte_size(growth)} to the file"
        )
    rewriter.replace(node, permuted_weight(rewriter, weight, perm))
    return f"Store {stored(weight).name} transposed by {list(perm)}, so that no Transpose runs."


@rule("Transpose")
def transpose_to_reshape(node: Node, rewriter: Rewriter) -> Outcome:
    """A Transpose that moves only axes of size 1 leaves the elements in order, as a Reshape does."""
    source, perm = node.input(0), perm_of(node)
    if perm is None or source.shape is None or moves_data(source.shape, perm) or node.role is Role.WRAPPING:
        return None
    rewriter.replace(node, rearrange(rewriter, source, permuted(source.shape, perm)))
    return (
        f"Transpose {list(perm)} of {format_shape(source.shape)} moves only axes of size 1, so no data moves."
    )
