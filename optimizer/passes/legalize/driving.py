"""Tries the rewrites on each refused node, then on the nodes that they make, until the target takes them."""

from __future__ import annotations

import functools
from contextlib import suppress
from dataclasses import replace

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, Rule
from optimizer.engine.worklist import apply_rules
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.passes.legalize import (
    borders,
    branches,
    contrib,
    extremes,
    gathers,
    identities,
    last_resorts,
    lookups,
    moves,
    operands,
    products,
    ranks,
    spellings,
    sums,
    unrolling,
    windows,
)

_DEEPEST = 4  # rewrites on top of each other, as in Selu, Elu, lower rank

Path = tuple[tuple[str, str], ...]  # (rule, operator)
# The first that succeeds is taken, so those that change least come first.
_REWRITES = [
    operands.drop_defaults,
    operands.state_defaults,
    operands.pad_every_axis,
    branches.if_as_where,
    identities.sqrt_as_pow,
    last_resorts.group_norm_in_any_layout,
    ranks.merge_axes,
    ranks.pool_in_two_steps,
    *spellings.RULES,
    *borders.RULES,
    *gathers.RULES,
    *extremes.RULES,
    *identities.IDENTITIES,
    sums.reduce_by_sum,
    sums.product_by_factors,
    sums.global_pool_as_reduction,
    sums.batch_norm_by_arithmetic,
    sums.divide_by_norm,
    sums.plain_running_sum,
    windows.pool_by_taps,
    windows.lp_pool_by_average,
    windows.last_index_from_first,
    windows.hardmax_by_argmax,
    products.gemm_by_parts,
    products.einsum_by_parts,
    moves.view_as_reshape,
    moves.split_as_slices,
    operands.widen_type,  # before the next ones split the node, so that it is cast only once
    moves.repeat_by_concat,
    moves.blocks_by_transpose,
    moves.triangle_by_mask,
    identities.write_out_definition,
    operands.cast_in_two_steps,
    moves.move_by_gather,
    gathers.gather_nd_as_gather,
    *lookups.RULES,
    *last_resorts.RULES,
    *unrolling.RULES,
    contrib.write_out_contrib,
]
# Tried on all nodes: for a type that the target lacks, and for patterns that a compiler fails on at times.
_PRECAUTIONS = (
    last_resorts.compute_in_float32,
    products.write_out_einsum,
    products.unflatten_joint_projection,
)


def _for_refused_nodes(rewrite: Rule) -> Rule:
    """The same rule, tried only on refused nodes, and kept only if the target then refuses fewer."""

    @functools.wraps(rewrite.function)
    def function(node: Node, rewriter: Rewriter) -> Outcome:
        objection = rewriter.legality.refused.get(node)
        if objection is None or (sentence := _apply(rewrite, node, rewriter, ())) is None:
            return None
        return f"{node.label} is refused: {objection}. {sentence}"

    return replace(rewrite, function=function)


def _apply(rewrite: Rule, node: Node, rewriter: Rewriter, path: Path) -> str | None:
    """The sentence, or None where the rewrite is not for this node. Raises `Refusal`."""
    legality, newest = rewriter.legality, rewriter.graph.next_id()
    before = legality.growth(rewriter.verdicts()) if path else 0
    faults = set(rewriter.target.objections(node, rewriter.view))
    is_fatal = rewriter.target.failure(node, rewriter.view) is not None
    outcome = rewrite.function(node, rewriter)
    if isinstance(outcome, Refusal):
        raise outcome
    if outcome is None:
        if path:
            raise Refusal  # to undo what it may have built
        return None
    sentences = [outcome]
    path = (*path, (rewrite.name, node.op))
    for made in legality.newly_refused(rewriter.verdicts()) if len(path) < _DEEPEST else ():
        if not made.alive:
            continue
        is_no_better = made.op == node.op and faults <= set(rewriter.target.objections(made, rewriter.view))
        if made.id > newest and not is_no_better and (name := _further(made, rewriter, path)):
            sentences.append(f"The new {made.op_type} is refused too, so {name} follows.")
    verdicts = rewriter.verdicts()
    fatal = [
        each for each in legality.newly_refused(verdicts) if rewriter.target.failure(each, rewriter.view)
    ]
    if fatal and not is_fatal:
        raise Refusal(f"it would leave a {fatal[0].op_type} that {rewriter.target} fails on")
    # Any number of nodes on the CPU is better than a model that fails.
    if fatal or not is_fatal or node.alive:
        legality.check(verdicts, most=before - 1)
    return " ".join(dict.fromkeys(sentences))


def _further(node: Node, rewriter: Rewriter, path: Path) -> str | None:
    """Applies the first rewrite that succeeds on a new node, and returns its name."""
    for each in _REWRITES:
        if (
            node.alive
            and each.is_for(node.op)
            and (each.name, node.op) not in path
            and not rewriter.skips(each)
        ):
            with suppress(Refusal), rewriter.tentatively():
                _apply(each, node, rewriter, path)
                return each.name
    return None


def _run(rewriter: Rewriter) -> None:
    if not all(map(rewriter.skips, _PRECAUTIONS)):
        apply_rules(rewriter, _PRECAUTIONS)
    if refused := rewriter.legality.refused:
        apply_rules(rewriter, _RULES, [node for node in rewriter.graph.sorted_nodes() if node in refused])


def _tell_what_stays(rewriter: Rewriter) -> None:
    for node, objection in sorted(rewriter.legality.refused.items(), key=lambda pair: pair[0].position):
        rewriter.remark("", f"no rule rewrites it for {rewriter.target}, which refuses it: {objection}", node)


_RULES = [_for_refused_nodes(each) for each in _REWRITES]
WORK = Work((*_PRECAUTIONS, *_RULES), _run, _tell_what_stays)
