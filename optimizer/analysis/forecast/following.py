"""Updates the forecast incrementally, in time proportional to what each step touches."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from onnx import TensorProto

from optimizer.analysis.forecast.compiler_view import CompilerView
from optimizer.analysis.forecast.deployment import Added, Deployment, Figures
from optimizer.analysis.forecast.placement import Placement, placement_of
from optimizer.analysis.forecast.platform import Platform
from optimizer.analysis.forecast.pushing import Need
from optimizer.engine.trace import Presence, Rebind, Snapshot
from optimizer.engine.tracker import Tracker, touched
from optimizer.ir.dims import nominal_bytes
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import Perm
from optimizer.ir.types import FLOATS
from optimizer.targets.target import Failure, Target

_GONE = Placement()
_Mark = TypeVar("_Mark")


class Forecaster:
    """Partitions as onnxruntime does: a piece holds every node that need not wait for a CPU node."""

    def __init__(self, snapshot: Snapshot, target: Target) -> None:
        self.snapshot, self.target = snapshot, target
        self.on_cpu: dict[Node, str] = {}
        self.failures: dict[Node, Failure] = {}
        self.pieces: dict[Node, int] = {}
        self.cancelled: set[Node] = set()
        self.added: list[Added] = []
        self.changed: set[Node] = set()  # by the last step, in `on_cpu`, `failures` or `pieces`
        self._view = CompilerView(snapshot)
        self._tracker: Tracker[Node] = Tracker()
        self._placements: dict[Node, Placement] = {}
        self._needs: dict[Node, tuple[Need, ...]] = {}
        self._transposes: set[Node] = set()
        self._trips: dict[Node, int] = {}
        self._sizes: Counter[int] = Counter()  # of the pieces
        self._depth: dict[Node, int] = {}  # only orders the worklist
        self._moved = (0, 0)
        self._are_needs_stale = False
        nodes = snapshot.sorted_nodes()
        self._set_depths(nodes)
        self._update(set(nodes))

    @property
    def figures(self) -> Figures:
        return Figures(len(self.on_cpu), len(self._sizes), *self._moved)

    def deployment(self) -> Deployment:
        on_cpu, failures = _in_order(self.on_cpu), _in_order(self.failures)
        found = Deployment(self.figures, on_cpu, dict(self.pieces), self.cancelled, self.added, failures)
        if (highest := self.target.max_opset) and (opset := self.snapshot.opset) > highest:
            found.model_fault = f"it has opset {opset}, and {self.target} takes up to {highest}"
        elif self.target.compiler_quantizes and (platform := Platform.of(self.snapshot, self.target)).remedy:
            found.model_fault = f"it is not quantized, and {platform.chip} has no float16"
        return found

    def advance(self) -> None:
        snapshot, view = self.snapshot, self._view
        changes = snapshot.trace.steps[snapshot.position].changes
        snapshot.seek(snapshot.position + 1)
        nodes = dict.fromkeys(change.node for change in changes if not isinstance(change, Rebind))
        self._set_depths(node for node in nodes if node in snapshot.nodes)
        if view.opset != snapshot.opset:
            view.opset = snapshot.opset
            nodes.update(dict.fromkeys(snapshot.nodes))
        self._are_needs_stale = any(isinstance(c, Presence) and c.node.op == "Transpose" for c in changes)
        self._update({*nodes, *self._tracker.affected(touched(changes, snapshot.view()))})

    def _set_depths(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            makers = (value.producer for value in present(self.snapshot.nodes[node]))
            self._depth[node] = 1 + max((self._depth.get(maker, 0) for maker in makers if maker), default=0)

    def _update(self, stale: set[Node]) -> None:
        self.changed = set()
        self._settle(stale, self._decide)
        readers = {reader for node in self.changed for reader in self._readers(node)}
        self._settle(stale | self.changed | readers, self._partition)
        if self._are_needs_stale:
            self._count_transposes()

    def _settle(self, stale: set[Node], update: Callable[[Node], Iterable[Node]]) -> None:
        """`update` returns the nodes that it has made stale in turn."""
        waiting = set(stale)
        heap = [(self._depth.get(node, 0), node.id, node) for node in waiting]
        heapq.heapify(heap)
        while heap:
            node = heapq.heappop(heap)[2]
            waiting.remove(node)
            for other in update(node):
                if other not in waiting:
                    waiting.add(other)
                    heapq.heappush(heap, (self._depth[other], other.id, other))

    def _readers(self, node: Node) -> list[Node]:
        return [reader for value in node.outputs for reader in self.snapshot.edges.readers(value)]

    def _decide(self, node: Node) -> Iterable[Node]:
        view, is_there = self._view, node in self.snapshot.nodes
        seen = view.record()
        old = self._placements.get(node, _GONE)
        new = self._placements[node] = placement_of(node, view, self.target) if is_there else _GONE
        self._tracker.watch(node, seen)
        if new == old:
            return
        if (new.runs, new.refusal, new.failure) != (old.runs, old.refusal, old.failure):
            self.changed.add(node)
            self.on_cpu.pop(node, None)
            self.failures.pop(node, None)
            if new.failure:
                self.failures[node] = new.failure
            elif new.refusal:
                self.on_cpu[node] = new.refusal
        if new.needs != old.needs or node.op == "Transpose":
            self._are_needs_stale = True
            self._needs.pop(node, None)
            if new.needs:
                self._needs[node] = new.needs
        if node.op == "Transpose":
            (self._transposes.add if is_there else self._transposes.discard)(node)
        if new.outputs != old.outputs:
            for value in node.outputs:
                view.known.pop(value, None)
            view.known.update(zip(node.outputs, new.outputs, strict=False))
            yield from self._tracker.affected([node]) - {node}

    def _partition(self, node: Node) -> Iterable[Node]:
        """`trips` counts the device switches upstream of a node, so it is odd on the target."""
        placement, trips = self._placements[node], 0
        if placement.outputs and not placement.outputs[0].is_folded:
            makers = (value.producer for value in self.snapshot.nodes[node] if value is not None)
            trips = max((self._trips.get(maker, 0) for maker in makers if maker), default=0)
            if placement.runs:
                trips += trips % 2 == bool(placement.refusal)
        piece = (trips + 1) // 2 if placement.runs and not placement.refusal else 0
        if piece != (old := self.pieces.get(node, 0)):
            self.changed.add(node)
            if old:
                del self.pieces[node]
                self._sizes[old] -= 1
                if not self._sizes[old]:
                    del self._sizes[old]
            if piece:
                self.pieces[node] = piece
                self._sizes[piece] += 1
        if trips == self._trips.get(node, 0):
            return ()
        self._trips[node] = trips
        return self._readers(node)

    def _count_transposes(self) -> None:
        distinct: dict[tuple[Value, Perm], tuple[Node, Need]] = {}
        for node in sorted(self._needs, key=lambda each: each.id):
            for need in self._needs[node]:
                if (first := distinct.get(need[:2])) is None or (need.origin and not first[1].origin):
                    distinct[need[:2]] = node, need
        refused = self._transposes.intersection(self.on_cpu)
        self.cancelled, self.added, moved = self._transposes - refused, [], 0
        for node, need in distinct.values():
            size = written_bytes(need.root, self.target)
            moved += size
            if need.origin in self.cancelled:
                self.cancelled.remove(need.origin)
            else:
                self.added.append(Added(node, need.is_before, size, need.reason))
        self._moved = len(distinct) + len(refused), moved


def _in_order(marks: dict[Node, _Mark]) -> dict[Node, _Mark]:
    return dict(sorted(marks.items(), key=lambda each: (each[0].position, each[0].id)))


def written_bytes(value: Value, target: Target) -> int:
    is_quantized = target.computes_in == "int8" and value.dtype in FLOATS
    return nominal_bytes(TensorProto.INT8 if is_quantized else target.arithmetic(value.dtype), value.shape)
