"""Remove what does nothing, and fold constants."""

from optimizer.cleanup import no_ops
from optimizer.cleanup.constants import lift_constants, merge_duplicate_constants
from optimizer.cleanup.dead import remove_dead_nodes
from optimizer.cleanup.folding import fold_all, fold_constants
from optimizer.cleanup.idle import drop_all
from optimizer.cleanup.scatters import drop_full_scatter
from optimizer.cleanup.subexpressions import merge_all, merge_common_subexpressions
from optimizer.rewriter import Rewriter
from optimizer.rule import Pass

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
