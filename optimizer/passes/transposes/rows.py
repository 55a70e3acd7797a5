"""Row-wise layers commute with any reordering of the rows.

So a Transpose that only reorders rows, as a window partition does, can cross them even where the
Reshapes around it hide the moved axes, and merge with the Transposes on their other side.
"""

from __future__ import annotations

from typing import NamedTuple

from optimizer.builders.tally import operators
from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.dims import Dim, exact_quotient
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.passes.transposes.behaviours.elementwise import broadcasting, indifferent
from optimizer.passes.transposes.chains import shuffle_of, write_shuffle
from optimizer.passes.transposes.factors import Shuffle
from optimizer.passes.transposes.rearranging import rearrange
from optimizer.passes.transposes.table import TABLE
from optimizer.phrases import counted

_MOST_NODES = 48


class _Layers(NamedTuple):
    """A tree from one Transpose, through Reshapes and row-wise operators, to other Transposes."""

    entry: Value  # what the first operators read
    operators: list[Node]
    exits: list[tuple[Value, Node]]  # an operator's output, and the Transpose that it reaches


def _is_row_wise(node: Node, value: Value) -> bool:
    others = [other for other in present(node.inputs) if other is not value]
    shape = value.shape
    if not shape or len(node.outputs) > 1 or node.output.rank != len(shape):
        return False
    if node.op == "MatMul":
        return len(others) == 1 and node.input(0) is value and others[0].rank == 2 and bool(others[0].const)
    if not all(other.const and set(other.const.shape[:-1]) <= {1} for other in others):
        return False
    if node.op in ("LayerNormalization", "RMSNormalization"):
        return node.input(0) is value and node.attr("axis") in (-1, len(shape) - 1)
    behaviour = TABLE.get(node.op)
    return behaviour is broadcasting or (behaviour is indifferent and node.input(0) is value)


def _past_reshapes(value: Value, options: Options) -> Value:
    while (node := value.only_consumer) and node.op in RESHAPING_OPS and not options.keeps_layout(node):
        if node.input(0) is not value:
            break
        value = node.output
    return value


def _layers_below(transpose: Node, options: Options) -> _Layers | None:
    layers = _Layers(_past_reshapes(transpose.output, options), [], [])
    values = [layers.entry]
    for value in values:
        last = _past_reshapes(value, options)
        if last.is_output or len(values) > _MOST_NODES or len(last.uses) > _MOST_NODES:
            return None
        for node in last.consumers:
            if node.scope is not transpose.scope or options.keeps_layout(node):
                return None
            if node.op == "Transpose" and value is not layers.entry:
                layers.exits.append((value, node))
            elif last is value and _is_row_wise(node, value):
                layers.operators.append(node)
                values.append(node.output)
            else:
                return None
    return layers if layers.exits else None


def _width(value: Value) -> Dim:
    assert value.shape
    return value.shape[-1]


def _on_other_rows(shuffle: Shuffle, width: Dim, other: Dim) -> Shuffle | None:
    """The same order of rows, for rows of another width. None where it reaches into the rows."""
    atoms, perm = shuffle.atoms, shuffle.perm
    rows = exact_quotient(atoms[-1], width) if perm and perm[-1] == len(perm) - 1 else None
    return None if rows is None else Shuffle.of((*atoms[:-1], rows * other), perm)


def _rebuilt(rewriter: Rewriter, layers: _Layers, entry: Value) -> dict[Value, Value]:
    fresh = {layers.entry: entry}
    for node in layers.operators:
        fresh[node.output] = rewriter.clone(node, [v and fresh.get(v, v) for v in node.inputs]).output
    return fresh


def _fits(shuffle: Shuffle | None, rewriter: Rewriter) -> bool:
    return shuffle is not None and len(shuffle.perm) <= rewriter.rank_limit


@rule("Transpose")
def merge_across_rows(node: Node, rewriter: Rewriter) -> Outcome:
    """A Transpose that only reorders rows crosses row-wise layers, and merges with those beyond."""
    first = None if rewriter.options.keeps_layout(node) else shuffle_of(node)
    layers = _layers_below(node, rewriter.options) if first else None
    if first is None or layers is None or not layers.entry.shape:
        return None
    entry, shape = layers.entry, layers.entry.shape
    exits = [
        (value, end, last) for value, end in layers.exits if (last := shuffle_of(end)) and end.output.shape
    ]
    if len(exits) < len(layers.exits):
        return None
    crossed = f"{operators(layers.operators)}, which treat each row alike"

    sunk = [(s := _on_other_rows(first, _width(entry), _width(v))) and s.then(last) for v, _, last in exits]
    if all(_fits(shuffle, rewriter) for shuffle in sunk):
        fresh = _rebuilt(rewriter, layers, rearrange(rewriter, node.input(0), shape))
        for (value, end, _), shuffle in zip(exits, sunk, strict=True):
            assert shuffle and end.output.shape
            rewriter.replace(end, write_shuffle(rewriter, fresh[value], shuffle, end.output.shape))
        return (
            f"{node.label} crosses {crossed}, and merges with the {counted(len(exits), 'Transpose')} below."
        )

    value, end, last = exits[0]
    raised = _on_other_rows(last, _width(value), _width(entry))
    if len(exits) == 1 and raised and (both := first.then(raised)) and _fits(both, rewriter):
        assert end.output.shape
        fresh = _rebuilt(rewriter, layers, write_shuffle(rewriter, node.input(0), both, shape))
        rewriter.replace(end, rearrange(rewriter, fresh[value], end.output.shape))
        return f"{end.label} crosses {crossed}, and merges with the Transpose above."
    return None
