"""Removes a branch that cannot run. Once its sizes are constants, no runtime would load the model."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.engine.trace import Rebind
from optimizer.ir.graph import Node
from optimizer.shapes.failures import failure_in, taken_branch
from optimizer.shapes.inference import failure_if, infer_graph
from optimizer.shapes.propagation import Propagation

_MOST_TRIALS = 32  # each infers a whole scope twice
_tried: RunState[set[Node]] = RunState(lambda _: set())


def _failures(node: Node, rewriter: Rewriter) -> dict[str, str | None]:
    """For each branch, why it is sure to fail, or None."""
    bodies = {name: node.attrs[f"{name}_branch"] for name in ("then", "else")}
    failures = {name: failure_in(body) for name, body in bodies.items()}
    # PyTorch exports squeeze(axis) as an If between two ranks, of which mostly one fits what follows.
    ranks = zip(*([value.rank for value in body.outputs] for body in bodies.values()), strict=True)
    is_open = taken_branch(node) is None and not any(failures.values())
    if is_open and any(a != b and None not in (a, b) for a, b in ranks):
        tried = _tried(rewriter)
        if node not in tried and len(tried) < _MOST_TRIALS:
            tried.add(node)
            infer_graph(rewriter.graph)
            failures = {name: failure_if(rewriter.graph, node, name == "then") for name in bodies}
    return failures


@rule("If")
def drop_failing_branch(node: Node, rewriter: Rewriter) -> Outcome:
    """Where one branch of an If fails at the known sizes, the other is the only one that gives outputs."""
    failures = _failures(node, rewriter)
    if sum(failure is None for failure in failures.values()) != 1:
        return None
    kept, dropped = ("else", "then") if failures["then"] else ("then", "else")
    body, taken = node.attrs[f"{kept}_branch"], taken_branch(node)
    if taken not in (None, body):
        return None
    reason = f"with its {dropped} branch {failures[dropped]}"
    rewriter.replace(node, *rewriter.inline(body))
    if taken is None:
        notice = f"{node.label} now takes its {kept} branch whatever its condition: {reason}"
        rewriter.remark(drop_failing_branch.name, notice, node, notice=True)
    return f"{node.label} becomes its {kept} branch: {reason}."


def drop_failing_branches(rewriter: Rewriter, nodes: list[Node]) -> None:
    """From the outside in, since the branches of a branch that goes do not matter."""
    scopes, sizes = [rewriter.graph.main], Propagation(rewriter.graph)
    start = len(rewriter.trace.steps)
    while scopes:
        scope, before = scopes.pop(), len(rewriter.trace.steps)
        members = nodes if scope.owner is None else scope.nodes
        owners = [node for node in members if node.bodies and node.scope is scope]
        owners.sort(key=lambda node: -node.position)
        while owners:
            node = owners.pop()
            if not node.alive:
                continue
            if node.op == "If" and (step := rewriter.attempt(drop_failing_branch, node)):
                moved = (*step.added, *(after for _, after in step.edited))
                readers = (c.scope if isinstance(c, Rebind) else c.node for c in step.changes)
                sizes.follow(node, moved, readers)  # the copies decide their own branches
                owners += [each for each in moved if each.scope is node.scope and each.bodies]
            else:
                scopes += node.bodies
        if len(rewriter.trace.steps) > before:
            sizes.leave(scope)
    if len(rewriter.trace.steps) > start + 1:
        infer_graph(rewriter.graph)
