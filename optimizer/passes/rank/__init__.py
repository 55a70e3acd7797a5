"""Keeps Transposes, and the Reshapes around them, within a back end's rank, and lists what stays above."""

from __future__ import annotations

from typing import Any

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass
from optimizer.engine.worklist import apply_rules
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Graph, Role, Value, present
from optimizer.passes.rank.lowering import lower_rank_between_reshapes, lower_transpose_rank
from optimizer.passes.rank.views import is_above

_NAMED_IN_NOTICE = 5
_RULES = [lower_transpose_rank, lower_rank_between_reshapes]


def above_limit(graph: Graph, limit: int) -> list[Value]:
    """Inputs, weights and results alike, in the order of the graph."""
    values = list(graph.main.inputs)
    for node in graph.sorted_nodes():
        values += [*present(node.inputs), *node.outputs]
    return [v for v in dict.fromkeys([*values, *graph.main.outputs]) if v.name and is_above(v, limit)]


def tensors_above_limit(graph: Graph, options: Options) -> list[dict[str, Any]]:
    """`above_limit` for --max-rank, as plain JSON data."""
    if (limit := options.back_end.max_rank) is None:
        return []
    outputs = {v: info.name for v, info in zip(graph.main.outputs, graph.main.proto.output, strict=True)}
    return [
        {
            "tensor": outputs.get(value, value.name),
            "node": value.producer.label if value.producer else None,
            "shape": format_shape(value.shape),
            "rank": value.rank,
        }
        for value in above_limit(graph, limit)
    ]


def give_notice(rewriter: Rewriter) -> None:
    tensors = tensors_above_limit(rewriter.graph, rewriter.options)
    if not tensors:
        return
    named = ", ".join(f"{each['tensor']} {each['shape']}" for each in tensors[:_NAMED_IN_NOTICE])
    rest = len(tensors) - _NAMED_IN_NOTICE
    more = f", and {rest} more that the report lists" if rest > 0 else ""
    count = "1 tensor stays" if len(tensors) == 1 else f"{len(tensors)} tensors stay"
    reason = f"{count} above rank {rewriter.rank_limit}: {named}{more}."
    rewriter.remark(lower_transpose_rank.name, reason, notice=True)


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
