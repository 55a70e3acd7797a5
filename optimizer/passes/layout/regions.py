"""The layout of each tensor, inferred from the operators that it reaches and never from names."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from optimizer.engine.trace import Presence, Rewire, Trace
from optimizer.ir.graph import Graph, Node, Value
from optimizer.ir.permutation import Perm, inverse
from optimizer.passes.layout.axes import axis_links
from optimizer.passes.layout.functions import kernel_of
from optimizer.passes.layout.names import SPATIAL, Layout, conversion_name, transposed
from optimizer.passes.layout.operators import OPERATORS, feature_rank

NodesWithInputs = Iterable[tuple[Node, Sequence[Value | None]]]
# For each value, its layouts and the first operator that implies each.
Evidence = dict[Value, dict[Layout, Node]]
Links = dict[Value, list[tuple[Value, Perm]]]


class Layouts:
    """The layouts of tensors. A layout names the axes, so it is valid at every step that has the tensor."""

    def __init__(self, nodes: NodesWithInputs) -> None:
        self._made: Evidence = {}
        self._used: Evidence = {}
        self._conversions: dict[Node, tuple[Value, Perm]] = {}
        down: Links = {}
        up: Links = {}
        for node, inputs in nodes:
            self._seed(node, inputs)
            for source, result, perm in axis_links(node, inputs):
                down.setdefault(source, []).append((result, perm))
                up.setdefault(result, []).append((source, inverse(perm)))
                if node.op == "Transpose":
                    self._conversions[node] = source, perm
        _spread(self._made, [down])
        _spread(self._used, [up])
        # What reaches no operator either way, such as a mask, is laid out like what it is combined with.
        self._all = {value: dict(found) for value, found in self._used.items()}
        for value, found in self._made.items():
            self._all[value] = found | self._all.get(value, {})
        _spread(self._all, [down, up], settled=frozenset(self._all))

    @staticmethod
    def of_graph(graph: Graph) -> Layouts:
        return Layouts((node, node.inputs) for node in graph.nodes())

    @staticmethod
    def of_trace(trace: Trace) -> Layouts:
        """One answer for the nodes and values of all steps so far."""
        born = dict(trace.first_nodes)
        latest = {node: list(inputs) for node, inputs in born.items()}
        for step in list(trace.steps):
            for change in step.changes:
                if type(change) is Presence and change.added:
                    born[change.node], latest[change.node] = change.inputs, list(change.inputs)
                elif type(change) is Rewire:
                    latest[change.node][change.slot] = change.new
        rewired = [(node, inputs) for node, inputs in latest.items() if tuple(inputs) != born[node]]
        return Layouts([*born.items(), *rewired])

    def evidence(self, value: Value) -> Mapping[Layout, Node]:
        """Each layout that some operator takes this value to have. More than one is a disagreement."""
        return self._all.get(value, {})

    def made_in(self, value: Value) -> Layout | None:
        """The layout of the value. None if no operator implies one, or if they disagree."""
        found = self._made.get(value) or self.evidence(value)
        return next(iter(found)) if len(found) == 1 else None

    def runs_in(self, node: Node) -> Layout | None:
        """The layout region that a node belongs to."""
        return self.made_in(node.output) if node.outputs else None

    def conversion(self, transpose: Node) -> str | None:
        """A Transpose by its layouts, such as "NCHW → NHWC" or "filter HWIO → OHWI"."""
        if transpose not in self._conversions:
            return None
        source, perm = self._conversions[transpose]
        if target := self.made_in(transpose.output):
            return conversion_name(transposed(target, inverse(perm)), target)
        layout = self.made_in(source)
        return conversion_name(layout, transposed(layout, perm)) if layout else None

    def _seed(self, node: Node, inputs: Sequence[Value | None]) -> None:
        if node.op in OPERATORS:
            operator, rank, lowered = OPERATORS[node.op], feature_rank(node, inputs), False
        elif kernel := kernel_of(node):
            operator, rank, lowered = OPERATORS[kernel.op], kernel.rank, True
        else:
            return
        if rank is None or rank not in SPATIAL:
            return
        ports = operator.inputs(rank, lowered)
        for slot, value in enumerate(inputs):
            if value is not None and slot in ports and value.rank in (None, len(ports[slot])):
                self._used.setdefault(value, {}).setdefault(ports[slot], node)
        for value in node.outputs[: 2 if operator.has_indices else 1]:
            self._made[value] = {ports[0]: node}


def _spread(evidence: Evidence, links: Sequence[Links], settled: frozenset[Value] = frozenset()) -> None:
    """Carry layouts along the links. A value has few possible layouts, so this is linear."""
    queue = deque((value, *entry) for value, found in evidence.items() for entry in found.items())
    while queue:
        value, layout, witness = queue.popleft()
        if value.const:  # one constant may well serve in two layouts, and says nothing about either user
            continue
        for direction in links:
            for other, perm in direction.get(value, ()):
                if other not in settled and len(perm) == len(layout):
                    found = evidence.setdefault(other, {})
                    if (carried := transposed(layout, perm)) not in found:
                        found[carried] = witness
                        queue.append((other, carried, witness))
