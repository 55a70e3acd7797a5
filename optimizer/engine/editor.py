"""What a rule can do to the graph. Every change goes through the journal, so it can be undone."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from optimizer.engine.copying import copy_body
from optimizer.engine.guards.protocol import Draft
from optimizer.engine.journal import Journal
from optimizer.engine.options import Options
from optimizer.engine.rule import Pass
from optimizer.engine.trace import Opset, Trace
from optimizer.errors import Refusal
from optimizer.ir.graph import Graph, Node, Scope, Value, trimmed
from optimizer.ir.schemas import is_current
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.ir.view import GraphView
from optimizer.shapes.inference import infer_node, share_knowledge

NO_ATTEMPT = sys.maxsize
_UNLISTED = Pass("", "")


class Editor:
    """The part of `Rewriter` that rules call to change the graph."""

    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace = trace
        self.graph: Graph = trace.graph
        self.opset = self.graph.opset
        self.functions = tuple(self.graph.proto.functions)  # the model's local ones, as of the last step
        self.options = options
        self.target = options.back_end
        self.view = GraphView(self.opset)
        self.pass_name = ""
        self.shapes_are_stale = False  # a step refined a shape, so its readers need inference again
        self.anchor: Node | None = None  # new nodes go into its scope, at its place in the file
        shapes = {v.shape for node in self.graph.nodes() for v in (*node.inputs, *node.outputs) if v}
        ranks = map(len, filter(None, shapes))
        self.rank_limit = self.target.max_rank or max(4, max(ranks, default=0))  # for new tensors
        self._journal = Journal(self.graph)
        self._first_id = NO_ATTEMPT  # nodes and values with a higher id are this attempt's own
        self._begun: Draft | None = None

    @property
    def _draft(self) -> Draft:
        """Made on demand, since most attempts change nothing."""
        if self._begun is None:
            self._begun = Draft()
        return self._begun

    @property
    def _stage(self) -> Pass:
        return self.trace.passes.get(self.pass_name, _UNLISTED)

    # Building

    def constant(self, data: Any, dtype: int = 0, name: str = "") -> Value:
        """A constant from a `Tensor`, an array or Python numbers. Integers default to int64."""
        if not isinstance(data, Tensor):
            plain = not isinstance(data, np.ndarray | np.generic)
            array = np.asarray(data, numpy_type(dtype) if dtype else None)
            if plain and not dtype and (array.dtype.kind == "i" or not array.size):
                array = array.astype(np.int64)
            data = Tensor.of(array)
        id = self.graph.next_id()
        return Value(id, name or f"const_{id}", const=data)

    def add(self, op_type: str, *inputs: Value | None, **attrs: Any) -> Value:
        """A new standard node with one output."""
        return self.add_node(op_type, inputs, attrs).output

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
        function: onnx.FunctionProto | None = None,
        succeeds: Node | None = None,
        scope: Scope | None = None,
    ) -> Node:
        """A new node, with its output shapes inferred. An attribute of None is left out.

        If the step removes `succeeds`, the new node takes its name and counts as an edit of it.
        """
        inherited = succeeds is not None and succeeds.op_type == op_type
        if not domain and function is None and not inherited and not self.has(op_type):
            raise Refusal(f"opset {self.opset} has no {op_type}")
        place = self.anchor
        scope = scope or (place.scope if place else self.graph.main)
        kept = {k: tuple(v) if isinstance(v, list) else v for k, v in (attrs or {}).items() if v is not None}
        node = Node(self.graph, scope, op_type, domain, kept, function)
        node.inputs = trimmed(map(_checked, inputs))
        node.label = node.name = f"{op_type}_{node.id}"
        node.outputs = [Value(self.graph.next_id(), f"{node.name}_{i}", node) for i in range(outputs)]
        node.position = (succeeds or place or node).position
        node.pass_name, node.role = self.pass_name, self._stage.role
        if succeeds is not None:
            self._draft.successors[node] = succeeds
            node.proto = succeeds.proto
            for old, new in zip(succeeds.outputs, node.outputs, strict=False):
                new.name = new.name if old.name else ""
        self._journal.add(node)
        infer_node(self.graph, node)
        return node

    def clone(self, node: Node, inputs: Sequence[Value | None] | None = None, **attrs: Any) -> Node:
        """The same operator with other inputs or attributes. Nothing reads it yet."""
        if node.bodies:
            raise Refusal(f"{node.label} has a body, which cannot be copied")
        return self.add_node(
            node.op_type,
            node.inputs if inputs is None else inputs,
            node.attrs | attrs,
            outputs=len(node.outputs),
            domain=node.domain,
            function=node.function,
            succeeds=node,
        )

    def inline(self, body: Scope) -> list[Value]:
        """Copy the nodes of a branch, bodies and all, beside the anchor. Returns the branch's outputs."""
        assert self.anchor is not None and not body.inputs
        nodes, outputs = copy_body(self.graph, body, self.anchor.scope)
        for old, new in nodes.items():
            self._draft.successors[new] = old
            self._journal.add(new)
            self.trace.first_outputs.update((scope, tuple(scope.outputs)) for scope in new.bodies)
        return outputs

    def has(self, op_type: str) -> bool:
        """Whether the model's opset has this standard operator."""
        return is_current(op_type, self.opset)

    def may_create(self, op_type: str) -> bool:
        return self.has(op_type) and op_type not in self.target.avoid_ops

    # Changing

    def replace(self, old: Node | Value, *new: Value | None) -> None:
        """Replace all uses of a value, or of a node's outputs, with equal values.

        A node made in this step from the old value keeps reading it. Dead nodes are removed.
        """
        for before, after in zip(old.outputs if isinstance(old, Node) else [old], new, strict=False):
            if after is not None and after is not before:
                self._replace_value(before, after)

    def edit(self, node: Node, inputs: Sequence[Value | None] | None = None, **attrs: Any) -> Node:
        """Give a node other inputs or attributes, with which it computes the same outputs."""
        successor = self.clone(node, inputs, **attrs)
        self.replace(node, *successor.outputs)
        return successor

    def set_input(self, node: Node, slot: int, value: Value | None) -> None:
        self._journal.rewire(node, slot, _checked(value))

    def set_output(self, scope: Scope, slot: int, value: Value) -> None:
        """Make a value an output. It passes through an Identity where it cannot take the name."""
        if self._needs_identity(scope, value):
            identity = self.add_node("Identity", [value], scope=scope)
            identity.position = (scope.outputs[slot].producer or identity).position
            value = identity.output
        self._journal.rebind(scope, False, slot, value)

    def remove(self, node: Node) -> None:
        """Remove a node that nothing reads."""
        self._journal.remove(node)

    def permute_input(self, slot: int, perm: Sequence[int]) -> Value:
        """Let callers pass transpose(old, perm). The rule must replace the old value."""
        old = self.graph.main.inputs[slot]
        assert old.shape is not None
        new = Value(self.graph.next_id(), old.name)
        new.dtype, new.shape = old.dtype, tuple(old.shape[axis] for axis in perm)
        self._journal.rebind(self.graph.main, True, slot, new)
        self._draft.io[old.name] = tuple(perm)
        return new

    def permute_output(self, slot: int, perm: Sequence[int], value: Value) -> None:
        """Give callers `value`, which is transpose(old, perm)."""
        self.set_output(self.graph.main, slot, value)
        self._draft.io[self.graph.main.proto.output[slot].name] = tuple(perm)

    def change_opset(self, version: int, functions: tuple[onnx.FunctionProto, ...]) -> None:
        """Switch to another opset. The same step must convert each node whose meaning differs there."""
        self._draft.new_opset = Opset(version, functions)
        self._set_opset(version)

    def _set_opset(self, opset: int) -> None:
        self.opset = self.graph.opset = self.graph.opsets[""] = self.view.opset = opset

    def _needs_identity(self, scope: Scope, value: Value) -> bool:
        if value.producer is None or value.producer.scope is not scope or value.exits:
            return True
        return any(node.scope.is_sealed for node, _ in value.uses)  # the new name may be in use there

    def _replace_value(self, old: Value, new: Value) -> None:
        self.shapes_are_stale |= share_knowledge(old, new)
        if old.name and new.id > self._first_id and (new.producer or old.const or old.producer):
            new.name = old.name
        self._draft.replaced.append((old, new))
        uses = list(old.uses)
        if new.producer is not None and any(self._first_id < n.id <= new.producer.id for n, _ in uses):
            feeding = self._new_ancestors(new)
            uses = [use for use in uses if use[0] not in feeding]
        for node, slot in uses:
            self._journal.rewire(node, slot, new)
        forwards = old.made_by("Identity")
        for scope, slot in list(old.exits):
            if not (forwards and forwards.inputs[0] is new and self._needs_identity(scope, new)):
                self.set_output(scope, slot, new)

    def _new_ancestors(self, value: Value) -> set[Node]:
        found: set[Node] = set()
        stack: list[Value | None] = [value]
        while stack:
            node = top.producer if (top := stack.pop()) else None
            if node is not None and node.id > self._first_id and node not in found:
                found.add(node)
                stack += node.inputs
        return found

    # Annotating the step

    def match(self, *nodes: Node) -> None:
        """Name nodes that the rule looked at. The root and all that it removes count already."""
        self._draft.matched += nodes

    def honour(self, node: Node, *attributes: str) -> None:
        """Name attributes from after opset 23 that the rule takes into account, or its step is refused."""
        self._draft.honoured.update((node.op, name) for name in attributes)

    def describe(self, **details: Any) -> None:
        """Attach plain JSON data to the step, such as a formula or a cut."""
        self._draft.details.update(details)

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """A `Refusal` that leaves the block rolls back only the changes made inside it."""
        self._journal.sweep()
        start, replaced = len(self._journal.changes), len(self._draft.replaced)
        try:
            yield
        except Refusal:
            self._journal.undo_from(start)
            del self._draft.replaced[replaced:]
            raise


def _checked(value: Value | None) -> Value | None:
    if value is not None and type(value) is not Value:
        raise TypeError(f"an input is a Value, not {type(value).__name__}; `constant` makes one of numbers")
    return value
