"""Rewrites of one Transpose and what it touches directly."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.graph import Node
from optimizer.rewriter import Rewriter
from optimizer.rule import Outcome, rule
from optimizer.transposes.permutation import is_identity, perm_of, permuted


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
    rewriter.match(first)
    perm = permuted(before, after)
    if is_identity(perm):
        rewriter.replace(node, first.input(0))
        return f"Transpose {list(after)} undoes Transpose {list(before)}, so it reads the original instead."
    rewriter.replace(node, rewriter.add("Transpose", first.input(0), perm=perm))
    return f"Transposes {list(before)} and {list(after)} merge into {list(perm)}."
