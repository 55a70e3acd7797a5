"""Cancels Transposes, and places the rest where they move the fewest bytes."""

from __future__ import annotations

from collections.abc import Hashable

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass
from optimizer.engine.worklist import apply_rules, changed_nodes, mark_whole
from optimizer.ir.graph import Node, Role
from optimizer.ir.permutation import inverse, perm_of, permuted
from optimizer.passes.transposes import chains, joins, native_axes, neighbours, quantized, rows
from optimizer.passes.transposes.blockers import remark_on_remaining
from optimizer.passes.transposes.group_norms import write_out_group_norm
from optimizer.passes.transposes.plans import Context
from optimizer.passes.transposes.regions import Sweep, permute_region

_LOCAL = (
    neighbours.drop_identity_transpose,
    neighbours.merge_transposes,
    neighbours.fold_transpose_into_weight,
    chains.merge_across_reshapes,
    quantized.transpose_before_dequantize,
    quantized.transpose_after_quantize,
)
# These make Transposes that no region can cancel any more.
_LAST = (rows.merge_across_rows, joins.transpose_once_after_concat)


class _Candidates:
    """The nodes near any change since the pass last ran, up to and including its own steps."""

    def __init__(self, rewriter: Rewriter, work: Hashable) -> None:
        self._rewriter, self._work = rewriter, work
        self._near: dict[Node, None] | None = {}

    def nodes(self) -> list[Node] | None:
        changed = changed_nodes(self._rewriter, self._work, reach=8)
        if changed is None or self._near is None:
            self._near = None
            mark_whole(self._rewriter, self._work)
            return None
        self._near.update(dict.fromkeys(changed))
        return [node for node in self._near if node.alive]

    def transposes(self) -> list[Node]:
        nodes = self.nodes()
        found = [n for n in (self._rewriter.graph.nodes() if nodes is None else nodes) if n.op == "Transpose"]
        return sorted(found, key=lambda node: (node.position, node.id))


def _learn_ranks(rewriter: Rewriter, transposes: list[Node]) -> None:
    """A perm tells the rank of a tensor that inference could not, such as a foreign operator's output."""
    for node in transposes:
        source, shape, perm = node.input(0), node.output.shape, perm_of(node)
        scope = source.producer.scope if source.producer else rewriter.graph.main
        if source.shape is None and shape is not None and perm is not None and scope is node.scope:
            source.shape = permuted(shape, inverse(perm))
            rewriter.graph.refined.append(source)
            rewriter.shapes_are_stale = True


def _run(rewriter: Rewriter) -> None:
    """Runs the stages from the simplest on. A stage runs only when those before it find nothing."""
    # Nothing is rebuilt to suit operators that are about to change their layout.
    waits = (each.will_change_layouts(rewriter) for each in rewriter.trace.passes.values())
    aggressive = rewriter.options.aggressive and not any(waits)
    candidates = _Candidates(rewriter, (Role.PLACEMENT, aggressive))
    if aggressive:
        apply_rules(rewriter, [write_out_group_norm], candidates.nodes())
    plain = Context(rewriter.opset, rewriter.options, may_change_operators=False)
    contexts = [plain, plain._replace(may_change_operators=True)] if aggressive else [plain]
    stages = [
        lambda nodes: Sweep(rewriter, plain, joint=False).run(nodes),
        lambda nodes: apply_rules(rewriter, [neighbours.transpose_to_reshape], nodes),
        *(lambda nodes, c=context: Sweep(rewriter, c, joint=False).run(nodes) for context in contexts[1:]),
        *(lambda nodes, c=context: Sweep(rewriter, c, joint=True).run(nodes) for context in contexts),
        lambda nodes: apply_rules(rewriter, _LAST, candidates.nodes()),
    ]
    steps = rewriter.trace.steps
    _learn_ranks(rewriter, candidates.transposes())
    apply_rules(rewriter, native_axes.RULES, candidates.nodes())
    settled = False
    while not settled:
        apply_rules(rewriter, _LOCAL, candidates.transposes())
        before, nodes = len(steps), candidates.transposes()
        for stage in stages:
            if nodes and len(steps) == before:
                stage(nodes)
        settled = len(steps) == before


PASS = Pass(
    "transposes",
    "Cancel Transposes, and place the rest where they move the fewest bytes.",
    [
        *_LOCAL,
        neighbours.transpose_to_reshape,
        write_out_group_norm,
        permute_region,
        *_LAST,
        *native_axes.RULES,
    ],
    _run,
    conclude=remark_on_remaining,
    role=Role.PLACEMENT,
)
