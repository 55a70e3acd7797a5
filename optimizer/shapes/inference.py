"""Element types and sizes of all values, from the inputs on. Stored `value_info` is not trusted."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary, proxy

from optimizer.ir.dims import Dim, Expr, Shape, Symbol, as_dim, nominal, symbols_of
from optimizer.ir.graph import Graph, Node, Scope, Value
from optimizer.ir.tensor import Array
from optimizer.ir.traits import CONVOLUTIONS, POOLS, SIZE_READERS
from optimizer.shapes.arguments import (
    INTEGER_RANGES,
    LONGEST_CONTENT,
    RATIO_TYPES,
    Sizes,
    Unknown,
    elements,
    objects,
)
from optimizer.shapes.bodies import checkpoint, infer_owner
from optimizer.shapes.bounds import require
from optimizer.shapes.calls import Calls
from optimizer.shapes.contents import CONTENT_OPS, HEAVIEST, evaluate_contents
from optimizer.shapes.disputes import CROSS_CHECKED, agreed
from optimizer.shapes.failures import failure_in
from optimizer.shapes.fallback import ask_onnx, output_type, pass_type_back, without_sizes
from optimizer.shapes.inputs import Pins, checked_pins, forced_equal, input_shapes, pin_error, shared_names
from optimizer.shapes.knowledge import merged_content, share_knowledge, simpler
from optimizer.shapes.operators import SIZE_RULES

__all__ = ["Inference", "infer_graph", "failure_if", "failure_with", "infer_node", "share_knowledge"]

# What a malformed node makes a rule raise. Such nodes do occur, in branches that are never taken.
_MALFORMED = (Unknown, ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_SHRINKING = POOLS | {"ConvTranspose", "DeformConv", "Pad"}
_BOUNDING = _SHRINKING | CONVOLUTIONS | {"Reshape"}


class Inference:
    """The state of inference on one graph. Running it again only adds to what is known."""

    def __init__(self, graph: Graph, calls: Calls | None = None, learns_bounds: bool = True) -> None:
        self.graph = graph
        self.calls = calls or Calls(graph.proto)
        self.learns_bounds = learns_bounds
        self.made: list[Symbol] = []
        self.started = False
        self.input_shapes: dict[str, Shape | None] = {}  # before any node forced two sizes to be equal
        self._members: dict[Scope, list[Node]] = {}
        self._basis: dict[Node, list[Any]] = {}  # what was known when a node was last inferred
        self._bounds = object()  # another one whenever the least size of a symbol rises
        # The layers of a model repeat, so a rule runs once for each `_question`. Each entry holds the
        # contents that its key names by id, and what was then known of the outputs.
        self._answers: dict[Hashable, tuple[list[Array | None], list[tuple[int, Shape | None, Any]]]] = {}

    def nested(self, body: Graph) -> Inference:
        body.next_id = self.graph.next_id
        return Inference(body, self.calls, learns_bounds=False)

    def start(self, pins: Pins, trust_dim_names: bool) -> None:
        self.graph.pinned = checked_pins(self.graph, pins)
        self.started = True
        self.graph.trusts_names = trust_dim_names
        shapes = input_shapes(self.graph, trust_dim_names)
        for value in self.graph.main.inputs:
            self.learn_type(value)
            value.shape = shapes[value.name] if value.shape is None else value.shape
            self.input_shapes[value.name] = value.shape

    def infer_all(self) -> None:
        self._members = {}
        for node in self.graph.sorted_nodes():
            self._members.setdefault(node.scope, []).append(node)
        bounds = self._bounds
        self.infer_scope(self.graph.main)
        if self._bounds is not bounds:
            self.graph.refined += (value for node in self.graph.nodes() for value in node.outputs)
            self.infer_scope(self.graph.main)

    def infer_with_forced_equalities(self) -> None:
        """Infers all, and once more from the start if that shows some input sizes to be equal."""
        if not shared_names(self.graph):
            return self.infer_all()
        forget = checkpoint(self.graph.main)
        self.infer_all()
        if equal := forced_equal(self.graph):
            forget()
            self.made, self._basis = [], {}
            for value in self.graph.main.inputs:
                value.shape = value.shape and tuple(equal.get(dim, dim) for dim in value.shape)
            self.infer_all()

    def infer_again(self, node: Node, members: list[Node]) -> bool:
        self._members |= {body: [] for each in members for body in each.bodies}
        for each in members:
            if each is not node:
                self._members[each.scope].append(each)
        bounds = self._bounds
        if not (node.outputs and node.output.const):
            self.infer(node)
        if self._bounds is not bounds:
            self.graph.refined += (value for each in self.graph.nodes() for value in each.outputs)
        return self._bounds is bounds

    def infer_scope(self, scope: Scope) -> None:
        for node in self._members.get(scope, ()):
            if node.outputs and node.output.const:
                continue
            basis: list[Any] = [self._bounds]
            for value in node.inputs:
                if value is not None:
                    basis += value, value.dtype, value.shape, None if value.const else value.content
            last = self._basis.get(node)
            if last is None or not all(map(operator.is_, basis, last)):
                self.infer(node)
                if not node.bodies and scope.owner is None:
                    self._basis[node] = basis

    def infer(self, node: Node) -> None:
        try:
            if node.function is not None:
                self.calls.infer(self, node)
            elif node.op in SIZE_RULES and node.input(0).type is None:
                self._recall_or_apply_rule(node)
            elif node.bodies:
                infer_owner(self, node)
            elif node.is_standard:
                self._ask_onnx(node)
        except _MALFORMED:
            pass
        for value in node.outputs:
            if not value.dtype:
                self.learn_type(value)
                pass_type_back(value, self.graph.opset)

    def _recall_or_apply_rule(self, node: Node) -> None:
        learns_bounds = self.learns_bounds and node.scope.owner is None and not node.pass_name
        question = _question(node, learns_bounds, self._bounds, self.graph.opset)
        try:
            known = self._answers.get(question)
        except TypeError:  # an attribute that cannot be hashed
            return self._apply_rule(node, learns_bounds)
        if known:
            for value, (dtype, shape, content) in zip(node.outputs, known[1], strict=True):
                if dtype != value.dtype or shape != value.shape or content is not value.content:
                    value.dtype, value.shape, value.content = dtype, shape, content
                    self.graph.refined.append(value)
            return
        made, contents = len(self.made), [value.content for value in (*node.inputs, *node.outputs) if value]
        self._apply_rule(node, learns_bounds)
        if len(self.made) == made:  # an opaque size stands for one tensor only
            self._answers[question] = contents, [(v.dtype, v.shape, v.content) for v in node.outputs]

    def _apply_rule(self, node: Node, learns_bounds: bool) -> None:
        for slot, value in enumerate(node.outputs):
            value.dtype = value.dtype or output_type(node, slot, self.graph.opset)
        try:
            for value, shape in zip(node.outputs, SIZE_RULES[node.op](node), strict=False):
                is_sure = node.op not in CROSS_CHECKED
                self.learn(value, 0, shape if is_sure else agreed(node, shape, self.graph.opset))
        except Unknown:
            pass
        if not node.output.dtype:
            for value, found in zip(node.outputs, ask_onnx(node, self.graph.opset), strict=False):
                value.dtype = value.dtype or found.dtype
        if node.op in _BOUNDING and learns_bounds:
            self._learn_bounds(node)
        if node.op in CONTENT_OPS and _has_content(node):
            for value, content in zip(node.outputs, evaluate_contents(node), strict=False):
                self.learn_content(value, content)

    def _ask_onnx(self, node: Node) -> None:
        for value, found in zip(node.outputs, ask_onnx(node, self.graph.opset), strict=False):
            value.type = found.type or value.type
            self.learn(value, found.dtype, found.shape)

    def _learn_bounds(self, node: Node) -> None:
        """A node of the main graph always runs, so sizes at which it would fail need no thought."""
        shape, least = node.output.shape or (), 1
        if node.op in _SHRINKING:
            needed, least = shape, 0
        elif node.op in CONVOLUTIONS:
            needed = shape[2:]
        elif node.op == "Reshape" and shape and not node.attr("allowzero"):
            if -1 not in (target := elements(node.input(1))):
                return
            needed = tuple(dim for dim, entry in zip(shape, target, strict=True) if entry != -1)
        else:
            return
        if sum(require(dim, least) for dim in needed if isinstance(dim, Expr)):
            self._bounds = object()

    def learn_type(self, value: Value) -> None:
        """The element type that the file declares. Runtimes check that, as they do not check sizes."""
        if (declared := self.graph.declared.get(value)) is not None:
            value.dtype = value.dtype or declared.type.tensor_type.elem_type
            value.type = value.type or without_sizes(declared.type)

    def learn(self, value: Value, dtype: int, shape: Sizes | None) -> None:
        """Add to what is known of a value. A size that stays unknown gets a symbol of its own."""
        known = value.shape
        if dtype and not value.dtype:
            value.dtype = dtype
            self.graph.refined.append(value)
        if shape is None or shape is known:
            return
        if known is None:
            value.shape = tuple([d if _is_usable(d) else self._opaque(value, i) for i, d in enumerate(shape)])
        elif len(known) == len(shape):
            best = tuple(
                simpler(a, b) if a != b and _is_usable(b) else a for a, b in zip(known, shape, strict=True)
            )
            value.shape = known if best == known else best
        if value.shape is not known:
            self.graph.refined.append(value)

    def learn_content(self, value: Value, content: Array | None) -> None:
        if (merged := merged_content(value.content, content)) is not value.content:
            value.content = merged
            self.graph.refined.append(value)

    def _opaque(self, value: Value, axis: int) -> Dim:
        source = value.producer.optional(0) if value.producer else None
        like = source.shape if source is not None and source.shape and axis < len(source.shape) else None
        typical = 64 if like is None or (axis and like[axis] == 1) else max(1, nominal(like[axis]))
        self.made.append(Symbol(self.graph.next_id(), f"?{len(self.made) + 1}", typical, opaque=True))
        return as_dim(self.made[-1])


def _question(node: Node, *context: Hashable) -> Hashable:
    """All that the rule of a node can see."""
    facts: list[Hashable] = [node.op, context, *node.attrs.items(), len(node.inputs)]
    for value in (*node.inputs, *node.outputs):
        if value is None:
            facts.append(None)
        elif (const := value.const) is None:
            facts.append((value.dtype, value.shape, id(value.content), value.type is None))
        elif const.size <= LONGEST_CONTENT:
            facts.append(const.fingerprint())
        else:  # of large constants, rules read only vectors of integers
            facts.append(const if const.dtype in INTEGER_RANGES else (const.dtype, const.shape))
    return tuple(facts)


def _is_usable(dim: Any) -> TypeGuard[Dim]:
    if type(dim) is int:
        return 0 <= dim < 2**63
    return type(dim) is Expr and dim.weight <= HEAVIEST and all(abs(c) < 2**63 for _, c in dim.terms)


def _has_content(node: Node) -> bool:
    """Whether the outputs are small, and made of something whose elements are known."""
    for value in node.outputs:
        if (shape := value.static_shape) is None or math.prod(shape) > LONGEST_CONTENT:
            return False
        is_float = value.dtype in RATIO_TYPES
        if not (is_float or value.dtype in INTEGER_RANGES) or len(shape) > (1 if is_float else 4):
            return False
    return node.op in SIZE_READERS or any(v and (v.const or v.content is not None) for v in node.inputs)


_STATES: WeakKeyDictionary[Graph, Inference] = WeakKeyDictionary()


def _inference_of(graph: Graph) -> Inference:
    if graph not in _STATES:
        _STATES[graph] = Inference(proxy(graph))
    return _STATES[graph]


def infer_graph(graph: Graph, pins: Pins | None = None, trust_dim_names: bool = False) -> None:
    """Infer all values. The first call also applies the other arguments, or raises `InputError`."""
    inference = _inference_of(graph)
    is_first = not inference.started
    if is_first:
        inference.start(pins or {}, trust_dim_names)
        inference.infer_with_forced_equalities()
    else:
        inference.infer_all()
    if is_first and graph.pinned and (failure := failure_in(graph.main)):
        raise pin_error(graph, f"at these sizes {failure}")


def infer_anew(graph: Graph, shapes: Mapping[str, Shape]) -> None:
    """Forget all that was inferred, bounds too, and infer again, with other `shapes` for some inputs."""
    given = {**_inference_of(graph).input_shapes, **shapes}
    inference = _STATES[graph] = Inference(proxy(graph))
    inference.started, inference.input_shapes = True, given
    for value in graph.main.inputs:
        value.shape = given[value.name]
        for dim in value.shape or ():
            for symbol in symbols_of(dim):
                symbol.least = 0
    for node in graph.nodes():
        for value in (*node.outputs, *(value for body in node.bodies for value in body.inputs)):
            if not value.const:
                value.dtype, value.shape, value.content, value.type = 0, None, None, None
    inference.infer_with_forced_equalities()


def infer_node(graph: Graph, node: Node) -> None:
    """Infer the outputs of a new node from its inputs."""
    if not node.bodies and not (node.outputs and node.output.const):
        _inference_of(graph).infer(node)


def infer_again(graph: Graph, node: Node, members: list[Node]) -> bool:
    """Infer a node again, given all nodes within it in their order.

    False if the least size of a symbol rose, which may bear on any node.
    """
    return _inference_of(graph).infer_again(node, members)


def failure_if(graph: Graph, node: Node, truth: bool) -> str | None:
    """Why the scope around an If would fail if its condition were `truth`. Needs an inferred graph."""
    condition = node.input(0)
    forget = checkpoint(node.scope, condition)
    condition.content = objects([int(truth)], (1,) * (condition.rank or 0))
    return _try_out(graph, node.scope, forget)


def failure_with(graph: Graph, value: Value, shape: Shape | None) -> str | None:
    """Why the scope that makes a value would fail if it had that shape."""
    assert value.producer is not None
    forget = checkpoint(value.producer.scope)
    value.shape = shape
    return _try_out(graph, value.producer.scope, forget)


def _try_out(graph: Graph, scope: Scope, forget: Callable[[], None]) -> str | None:
    inference = _inference_of(graph)
    inference.learns_bounds = False
    try:
        inference.infer_scope(scope)
        return failure_in(scope)
    finally:
        inference.learns_bounds = True
        forget()
