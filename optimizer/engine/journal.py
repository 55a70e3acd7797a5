"""The primitive changes to a graph, logged so that they can be undone."""

from __future__ import annotations

from optimizer.engine.trace import Change, Presence, Rebind, Rewire
from optimizer.ir.graph import Graph, Node, Scope, Value, link


def _unlink(node: Node) -> None:
    node.alive = False
    del node.scope.nodes[node]
    for slot, value in enumerate(node.inputs):
        if value is not None:
            del value.uses[node, slot]


def _rewire(node: Node, slot: int, new: Value | None) -> None:
    if (old := node.inputs[slot]) is not None:
        del old.uses[node, slot]
    node.inputs[slot] = new
    if new is not None:
        new.uses[node, slot] = None


def _rebind(scope: Scope, is_input: bool, slot: int, new: Value) -> None:
    if is_input:
        scope.inputs[slot] = new
        return
    scope.outputs[slot].exits.remove((scope, slot))
    scope.outputs[slot] = new
    new.exits.append((scope, slot))


class Journal:
    """The changes of the step in progress."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._order: list[Node] | None = None  # the graph's order before these changes
        self.changes: list[Change] = []
        self._suspects: list[Node] = []  # nodes that the changes may have left without a user

    def add(self, node: Node) -> None:
        link(node)
        self._log(Presence(node, tuple(node.inputs), True))
        self._suspects.append(node)

    def remove(self, node: Node) -> None:
        """Take a node out, with all that its bodies hold."""
        doomed = [node]
        while doomed:
            node = doomed.pop()
            _unlink(node)
            self._log(Presence(node, tuple(node.inputs), False))
            for value in node.inputs:
                self._released(value)
            for body in node.bodies:
                doomed += body.nodes

    def rewire(self, node: Node, slot: int, new: Value | None) -> None:
        old = node.inputs[slot]
        if old is not new:
            _rewire(node, slot, new)
            self._log(Rewire(node, slot, old, new))
            self._released(old)

    def rebind(self, scope: Scope, is_input: bool, slot: int, new: Value) -> None:
        old = (scope.inputs if is_input else scope.outputs)[slot]
        _rebind(scope, is_input, slot, new)
        self._log(Rebind(scope, is_input, slot, old, new))
        self._released(old)

    def append_output(self, scope: Scope, value: Value) -> None:
        value.exits.append((scope, len(scope.outputs)))
        self._log(Rebind(scope, False, len(scope.outputs), value, value, is_appended=True))
        scope.outputs.append(value)

    def sweep(self) -> None:
        """Remove the nodes that these changes left without a user."""
        while self._suspects:
            node = self._suspects.pop()
            if node.alive and not node.scope.is_sealed and not any(v.uses or v.exits for v in node.outputs):
                self.remove(node)

    def undo(self) -> None:
        self.undo_from(0)
        self._graph.order = self._order
        self.clear()

    def undo_from(self, start: int) -> None:
        """Take back the latest changes only."""
        self._graph.order = None
        while len(self.changes) > start:
            change = self.changes.pop()
            if isinstance(change, Presence):
                (_unlink if change.added else link)(change.node)
            elif isinstance(change, Rewire):
                _rewire(change.node, change.slot, change.old)
            elif change.is_appended:
                change.scope.outputs.pop().exits.remove((change.scope, change.slot))
            else:
                _rebind(change.scope, change.is_input, change.slot, change.old)

    def clear(self) -> None:
        self.changes.clear()
        self._suspects.clear()

    def _log(self, change: Change) -> None:
        if not self.changes:
            self._order = self._graph.order
        self._graph.order = None
        self.changes.append(change)

    def _released(self, value: Value | None) -> None:
        if value is not None and value.producer is not None and not value.uses:
            self._suspects.append(value.producer)
