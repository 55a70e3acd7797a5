"""The rewrites of the legalize pass, in the order in which they are tried."""

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.worklist import apply_rules
from optimizer.passes.legalize import (
    borders,
    branches,
    extremes,
    gathers,
    identities,
    moves,
    operands,
    products,
    ranks,
    spellings,
    sums,
    windows,
)
from optimizer.passes.legalize.search import for_refused_nodes

# The first that succeeds is taken, so those that change least come first.
_REWRITES = [
    operands.drop_defaults,
    operands.state_defaults,
    operands.pad_every_axis,
    branches.if_as_where,
    identities.sqrt_as_pow,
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
]
_RULES = for_refused_nodes(_REWRITES)
# For patterns that a compiler accepts in some contexts and fails on in others.
_PRECAUTIONS = (products.write_out_einsum, products.unflatten_joint_projection)


def _run(rewriter: Rewriter) -> None:
    if not all(map(rewriter.skips, _PRECAUTIONS)):
        apply_rules(rewriter, _PRECAUTIONS)
    if refused := rewriter.legality.refused:
        apply_rules(rewriter, _RULES, [node for node in rewriter.graph.sorted_nodes() if node in refused])


def _tell_what_stays(rewriter: Rewriter) -> None:
    for node, objection in sorted(rewriter.legality.refused.items(), key=lambda pair: pair[0].position):
        rewriter.remark("", f"no rule rewrites it for {rewriter.target}, which refuses it: {objection}", node)


WORK = Work((*_PRECAUTIONS, *_RULES), _run, _tell_what_stays)
