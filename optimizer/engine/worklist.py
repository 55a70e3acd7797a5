"""Applies rules until none has work, revisiting only the surroundings of each step."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Rule
from optimizer.engine.trace import Presence, Rewire, Step
from optimizer.ir.graph import Node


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
