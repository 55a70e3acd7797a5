"""Which nodes a pass looks at: all of them at first, and then only the surroundings of what changed."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Rule
from optimizer.engine.state import RunState
from optimizer.engine.trace import Presence, Rewire, Step
from optimizer.engine.tracker import nodes_at, touched
from optimizer.ir.graph import Node, Value, sort_subset

# A change does not spread to all the readers of a tensor, or all the inputs of a node, that has more.
_WIDE = 32


class _Visit(NamedTuple):
    pass_name: str
    steps: int
    refined: int
    size: int  # of the graph at the last whole visit
    is_partial: bool  # some node was not visited after a change that may bear on it


_visits: RunState[dict[Hashable, _Visit]] = RunState(lambda _: {})


def changed_nodes(rewriter: Rewriter, work: Hashable, reach: int) -> list[Node] | None:
    """The nodes at most `reach` edges from a change since the last call for this `work`, producers first.

    None stands for all nodes: at the first call, and where much has changed.
    """
    visits, count, logged = _visits(rewriter), len(rewriter.trace.steps), len(rewriter.graph.refined)
    if last := visits.get(work):
        steps, most = rewriter.trace.steps[last.steps :], last.size // 4
        if sum(len(step.changes) for step in steps) <= most and not any(step.new_opset for step in steps):
            facts = touched(chain.from_iterable(step.changes for step in steps), rewriter.view)
            refined = [value for value in rewriter.graph.refined[last.refined :] if value.is_used]
            nodes = nodes_at(facts.union(refined)) | {node for value in refined for node, _ in value.uses}
            # An input or a constant has no producer to stand for it.
            sources = (each for each in facts if isinstance(each, Value) and each.producer is None)
            nodes.update(next(iter(value.uses))[0] for value in sources if value.uses)
            if (near := _near(nodes, reach, most)) is not None:
                is_partial = last.is_partial or bool(refined) or not all(map(only_merges_constants, steps))
                visits[work] = _Visit(rewriter.pass_name, count, logged, last.size, is_partial)
                return sort_subset(near)
    mark_whole(rewriter, work)
    return None


def mark_whole(rewriter: Rewriter, work: Hashable) -> None:
    """Record that this work is about to visit all nodes."""
    graph, count = rewriter.graph, len(rewriter.trace.steps)
    size = len(graph.order or graph.main.nodes)
    _visits(rewriter)[work] = _Visit(rewriter.pass_name, count, len(graph.refined), size, False)


def nodes_to_visit(rewriter: Rewriter, work: Hashable, reach: int) -> list[Node]:
    """As `changed_nodes`, with all nodes spelled out."""
    nodes = changed_nodes(rewriter, work, reach)
    return rewriter.graph.sorted_nodes() if nodes is None else nodes


def reopen_partial_visits(rewriter: Rewriter, pass_names: Collection[str]) -> set[str]:
    """Make the next visits of these passes whole where the last were not. Returns the passes concerned.

    Some conditions look arbitrarily far, so only a whole visit shows that no work is left.
    """
    visits = _visits(rewriter)
    partial = [work for work, visit in visits.items() if visit.is_partial and visit.pass_name in pass_names]
    return {visits.pop(work).pass_name for work in partial}


def only_merges_constants(step: Step) -> bool:
    merges = [old.const and new.const for old, new in step.replaced]
    return bool(merges) and all(merges) and all(type(change) is Rewire for change in step.changes)


def _near(nodes: Iterable[Node], reach: int, most: int) -> set[Node] | None:
    """With the owners of their bodies. None if they are more than `most`."""
    found = ring = {node for node in nodes if node.alive}
    for _ in range(reach):
        if len(found) <= most:
            ring = {other for node in ring for other in _neighbours(node)} - found
            found = found | ring
    for node in list(found):
        while (owner := node.scope.owner) is not None:
            found.add(node := owner)
    return found if len(found) <= most else None


def _neighbours(node: Node) -> Iterator[Node]:
    for value in (*node.inputs, *node.outputs) if len(node.inputs) <= _WIDE else node.outputs:
        if value is not None:
            if value.producer is not None:
                yield value.producer
            if len(value.uses) <= _WIDE and not value.const:
                yield from (reader for reader, _ in value.uses)


def apply_rules(rewriter: Rewriter, rules: Sequence[Rule], nodes: Iterable[Node] | None = None) -> None:
    """Try the rules in their order on each node, producers first."""

    @cache
    def rules_for(op: str) -> list[Rule]:
        return [rule for rule in rules if op in rule.roots or ANY_OP in rule.roots]

    queue = deque([n for n in (rewriter.graph.sorted_nodes() if nodes is None else nodes) if rules_for(n.op)])
    queued = set(queue)
    while queue:
        node = queue.popleft()
        queued.discard(node)
        if not node.alive:
            continue
        for rule in rules_for(node.op):
            if (step := rewriter.attempt(rule, node)) is not None:
                for other in _surroundings(step):
                    if other.alive and other not in queued and rules_for(other.op):
                        queued.add(other)
                        queue.append(other)
                break


def _surroundings(step: Step) -> Iterator[Node]:
    """Nodes that a step may have given work. Those further off wait for the next round."""
    yield from step.matched
    for change in step.changes:
        if isinstance(change, Rewire) or (isinstance(change, Presence) and change.added):
            yield change.node
        elif isinstance(change, Presence):
            for value in change.inputs:
                # A value that is down to one user can unblock a fusion at either end.
                if value is not None and len(value.uses) == 1:
                    yield next(iter(value.uses))[0]
                    if value.producer is not None:
                        yield value.producer
