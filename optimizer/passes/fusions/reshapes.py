"""Chains of operators that only give a tensor another shape."""

from __future__ import annotations

from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import extra_ones, format_shape
from optimizer.ir.graph import Node, Value
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.passes.fusions.matching import holds_sizes, next_node
from optimizer.phrases import listed

_LONGEST_CHAIN = 8  # in one step; a longer chain takes several


@rule(*sorted(RESHAPING_OPS))
def merge_reshapes(node: Node, rewriter: Rewriter) -> Outcome:
    """Reshapes, Squeezes, Unsqueezes and Flattens in a row are one, or none where the shape comes back."""
    first = node.input(0).made_by(*RESHAPING_OPS)
    if first is None or holds_sizes(node):
        return None
    source, chain = first.input(0), [first, node]
    while len(chain) < _LONGEST_CHAIN and (later := next_node(chain[-1].output, *RESHAPING_OPS)):
        if later.input(0) is not chain[-1].output:
            break
        chain.append(later)
    if not _only_reshaped(first.output):
        # The first one stays in any case, so we gain only if the chain ends in the shape of its input.
        while chain[-1].output.shape is None or chain[-1].output.shape != source.shape:
            if chain.pop() is node:
                return None
    while (result := _shortcut(rewriter, source, chain[-1])) is None:
        if chain.pop() is node:
            return Refusal(f"too little is known of the sizes to merge it with {first.label}")
    rewriter.match(*chain)
    rewriter.replace(chain[-1], result)
    kinds = listed(each.op_type for each in chain)
    if result.producer is None or result is source:
        return f"{kinds} end in the shape that they began with, {format_shape(source.shape)}, so they go."
    shape = chain[-1].output.shape
    return f"{kinds} in a row are one {result.producer.op}{f' to {format_shape(shape)}' if shape else ''}."


def _shortcut(rewriter: Rewriter, source: Value, last: Node) -> Value | None:
    """`source` in the shape of the output of `last`, by one node at most."""
    shape = last.output.shape
    if shape is not None and shape == source.shape:
        return source
    if last.op == "Reshape":
        target = last.input(1).ints()
        # A 0 copies a size from the input, and the input is about to change.
        if last.attr("allowzero") or (target is not None and 0 not in target):
            return rewriter.clone(last, [source, last.input(1)]).output
    if shape is None:
        return None
    if source.shape is not None:
        for op, short, long in (("Unsqueeze", source.shape, shape), ("Squeeze", shape, source.shape)):
            if (axes := extra_ones(short, long)) and rewriter.may_create(op):
                return add_with_axes(rewriter, op, source, axes)
    newest = rewriter.graph.next_id()
    try:
        result = reshape(rewriter, source, shape, last if last.op == "Reshape" else None)
    except Refusal:
        return None
    sizes = result.producer.input(1).producer if result.producer else None
    computes_more = sizes is not None and sizes.id > newest
    return None if computes_more and (last.op != "Reshape" or last.input(1).const) else result


def _only_reshaped(value: Value) -> bool:
    few = not value.is_output and len(value.uses) <= _LONGEST_CHAIN
    return few and all(node.op in RESHAPING_OPS and slot == 0 for node, slot in value.uses)
