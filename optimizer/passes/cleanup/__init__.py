"""Remove what does nothing, and fold constants."""

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass
from optimizer.passes.cleanup import no_ops
from optimizer.passes.cleanup.constants import lift_constants, merge_duplicate_constants
from optimizer.passes.cleanup.dead import remove_dead_nodes
from optimizer.passes.cleanup.folding import fold_all, fold_constants
from optimizer.passes.cleanup.idle import drop_all
from optimizer.passes.cleanup.scatters import drop_full_scatter
from optimizer.passes.cleanup.subexpressions import merge_all, merge_common_subexpressions

_IDLE = (*no_ops.RULES, drop_full_scatter)
_WHOLE_MODEL = (lift_constants, remove_dead_nodes, merge_duplicate_constants)


def _run(rewriter: Rewriter) -> None:
    for each in _WHOLE_MODEL:
        rewriter.attempt(each, None)
    drop_all(rewriter, _IDLE)
    merge_all(rewriter)
    fold_all(rewriter)


PASS = Pass(
    "cleanup",
    "Remove what does nothing, and fold constants.",
    (*_WHOLE_MODEL, *_IDLE, merge_common_subexpressions, fold_constants),
    _run,
)
