"""Nodes that no output depends on."""

from __future__ import annotations

from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node


@rule()
def remove_dead_nodes(_: None, rewriter: Rewriter, nodes: list[Node]) -> Outcome:
    """A node that no output depends on need not run."""
    # A node without any output can only be there for its side effect.
    ends = [node for node in nodes if node.outputs and not node.outputs[0].uses]
    ends = [node for node in ends if not node.scope.is_sealed and not any(v.is_used for v in node.outputs)]
    if not ends:
        return None
    for node in ends:
        if node.alive:  # it may have gone with the body that held it
            rewriter.remove(node)
    if len(ends) == 1:
        return f"Nothing reads {ends[0].label}, so it goes, with all that only it needed."
    return (
        f"Nothing reads {len(ends):,} nodes ({operators(ends)}), so they go, with all that only they needed."
    )
