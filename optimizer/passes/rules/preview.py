"""Applies rules to a graph, reports their matches and near misses, and undoes all changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from optimizer.engine.journal import Journal
from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Rule
from optimizer.engine.trace import Trace
from optimizer.errors import InputError
from optimizer.ir.graph import Graph, Node
from optimizer.passes.rules import user_pass


class Place(NamedTuple):
    rule: str
    nodes: list[Node]  # only those of the graph as it was, so none for a match on a rule's own result
    text: str  # what happens there, or why nothing does


@dataclass(frozen=True)
class Preview:
    matches: list[Place]
    misses: list[Place]
    warnings: list[str]
    error: str = ""  # what would end a run with these rules


def preview(graph: Graph, rules: Sequence[Rule], options: Options) -> Preview:
    """The graph must have its shapes, and nothing else may read it meanwhile."""
    options = replace(options, rules=tuple(rules), skip_rule=(), skip_step=(), stop_after=None)
    rules_pass = user_pass(options)
    trace = Trace(graph, passes={rules_pass.name: rules_pass})
    rewriter = Rewriter(trace, options)
    rewriter.pass_name = rules_pass.name
    try:
        if rules_pass.run:
            rules_pass.run(rewriter)
    except InputError as error:
        return Preview([], [], [], str(error))
    finally:
        journal = Journal(graph)
        journal.changes = [change for step in trace.steps for change in step.changes]
        journal.undo()

    def place(rule: str, nodes: Sequence[Node], text: str) -> Place:
        known = [node for node in nodes if node in trace.first_nodes and node.op != "Constant"]
        return Place(rule, sorted(known, key=lambda node: (node.position, node.id)), text)

    served = {(step.rule, node) for step in trace.steps for node in step.matched}
    # One reason for each group of nodes that is left over, and none where a later step cleared the way.
    misses: dict[tuple[str, frozenset[Node]], Place] = {}
    for remark in trace.remarks:
        miss = place(remark.rule, remark.nodes, remark.reason)
        left = frozenset(node for node in miss.nodes if (miss.rule, node) not in served)
        if left and not remark.notice:
            misses.setdefault((miss.rule, left), miss)
    return Preview(
        [place(step.rule, step.matched, step.summary) for step in trace.steps],
        list(misses.values()),
        [remark.reason for remark in trace.remarks if remark.notice],
    )
