"""The nodes that could not be lowered, each with the reason."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP
from optimizer.engine.trace import Trace
from optimizer.ir.graph import Node, Role
from optimizer.passes import litert
from optimizer.passes.litert.emitting import objection
from optimizer.targets.litert.builtins import OLDEST_OPSET, builtin_of

_WRITTEN_AS_THEY_ARE = ("Transpose",)


def remark_on_leftovers(rewriter: Rewriter) -> None:
    """In the order of the graph, since a size that depends on the data holds up all that follows."""
    trace, left = rewriter.trace, _standard_nodes(rewriter.trace)
    # A rule for that very operator knows best why it did not apply.
    stages = (trace.passes[name] for name in trace.passes_for(Role.LEGALIZATION))
    rules = {rule.name for stage in stages for rule in stage.rules if ANY_OP not in rule.roots}
    tried = {each.nodes[0]: each.reason for each in trace.remarks if each.rule in rules and each.nodes}
    if rewriter.opset < OLDEST_OPSET:  # then one node has held up all the others
        left.sort(key=lambda node: node not in tried and not rewriter.target.refuses(node, rewriter.view))
    for node in left:
        reason = objection(rewriter, node)
        reasons = dict.fromkeys(filter(None, (reason, tried.get(node))))
        if reason or (reasons and node.op not in _WRITTEN_AS_THEY_ARE):
            rewriter.remark("", ", and ".join(reasons), node)


def refused(trace: Trace) -> dict[Node, str]:
    """The nodes that the lowering has given up on."""
    ours = (each for each in trace.remarks if each.pass_name == litert.PASS.name and not each.rule)
    return {each.nodes[0]: each.reason for each in ours if each.nodes and each.nodes[0].alive}


def leftovers(trace: Trace) -> list[tuple[Node, str]]:
    """What keeps the last step from being written as a TFLite file, the likeliest cause first."""
    found = refused(trace)
    for node in _standard_nodes(trace):
        if node.op not in _WRITTEN_AS_THEY_ARE:
            found.setdefault(node, "it was not lowered")
    return list(found.items())


def _standard_nodes(trace: Trace) -> list[Node]:
    return [node for node in trace.graph.sorted_nodes() if node.scope.owner is None and not builtin_of(node)]
