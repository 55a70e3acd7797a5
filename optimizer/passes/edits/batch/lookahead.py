"""How well the nodes below a tensor, as far as the next Reshapes, could work with the batch on each axis."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum

from optimizer.ir.graph import Graph, Node, Scope, Value, present
from optimizer.ir.traits import RESHAPING_OPS, SIZE_READERS
from optimizer.passes.edits.batch.parallel import COMBINING, Context, Parallel, parallel_axes
from optimizer.passes.edits.batch.places import Place
from optimizer.shapes.arguments import Unknown, axes_of
from optimizer.shapes.failures import failure_in, taken_branch


class Fit(IntEnum):
    GOOD = 0
    AWKWARD = 1  # a weight would be repeated, or an output would not have the batch first
    BLOCKED = 2
    MIXES = 3


def running_nodes(graph: Graph) -> list[Node]:
    """Producers first, without the dead ones and the branches that are never taken."""
    needed, found = set(graph.main.outputs), []
    for node in reversed(graph.sorted_nodes()):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed.update(present(node.inputs), *(body.outputs for body in branches_of(node)))
    return found[::-1]


def branches_of(node: Node) -> list[Scope]:
    """The bodies that can run. At pinned sizes, a branch for other sizes may be bound to fail."""
    if node.op != "If":
        return node.bodies
    taken = taken_branch(node)
    return [taken] if taken else [body for body in node.bodies if not failure_in(body)] or node.bodies


def data_slots(node: Node) -> Iterator[tuple[int, Value]]:
    """The operands whose elements the node reads."""
    count = 0 if node.op in SIZE_READERS else 1 if node.op == "CastLike" else len(node.inputs)
    return ((slot, value) for slot, value in enumerate(node.inputs[:count]) if value is not None)


def carried_axis(node: Node, axis: int) -> int | None:
    """Where a Squeeze or Unsqueeze puts an axis. None for a Reshape, and for an axis that goes."""
    source, result = node.input(0).shape, node.output.shape
    if node.op not in ("Squeeze", "Unsqueeze") or source is None or result is None:
        return None
    try:
        changed = axes_of(node, 1, max(len(source), len(result)))
    except Unknown:
        return None
    if node.op == "Unsqueeze":
        return [each for each in range(len(result)) if each not in (changed or ())][axis]
    gone = changed or [each for each, size in enumerate(source) if size == 1]
    return None if axis in gone else axis - sum(each < axis for each in gone)


class Lookahead:
    def __init__(self, nodes: Sequence[Node], sources: Collection[Value], context: Context) -> None:
        self.batch = context.old
        self._reached = set(sources)
        self.axes: dict[Node, list[Parallel]] = {}  # of each node that reads the samples
        for node in nodes:
            results = (value for body in node.bodies for value in body.outputs)
            if not self._reached.isdisjoint([*(value for _, value in data_slots(node)), *results]):
                self._reached.update(node.outputs)
                self.axes[node] = parallel_axes(node, context)
        self._fits: dict[tuple[Value, int, bool], Fit] = {}
        for node in reversed(self.axes):
            for slot, value in data_slots(node):
                if value in self._reached:
                    for axis, is_added in [(0, True), *((axis, False) for axis in range(value.rank or 0))]:
                        fit = self._fit_in(node, slot, Place(axis, is_added=is_added))
                        key = (value, axis, is_added)
                        self._fits[key] = max(fit, self._fits.get(key, Fit.GOOD))

    def fit(self, value: Value, place: Place) -> Fit:
        is_awkward = place.axis > 0 and any(scope.owner is None for scope, _ in value.exits)
        return max(Fit(is_awkward), self._fits.get((value, place.axis, place.is_added), Fit.GOOD))

    def fit_along(self, node: Node, parallel: Parallel) -> Fit:
        """With the batch on this parallel axis, wherever the operands have it now."""
        fits = [
            self.fit(value, Place(parallel.outputs[slot], is_added=parallel.is_added))
            for slot, value in enumerate(node.outputs)
            if slot in parallel.outputs and value.is_used
        ]
        for slot, axis in parallel.inputs.items():
            value = node.input(slot)
            if value not in self._reached and axis >= 0 and value.shape and not parallel.is_added:
                fits.append(Fit(value.shape[axis] not in (1, self.batch)))
        return max(fits, default=Fit.GOOD)

    def covering(self, node: Node, slots: Collection[int]) -> list[Parallel]:
        return [each for each in self.axes[node] if all(slot in each.inputs for slot in slots)]

    def _fit_in(self, node: Node, slot: int, place: Place) -> Fit:
        shape = node.input(slot).shape or ()
        if node.op in RESHAPING_OPS:
            axis = carried_axis(node, place.axis) if not (slot or place.is_added) else None
            return Fit.BLOCKED if slot else Fit.GOOD if axis is None else self.fit(node.output, Place(axis))
        slots = [each for each, value in data_slots(node) if value in self._reached]
        fits = [
            self.fit_along(node, each)
            for each in self.covering(node, slots)
            if each.seams is None and is_along(node, each, {slot: place})
        ]
        if fits or node.op not in COMBINING:
            return min(fits, default=Fit.BLOCKED)
        # Only the batch is worth reducing at the size 1, so that is no reason to look for it elsewhere.
        return Fit.GOOD if shape and shape[place.axis] == self.batch == 1 else Fit.MIXES


def is_along(node: Node, parallel: Parallel, places: Mapping[int, Place]) -> bool:
    """Whether these operands have the batch on that axis as they are, and are not broadcast along it."""
    for slot, place in places.items():
        if (parallel.inputs[slot], parallel.is_added) != (place.axis, place.is_added):
            return False
        if slot in parallel.broadcast and not place.is_added:
            own, result = node.input(slot).shape or (), node.output.shape or ()
            if own[place.axis] == 1 and result[parallel.outputs[0]] != 1:
                return False
    return True
