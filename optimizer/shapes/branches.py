"""Removes a branch that cannot run. Once its sizes are spelled out, no runtime would load the model."""

from __future__ import annotations

from optimizer.graph import Node
from optimizer.rewriter import Rewriter
from optimizer.rule import Outcome, rule
from optimizer.shapes.failures import failure_in, taken_branch
from optimizer.shapes.inference import infer_graph


@rule("If")
def drop_failing_branch(node: Node, rewriter: Rewriter) -> Outcome:
    """Where one branch of an If fails at the known sizes, the other is the only one that gives outputs."""
    failures = {body: failure_in(body) for body in node.bodies}
    sound = [body for body, failure in failures.items() if failure is None]
    taken = taken_branch(node)
    if len(sound) != 1 or taken not in (None, sound[0]):
        return None
    kept, dropped = ("then", "else") if sound[0] is node.attrs["then_branch"] else ("else", "then")
    reason = f"in its {dropped} branch {failures[node.attrs[f'{dropped}_branch']]}"
    rewriter.replace(node, *rewriter.inline(sound[0]))
    if taken is None:
        notice = f"{node.label} now takes its {kept} branch whatever its condition: {reason}"
        rewriter.remark(drop_failing_branch.name, notice, node, notice=True)
    return f"{node.label} becomes its {kept} branch: {reason}."


def drop_failing_branches(rewriter: Rewriter) -> None:
    """From the outside in, since the branches of a branch that goes do not matter."""
    scopes = [rewriter.graph.main]
    while scopes:
        owners = [node for node in scopes.pop().nodes if node.attrs and node.bodies]
        while owners:
            node = owners.pop()
            if node.op == "If" and (step := rewriter.attempt(drop_failing_branch, node)):
                infer_graph(rewriter.graph, rewriter.options)  # the copies decide their own branches
                moved = (*step.added, *(after for _, after in step.edited))
                owners += [each for each in moved if each.scope is node.scope and each.bodies]
            else:
                scopes += node.bodies
