"""Collapses shape arithmetic: each chain is replaced by its cheapest equivalent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from optimizer.builders.materialize.available import AvailableSizes
from optimizer.builders.materialize.chains import chain_ends, chain_of, is_link, sizes_in, tensors_read
from optimizer.builders.materialize.planning import Planner
from optimizer.builders.materialize.plans import Operand, build, chain_cost, cost, nodes_in
from optimizer.builders.materialize.reshaping import available_anywhere
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, Pass, rule
from optimizer.engine.state import RunState
from optimizer.engine.worklist import apply_rules, changed_nodes, mark_whole, nodes_to_visit
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape, format_shape
from optimizer.ir.graph import Node, Role, Value
from optimizer.ir.traits import SIZE_READERS
from optimizer.passes.shapes.branches import drop_failing_branch, drop_failing_branches
from optimizer.passes.shapes.consumers import Equivalent, simpler_operand, whole_scales
from optimizer.passes.shapes.presenting import present_chain
from optimizer.passes.shapes.settling import settle_disputed_size, settle_last_disputes, settle_new_disputes
from optimizer.passes.shapes.shape_op import write_shape_op, write_shape_ops
from optimizer.shapes.operators.reshapes import read_axes

# Chains share nodes, so making one cheaper can make another costlier. After this many rounds
# no more nodes are added, and so the pass ends.
_ROUNDS_THAT_BUILD = 24
_rounds = RunState(lambda _: 0)


@rule()
def fuse_shape_chain(node: Node, rewriter: Rewriter, end: Value, available: AvailableSizes) -> Outcome:
    """A chain of arithmetic on sizes becomes a constant, a size that exists already, or a shorter chain."""
    sizes = sizes_in(end) or ()
    results = [] if _is_constant(sizes) else _constants_for_consumers(rewriter, end, sizes)
    if end.is_used and (result := _rewrite(rewriter, end, sizes, available)):
        results.append(result)
    if not results:
        return None
    return f"{present_chain(rewriter, end)}; {', and '.join(results)}."


def _is_constant(sizes: Shape) -> bool:
    return all(isinstance(dim, int) for dim in sizes)


def _edit(rewriter: Rewriter, node: Node, inputs: list[Value | None], **attrs: object) -> None:
    anchor, rewriter.anchor = rewriter.anchor, node  # the consumer may be in a body
    rewriter.edit(node, inputs, **attrs)
    rewriter.remove(node)  # now, so that it no longer counts as a consumer
    rewriter.anchor = anchor


def _with_operand(node: Node, slot: int, value: Value) -> list[Value | None]:
    return [value if index == slot else operand for index, operand in enumerate(node.inputs)]


def _constants_for_consumers(rewriter: Rewriter, end: Value, sizes: Shape) -> list[str]:
    """Gives a constant to each consumer that can take one. Returns a clause for the summary, or none."""
    edits: list[tuple[Node, str]] = []
    for user, slot in list(end.uses):
        if not user.alive or is_link(user):
            continue
        if (simpler := simpler_operand(user, slot, sizes)) and _is_constant(simpler.sizes):
            constant = rewriter.constant(list(simpler.sizes), end.dtype)
            _edit(rewriter, user, _with_operand(user, slot, constant), **simpler.attrs)
            edits.append((user, f"the constant {format_shape(simpler.sizes)}"))
        elif (scales := whole_scales(user, slot, sizes)) is not None:
            _edit(rewriter, user, [*user.inputs[:2], rewriter.constant(scales)])
            edits.append((user, f"the scales {[int(scale) for scale in scales]}"))
    if not edits:
        return []
    forms = {form for _, form in edits}
    subject = f"{edits[0][0].label} takes" if len(edits) == 1 else f"{len(edits)} operators take"
    return [f"{subject} {forms.pop() if len(forms) == 1 else 'constants'} instead"]


def _common_operand(end: Value, sizes: Shape) -> Equivalent | None:
    """A simpler operand that suits every consumer."""
    if end.exits or len(end.consumers) != len(end.uses):
        return None
    first, *others = (simpler_operand(user, slot, sizes) for user, slot in end.uses)
    return first if first and first.sizes != sizes and all(other == first for other in others) else None


def _plans(
    rewriter: Rewriter, end: Value, sizes: Shape, available: AvailableSizes, chain: list[Node]
) -> Iterator[tuple[Operand, Equivalent | None]]:
    shape = end.static_shape or ()
    choices = [None] if _is_constant(sizes) else [None, *filter(None, [_common_operand(end, sizes)])]
    if chain_cost(chain) == 1:  # only a constant or an existing value is cheaper, and neither needs a search
        scope = chain[0].scope
        wanted = ((each, each.sizes if each else sizes) for each in choices)
        choices = [w for w, s in wanted if _is_constant(s) or available.equal((end.dtype, shape, s), scope)]
    inside = [tensor for tensor in tensors_read(chain) if tensor not in rewriter.graph.main.inputs]
    for readable in [[], inside] if inside else [[]]:
        for simpler in choices:
            with suppress(Refusal):
                planner = Planner(rewriter, available, readable)
                yield planner.tensor(simpler.sizes if simpler else sizes, shape, end.dtype), simpler


def _rewrite(rewriter: Rewriter, end: Value, sizes: Shape, available: AvailableSizes) -> str | None:
    """Write the chain anew if that is cheaper. Returns a clause on what was done."""
    chain = chain_of(end, available)
    plans = _plans(rewriter, end, sizes, available, chain)
    best = min(plans, key=lambda each: cost(each[0]), default=None)
    if best is None:
        return None
    plan, simpler = best
    needs_identity = isinstance(plan, Value) and end.is_output
    if cost(plan) + needs_identity >= chain_cost(chain):
        return None
    count = len(nodes_in(plan))
    if count and _rounds(rewriter) > _ROUNDS_THAT_BUILD:
        return None
    value = build(rewriter, plan, available)
    if simpler is None:
        rewriter.replace(end, value)
    else:
        for user, slot in list(end.uses):
            _edit(rewriter, user, _with_operand(user, slot, value), **simpler.attrs)
    if value.const:
        return "that is a constant"
    assert value.producer is not None
    what = format_shape(simpler.sizes) + " serves as well, and " if simpler else ""
    if not count:
        return f"{what}{value.producer.label} computes that already"
    return f"{what}{count} new node{' does' if count == 1 else 's do'} that instead"


@rule(*SIZE_READERS)
def read_size_before_transpose(node: Node, rewriter: Rewriter) -> Outcome:
    """A Shape or Size of a Transpose reads the Transpose's input, so that it keeps no Transpose alive."""
    transpose = node.input(0).made_by("Transpose")
    if transpose is None:
        return None
    source = transpose.input(0)
    rewriter.match(transpose)
    if node.op == "Size":
        rewriter.edit(node, [source])
    else:
        perm = transpose.attr("perm") or (source.rank and range(source.rank)[::-1])
        if not perm:
            return Refusal(f"{transpose.label} has no perm, and the rank of its input is unknown")
        axes = rewriter.constant(list(perm[read_axes(node)]))
        rewriter.replace(node, rewriter.add("Gather", rewriter.add("Shape", source), axes))
    return f"{node.label} reads the input of {transpose.label} instead of its output."


