"""Which steps relied on two input dimensions being equal because they share a name.

The trace is replayed on a copy of the graph in which every input dimension has its own symbol.
A step relied on a name if, in that copy, an old value and its replacement differ in that name's symbols.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from optimizer.engine.trace import Presence, Rebind, Step, Trace
from optimizer.ir.dims import Expr, Symbol, as_dim, symbols_of
from optimizer.ir.graph import Node, Value, present
from optimizer.shapes.arguments import content_of
from optimizer.shapes.inference import Inference
from optimizer.shapes.inputs import is_pinned, shared_names
from optimizer.shapes.ratios import Ratio


def relied_on(trace: Trace) -> list[dict[str, Any]]:
    """Each name that a step relied on, with the dimensions that bear it and those steps."""
    graph, interface = trace.graph, trace.interface()
    shapes = {value.name: value.shape or () for value in interface.inputs}
    trusted = {
        name: places
        for name, places in shared_names(graph, interface.proto).items()
        if name in shared_names(graph)  # the name that --batch gives is one size by definition
        and all(input_name in shapes for input_name, _ in places)
        and len({shapes[input_name][axis] for input_name, axis in places}) == 1
        and not all(_is_pinned(trace, *place) for place in places)
    }
    if not trusted or not trace.graph.trusts_names:
        return []
    twin = _Twin(trace, trusted)
    steps: dict[str, list[int]] = {name: [] for name in trusted}
    for step in trace.steps[trace.edits :]:
        for name in twin.replay(step):
            steps[name].append(step.index)
    return [
        {
            "name": name,
            "dimensions": [{"input": input_name, "axis": axis} for input_name, axis in places],
            "steps": steps[name],
        }
        for name, places in trusted.items()
        if steps[name]
    ]


def _is_pinned(trace: Trace, name: str, axis: int) -> bool:
    loaded = {new: old for old, new in trace.renamed().items()}
    return is_pinned(trace.graph, loaded.get(name, name), axis)


class _Twin:
    def __init__(self, trace: Trace, trusted: dict[str, list[tuple[str, int]]]) -> None:
        graph = copy.copy(trace.graph)
        graph.next_id = itertools.count(1 << 60).__next__  # the run may still be using its own counter
        self.inference = Inference(graph, learns_bounds=False)
        self.values: dict[Value, Value] = {}
        self.names: dict[Symbol, str] = {}
        self.pinned: set[str] = set()  # names of which one dimension is pinned
        first = trace.at(trace.edits)
        inputs = {value.name: self.twin(value) for value in first.inputs}
        for value in first.inputs:
            inputs[value.name].shape = value.shape
        for name, places in trusted.items():
            for input_name, axis in places:
                if _is_pinned(trace, input_name, axis):
                    self.pinned.add(name)
                    continue
                own, shape = Symbol(graph.next_id(), name), inputs[input_name].shape or ()
                own.least = max((each.least for each in symbols_of(shape[axis])), default=0)
                self.names[own] = name
                inputs[input_name].shape = (*shape[:axis], as_dim(own), *shape[axis + 1 :])
        self.first_nodes = first.nodes
        for node in first.sorted_nodes():
            self.infer(node, first.nodes[node])

    def twin(self, value: Value) -> Value:
        if value not in self.values:
            self.values[value] = made = Value(value.id, value.name, const=value.const)
            made.dtype, made.type = value.dtype, value.type
            made.content = value.content if value.const else None
        return self.values[value]

    def infer(self, node: Node, inputs: Sequence[Value | None]) -> None:
        if not node.bodies and not (node.outputs and node.output.const):
            made = _copied(node)
            made.inputs = [value and self.twin(value) for value in inputs]
            made.outputs = [self.twin(value) for value in node.outputs]
            self.inference.infer(made)

    def replay(self, step: Step) -> set[str]:
        """The names that a step relied on."""
        operands: list[Value] = []
        for change in step.changes:
            if isinstance(change, Presence):
                operands += present(change.inputs)
                if change.added:
                    self.infer(change.node, change.inputs)
            elif isinstance(change, Rebind) and change.is_input and (shape := self.twin(change.old).shape):
                self.twin(change.new).shape = tuple(shape[axis] for axis in step.io[change.old.name])
        found: set[str] = set()
        for old, new in step.replaced:
            before, after = self.twin(old), self.twin(new)
            for a, b in _differences(old, before, after):
                if any(_is_unknown(element) for element in (a, b)):
                    involved = [e for value in operands for e in _sizes_and_elements(self.twin(value))]
                    found |= self.names_in(involved)
                else:
                    found |= self.names_in([a, b])
            if new.id > old.id and not new.const and new.producer not in self.first_nodes:
                after.shape, after.content = before.shape, before.content
        return found

    def names_in(self, elements: list[Any]) -> set[str]:
        """The names for which these expressions contain two different dimensions."""
        dims = (element.above if isinstance(element, Ratio) else element for element in elements)
        symbols = {symbol for dim in dims if isinstance(dim, Expr) for symbol in symbols_of(dim)}
        dimensions = Counter(self.names[symbol] for symbol in symbols if symbol in self.names)
        return {name for name, count in dimensions.items() if count + (name in self.pinned) > 1}


def _copied(node: Node) -> Node:
    """A faster `copy.copy`, which would take as long as inferring the node."""
    made = object.__new__(Node)
    for name in Node.__slots__:
        setattr(made, name, getattr(node, name))
    return made


def _sizes_and_elements(value: Value) -> list[Any]:
    return [*(value.shape or ()), *(() if value.content is None else value.content.flat)]


def _is_unknown(element: Any) -> bool:
    return element is None or (isinstance(element, Expr) and any(s.opaque for s in symbols_of(element)))


def _differences(real: Value, before: Value, after: Value) -> Iterator[tuple[Any, Any]]:
    """The sizes and elements that the run knew to be equal, and the twin does not."""
    for dim, a, b in zip(real.shape or (), before.shape or (), after.shape or (), strict=False):
        if a != b and not _is_unknown(dim):
            yield a, b
    if real.content is not None and not real.const:
        known = (content_of(value) for value in (before, after))
        first, second = (itertools.repeat(None) if content is None else content.flat for content in known)
        for element, p, q in zip(real.content.flat, first, second, strict=False):
            if p != q and element is not None:
                yield p, q
