"""Keeps Transposes, and the Reshapes around them, within the rank that a back end supports."""

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass
from optimizer.engine.worklist import apply_rules
from optimizer.ir.graph import Role
from optimizer.passes.rank.listing import above_limit, give_notice, tensors_above_limit
from optimizer.passes.rank.lowering import lower_transpose_rank
from optimizer.passes.rank.operators import lower_rank_between_reshapes

__all__ = ["PASS", "above_limit", "tensors_above_limit"]

_RULES = [lower_transpose_rank, lower_rank_between_reshapes]


def _run(rewriter: Rewriter) -> None:
    if rewriter.target.max_rank is not None:
        apply_rules(rewriter, _RULES)


PASS = Pass(
    "rank",
    "Keep Transposes within the rank that --max-rank allows.",
    _RULES,
    run=_run,
    late=True,
    role=Role.LEGALIZATION,
    conclude=give_notice,
)