def _run(rewriter: Rewriter) -> None:
    settle_new_disputes(rewriter, nodes_to_visit(rewriter, settle_new_disputes, reach=0))
    drop_failing_branches(rewriter, nodes_to_visit(rewriter, drop_failing_branches, reach=1))
    nodes = changed_nodes(rewriter, fuse_shape_chain.name, reach=2)
    if nodes is not None and not any(node.op in SIZE_READERS or is_link(node) for node in nodes):
        return
    _rounds.set(rewriter, _rounds(rewriter) + 1)
    # A chain can reuse any size that comes before it, and only the order of the whole graph shows which do.
    if _rounds(rewriter) <= _ROUNDS_THAT_BUILD:
        nodes = None
        mark_whole(rewriter, fuse_shape_chain.name)
    available = AvailableSizes()
    for end in chain_ends(rewriter.graph.sorted_nodes() if nodes is None else nodes):
        if end.producer is not None and end.producer.alive:
            rewriter.attempt(fuse_shape_chain, end.producer, end, available)
            if end.producer.alive and nodes is None:
                for link in reversed(chain_of(end, available)):
                    for value in link.outputs:
                        available.add(value)
    for value in available:
        available_anywhere(rewriter).add(value)
    apply_rules(rewriter, [read_size_before_transpose], rewriter.graph.nodes() if nodes is None else nodes)


def _conclude(rewriter: Rewriter) -> None:
    write_shape_ops(rewriter)
    settle_last_disputes(rewriter)


PASS = Pass(
    "shapes",
    "Collapse the arithmetic on sizes.",
    (drop_failing_branch, fuse_shape_chain, read_size_before_transpose, settle_disputed_size, write_shape_op),
    _run,
    conclude=_conclude,
    role=Role.SIZES,
)
