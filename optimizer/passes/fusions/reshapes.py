"""Reshapes that are redundant: in a row, after a reduction, or around elementwise operators."""

from __future__ import annotations

from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with_axes
from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import extra_ones, format_shape
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers, scalar
from optimizer.ir.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS, RESHAPING_OPS
from optimizer.passes.fusions.matching import holds_sizes, next_node, refuse_if_taken_apart
from optimizer.phrases import listed

_LONGEST_CHAIN = 8  # in one step; a longer chain takes several
_MOST_BETWEEN = 8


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


@rule(*sorted(REDUCTIONS))
def fuse_kept_axes(node: Node, rewriter: Rewriter) -> Outcome:
    """A reduction can keep or drop its axes itself, without an Unsqueeze, Squeeze or Reshape after it."""
    view = next_node(node.output, *RESHAPING_OPS)
    shape, axes = node.input(0).shape, integers(node, "axes", 1)
    if view is None or view.input(0) is not node.output or not shape or not axes or holds_sizes(view):
        return None
    reduced = {axis % len(shape) for axis in axes}
    keep = not node.attr("keepdims")
    other = tuple(1 if i in reduced else dim for i, dim in enumerate(shape) if keep or i not in reduced)
    if view.output.shape != other:
        return None
    rewriter.replace(view, rewriter.clone(node, keepdims=int(keep)).output)
    return f"{node.label} {'keeps' if keep else 'drops'} the reduced axes itself, so {view.label} goes."


@rule(*sorted(RESHAPING_OPS))
def cancel_reshapes_around(node: Node, rewriter: Rewriter) -> Outcome:
    """Elementwise operators work in any shape, so a Reshape before them and its inverse after them go."""
    source = node.input(0)
    if source.shape is None or len(source.shape) > rewriter.rank_limit or holds_sizes(node):
        return None
    between, last = _elementwise_stretch(node)
    if not between or last is None or last.output.shape != source.shape:
        return None
    for each in (node, *between, last):
        refuse_if_taken_apart(rewriter, each)
    moved = {node.output: source}
    for each in between:
        moved[each.output] = rewriter.clone(each, [v and moved.get(v, v) for v in each.inputs]).output
    rewriter.replace(last, moved[last.input(0)])
    return f"{last.label} undoes {node.label}, and {operators(between)} between them can do without both."


def _elementwise_stretch(first: Node) -> tuple[list[Node], Node | None]:
    """The nodes that read only `first` and scalars, and the Reshape that is their only other reader."""
    inside: list[Value] = [first.output]
    between: list[Node] = []
    readers: dict[Node, None] = {}

    def fits(value: Value) -> bool:
        return value in inside or None not in (scalar(value, first.output), scalar(value, first.input(0)))

    for value in inside:  # a worklist
        if value.is_output or len(value.uses) > _MOST_BETWEEN or len(between) > _MOST_BETWEEN:
            return [], None
        for node in value.consumers:
            readers[node] = None
            data = node.inputs if node.op in BROADCASTING else node.inputs[:1]
            follows = node.op in ELEMENTWISE and any(each in inside for each in data)
            if follows and node not in between and all(map(fits, present(node.inputs))):
                between.append(node)
                inside.append(node.output)
    ways_out = [node for node in readers if node not in between]
    if len(ways_out) != 1 or any(node.scope is not first.scope for node in readers):
        return [], None
    (last,) = ways_out
    return between, last if last.op in RESHAPING_OPS and last.input(0) in inside else None


RULES = (merge_reshapes, fuse_kept_axes, cancel_reshapes_around)
