"""Reshapes that the operator beside them makes needless."""

from __future__ import annotations

from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers
from optimizer.ir.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS, RESHAPING_OPS
from optimizer.passes.fusions.matching import holds_sizes, next_node, refuse_if_taken_apart, scalar

_MOST_BETWEEN = 8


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

    for value in inside:  # grows on the way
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


RULES = (fuse_kept_axes, cancel_reshapes_around)
