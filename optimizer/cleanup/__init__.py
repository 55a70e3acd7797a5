"""Remove what does nothing, and fold constants."""

from optimizer.cleanup import no_ops
from optimizer.cleanup.constants import lift_constants, merge_duplicate_constants
from optimizer.cleanup.dead import remove_dead_nodes
from optimizer.cleanup.folding import fold_all, fold_constants
from optimizer.cleanup.idle import drop_all
from optimizer.cleanup.subexpressions import merge_all, merge_common_subexpressions
from optimizer.rewriter import Rewriter
from optimizer.rule import Pass

_WHOLE_MODEL = (lift_constants, remove_dead_nodes, merge_duplicate_constants)


def _run(rewriter: Rewriter) -> None:
    for each in _WHOLE_MODEL:
        rewriter.attempt(each, None)
    drop_all(rewriter, no_ops.RULES)
    merge_all(rewriter)
    fold_all(rewriter)


PASS = Pass(
    "cleanup",
    "Remove what does nothing, and fold constants.",
    (*_WHOLE_MODEL, *no_ops.RULES, merge_common_subexpressions, fold_constants),
    _run,
)
