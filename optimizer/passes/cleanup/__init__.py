"""Remove what does nothing, and fold constants."""

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass
from optimizer.engine.worklist import changed_nodes, nodes_to_visit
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
        nodes = changed_nodes(rewriter, each.name, reach=0)
        rewriter.attempt(each, None, list(rewriter.graph.nodes()) if nodes is None else nodes)
    drop_all(rewriter, _IDLE, nodes_to_visit(rewriter, drop_all, reach=1))
    merge_all(rewriter, nodes_to_visit(rewriter, merge_all, reach=4))
    fold_all(rewriter, nodes_to_visit(rewriter, fold_all, reach=4))


PASS = Pass(
    "cleanup",
    "Remove what does nothing, and fold constants.",
    (*_WHOLE_MODEL, *_IDLE, merge_common_subexpressions, fold_constants),
    _run,
)
