"""Answers "does this value depend on that one?" without a walk over the whole graph each time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from optimizer.engine.trace import Rebind, Trace
from optimizer.ir.graph import Node, Value


@dataclass(slots=True, eq=False)
class _Mark:
    """A node's place on its longest path from the inputs."""

    depth: int
    parent: _Mark | None = None
    jump: _Mark | None = None  # further up that path, spaced so that any depth is O(log n) jumps away

    def child(self) -> _Mark:
        near = self.jump
        far = near.jump if near else None
        even = near and far and self.depth - near.depth == near.depth - far.depth
        return _Mark(self.depth + 1, self, far if even else self)

    def descends_from(self, other: _Mark) -> bool:
        mark: _Mark | None = self
        while mark and mark.depth > other.depth:
            mark = mark.jump if mark.jump and mark.jump.depth >= other.depth else mark.parent
        return mark is other


class Reach:
    """Marks the ancestors of the values asked about, and forgets only what lies below a step."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._steps_seen = len(trace.steps)
        self._marks: dict[Node, _Mark] = {}  # with a node, all of its ancestors

    def depends(self, value: Value, on: Value) -> bool:
        if value is on or value.producer is None:
            return value is on
        self._catch_up()
        goal = self._mark(value.producer)
        stack = list(_readers(on))
        seen = set(stack)
        while stack:
            mark = self._marks.get(node := stack.pop())
            if mark is None or mark.depth > goal.depth:
                continue
            if goal.descends_from(mark):
                return True
            fresh = [other for other in _successors(node) if other not in seen]
            seen.update(fresh)
            stack += fresh
        return False

    def _mark(self, goal: Node) -> _Mark:
        marks, stack = self._marks, [goal]
        while stack:
            if (node := stack.pop()) in marks:
                continue
            before = list(_predecessors(node))
            if missing := [other for other in before if other not in marks]:
                stack += [node, *missing]
            else:
                deepest = max((marks[other] for other in before), key=lambda mark: mark.depth, default=None)
                marks[node] = deepest.child() if deepest else _Mark(0)
        return marks[goal]

    def _catch_up(self) -> None:
        steps = self._trace.steps[self._steps_seen :]
        self._steps_seen += len(steps)
        stack = [c.scope.owner if isinstance(c, Rebind) else c.node for step in steps for c in step.changes]
        while stack:
            if (node := stack.pop()) and self._marks.pop(node, None):
                stack += _successors(node)


def _predecessors(node: Node) -> Iterator[Node]:
    """A node with a body waits for all that is in it, and for what it returns."""
    values = list(node.inputs)
    for body in node.bodies:
        yield from body.nodes
        values += body.outputs
    yield from (value.producer for value in values if value and value.producer)


def _successors(node: Node) -> Iterator[Node]:
    for value in node.outputs:
        yield from _readers(value)
    if node.scope.owner:
        yield node.scope.owner


def _readers(value: Value) -> Iterator[Node]:
    yield from (node for node, _ in value.uses)
    yield from (scope.owner for scope, _ in value.exits if scope.owner)
