"""Heads that are transposed, flattened and joined, as in a detector, can be joined first."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.dims import Dim, Shape, product
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import permuted
from optimizer.passes.transposes.chains import shuffle_of, transpose_above, write_shuffle
from optimizer.passes.transposes.factors import Shuffle
from optimizer.passes.transposes.rearranging import rearrange
from optimizer.phrases import counted


def _joined_atom(shuffle: Shuffle, outer: Dim) -> int | None:
    """The factor along which a Concat joins, where the axes before its own hold `outer` elements."""
    order = permuted(shuffle.atoms, shuffle.perm)
    return next((shuffle.perm[at] for at in range(len(order)) if product(order[:at]) == outer), None)


class _Head(NamedTuple):
    slot: int
    source: Value
    shuffle: Shuffle
    atom: int

    @property
    def kind(self) -> tuple[object, ...]:
        """Heads of one kind differ only in the length of the factor along which they are joined."""
        atoms = self.shuffle.atoms
        return self.shuffle.perm, atoms[: self.atom], atoms[self.atom + 1 :]


def _head(node: Node, slot: int, outer: Dim, rewriter: Rewriter) -> _Head | None:
    chain = transpose_above(node.input(slot), rewriter.options)
    shuffle = shuffle_of(chain[-1]) if chain else None
    if shuffle is None or not 1 < len(shuffle.perm) <= rewriter.rank_limit:
        return None
    atom = _joined_atom(shuffle, outer)
    return None if atom is None else _Head(slot, chain[-1].input(0), shuffle, atom)


def _join(rewriter: Rewriter, heads: list[_Head], shape: Shape, succeeds: Node | None) -> Value:
    first = heads[0]
    parts = [rearrange(rewriter, head.source, head.shuffle.atoms) for head in heads]
    joined = rewriter.add_node("Concat", parts, {"axis": first.atom}, succeeds=succeeds).output
    atoms = list(first.shuffle.atoms)
    atoms[first.atom] = sum(head.shuffle.atoms[first.atom] for head in heads)
    joined.shape = tuple(atoms)
    return write_shuffle(rewriter, joined, Shuffle.of(joined.shape, first.shuffle.perm), shape)


@rule("Concat")
def transpose_once_after_concat(node: Node, rewriter: Rewriter) -> Outcome:
    """Neighbouring inputs of a Concat that are transposed alike and then reshaped share one Transpose."""
    shape = node.output.shape
    if not shape or rewriter.options.keeps_layout(node):
        return None
    axis = node.attr("axis") % len(shape)
    found = (_head(node, slot, product(shape[:axis]), rewriter) for slot in range(len(node.inputs)))
    runs = ([head for head in run if head] for _, run in groupby(found, lambda head: head and head.kind))
    runs_of_several = [heads for heads in runs if len(heads) > 1]
    if not runs_of_several:
        return None
    inputs = list(node.inputs)
    for heads in reversed(runs_of_several):
        sizes = [node.input(head.slot).shape for head in heads]
        length = sum(each[axis] for each in sizes if each)
        if not all(sizes):
            return None
        succeeds = node if len(heads) == len(node.inputs) else None
        joined = _join(rewriter, heads, (*shape[:axis], length, *shape[axis + 1 :]), succeeds)
        inputs[heads[0].slot : heads[-1].slot + 1] = [joined]
    rewriter.replace(node, inputs[0] if len(inputs) == 1 else rewriter.clone(node, inputs).output)
    before, after = sum(map(len, runs_of_several)), counted(len(runs_of_several), "Transpose")
    return f"Join {before} inputs of {node.label} before they are transposed, which leaves {after} for them."
