"""How the axes of an operator's output relate to those of its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, identity, moves_data, permuted
from optimizer.passes.layout.names import SPATIAL, usual_perms
from optimizer.passes.transposes.behaviours import axes, elementwise, extents, normalizations, ranks
from optimizer.passes.transposes.table import TABLE

# Axis i of the first input is axis i of the output, wherever the two have one rank.
_KEEP_AXES = (
    *(axes.axis_attribute, axes.axis_of_all_inputs, axes.axis_input, ranks.reducing),
    *(elementwise.dropout, elementwise.indifferent, elementwise.quantizing),
    *(extents.expand, extents.pad, extents.per_axis_input, extents.resize, extents.slicing),
    *(normalizations.layer_norm, normalizations.softmax_like),
)


def axis_links(node: Node, inputs: Sequence[Value | None]) -> Iterator[tuple[Value, Value, Perm]]:
    """(input, output, perm) wherever output axis i means what input axis perm[i] means."""
    if not inputs or (first := inputs[0]) is None:
        return
    if node.op in ("Transpose", "Reshape"):
        perm = _transpose_perm(node, first) if node.op == "Transpose" else _reshape_perm(first, node.output)
        if perm is not None and len(perm) in SPATIAL:
            yield first, node.output, perm
        return
    behaviour = TABLE.get(node.op)
    if first.rank == 3 and (node.op == "MatMul" or behaviour is normalizations.layer_norm):
        return  # a sequence of tokens is no image, even where a Conv once made it
    if behaviour is elementwise.broadcasting or node.op == "Concat":
        operands = inputs
    elif behaviour in _KEEP_AXES or _works_along_one_axis(node, inputs):
        operands = inputs[:1]
    else:
        return
    for operand in operands:
        if operand is not None and (rank := operand.rank or 0) in SPATIAL:
            yield from ((operand, output, identity(rank)) for output in node.outputs if output.rank == rank)


def _works_along_one_axis(node: Node, inputs: Sequence[Value | None]) -> bool:
    second = inputs[1] if len(inputs) > 1 else None
    return second is not None and (node.op, second.rank) in (("MatMul", 2), ("Gather", 1))


def _transpose_perm(node: Node, source: Value) -> Perm | None:
    perm = node.attrs.get("perm", identity(source.rank or 0)[::-1])
    return perm if sorted(perm) == list(range(source.rank or len(perm))) else None


def _reshape_perm(source: Value, result: Value) -> Perm | None:
    """With one channel, or one pixel, a change of layout moves nothing and is written as a Reshape."""
    if source.shape is None or (rank := len(source.shape)) not in SPATIAL:
        return None
    for perm in usual_perms(rank):
        if permuted(source.shape, perm) == result.shape and not moves_data(source.shape, perm):
            return perm
    return None
