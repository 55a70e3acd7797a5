"""Checks whether a node can be translated to another opset, and translates the whole model in one step."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from optimizer.builders.decompositions.norms import normalized_axes
from optimizer.builders.opsets import adopted, translate
from optimizer.builders.tally import operators
from optimizer.engine.guards.element_types import lacks_kernel
from optimizer.engine.guards.structure import schema_fault
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.calls import Call, fingerprint
from optimizer.ir.dims import symbol
from optimizer.ir.functions import key_of
from optimizer.ir.graph import Graph, Node, Value, present, trimmed
from optimizer.ir.schemas import attribute_types, is_current, schema_of
from optimizer.ir.to_proto import node_proto
from optimizer.ir.types import type_name
from optimizer.passes.layout.functions import function_of, kernel_of
from optimizer.passes.opset.functions import Functions
from optimizer.passes.opset.runtime import loads, newest_opset
from optimizer.shapes.inference import Inference

# onnxruntime ran this one in the standard domain before ONNX took it over, with the same meaning.
_ADOPTED = "LayerNormalization"
# Experiments that opset 10 dropped. onnx no longer lists them, and onnxruntime runs them only before it.
_EXPERIMENTS = ("Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh")


class Conversion:
    """From the opset that the model has now to `goal`."""

    def __init__(self, rewriter: Rewriter, goal: int) -> None:
        self.rewriter = rewriter
        self.source = rewriter.opset
        self.goal = goal
        self.functions = Functions(rewriter.functions, goal)
        self._bodies: dict[Hashable, str | None] = {}

    def objection(self, node: Node) -> str | None:
        """Why the other opset cannot express this node as one node."""
        try:
            self.translated(node)
        except Refusal as why:
            return why.reason
        return self.type_fault(node)

    def type_fault(self, node: Node) -> str | None:
        if node.function is not None:
            return self._fault_inside(node)
        if node.domain or not is_current(node.op_type, self.source):
            return None
        try:
            call = self.translated(node)
        except Refusal:
            return None
        old = replace(Call.of(node, self.source), op=node.op_type)
        new = call or replace(old, opset=self.goal)
        return schema_fault(new, node.outputs) or _runtime_fault(old, new, node)

    def translated(self, node: Node) -> Call | None:
        """The node in the other opset, or None where it needs no change."""
        call = Call(node.op_type, self.source, list(node.inputs), dict(node.attrs), len(node.outputs))
        if node.function is not None:
            new = self._call_of_function(node, call)
        elif node.domain:
            return None
        elif schema_of(node.op_type, self.source) is None:
            new = self._vendors_own(call)
        elif node.op == "MeanVarianceNormalization" and "axes" not in node.attrs:
            # The checker fails on its definition from opset 13, unless the default is written out.
            new = translate(replace(call, attrs=call.attrs | {"axes": normalized_axes(node)}), self.goal)
        elif _is_same(new := translate(call, self.goal), node):
            return None
        if new is not None and node.scope.is_sealed:
            raise Refusal("it would have to change, inside an operator that is not known")
        return new

    def body_of(self, node: Node) -> Graph:
        """A function's body as this call runs it, apart from the model."""
        inference = Inference(self.rewriter.graph)
        return inference.calls.body_of(inference, node, node_proto(node, self.source)).graph

    def _vendors_own(self, call: Call) -> Call | None:
        if self.source < 10 and call.op in _EXPERIMENTS:
            raise Refusal("it is an experimental operator, which opset 10 dropped")
        if schema_of(call.op, self.goal) is None:
            return None
        is_plain = len({value.dtype for value in present(call.inputs)}) == 1
        if call.op != _ADOPTED or not is_plain or call.attrs.keys() - attribute_types(call.op, self.goal):
            raise Refusal(f"it is a vendor's own, and would pass for the standard one of opset {self.goal}")
        return call

    def _call_of_function(self, node: Node, call: Call) -> Call | None:
        assert node.function is not None
        if not (kernel := kernel_of(node)):
            self.functions.converted(node.function)
            return None if node.scope.is_sealed else call
        # The sizes of its inputs are in another order than the standard operator has them.
        blank = [value and _without_sizes(value) for value in call.inputs]
        new = translate(replace(call, op=kernel.op, inputs=list(blank)), self.goal)
        if new.inputs != blank or new.op != kernel.op:
            raise Refusal(f"{kernel.op} takes other inputs in opset {self.goal}")
        self.functions.replace(node.function, function_of(kernel, self.goal))
        return replace(call, attrs=new.attrs)

    def _fault_inside(self, node: Node) -> str | None:
        """A function has types only when it is called."""
        assert node.function is not None
        types = tuple(value and value.dtype for value in node.inputs)
        key = key_of(node.function), types, tuple((name, fingerprint(v)) for name, v in node.attrs.items())
        if key not in self._bodies:
            self._bodies[key] = next(filter(None, map(self.objection, self.body_of(node).nodes())), None)
        return self._bodies[key]


def _is_same(new: Call, old: Node) -> bool:
    """Inputs that are left empty at the end may stay, but only where the schema has their slots."""
    schema = schema_of(new.op, new.opset)
    has_slots = schema is not None and len(old.inputs) <= schema.max_input
    return has_slots and (new.op, new.attrs, new.inputs) == (old.op_type, old.attrs, trimmed(old.inputs))


def _runtime_fault(old: Call, new: Call, node: Node) -> str | None:
    """Whether the installed onnxruntime loads the node as it is, and not as it would be."""
    outputs = node.outputs
    if node.bodies or node.op_type == "Constant" or new.opset > newest_opset() or loads(new, outputs):
        return None
    if old.opset <= newest_opset():
        is_lost = loads(old, outputs)
    else:
        is_lost = lacks_kernel(new.op, new.inputs, outputs, new.opset)
        is_lost &= not lacks_kernel(old.op, old.inputs, outputs, old.opset)
    data = new.optional(0)
    kind = f" of {type_name(data.dtype)}" if data and data.dtype else ""
    return f"onnxruntime has no {new.op}{kind} in opset {new.opset}" if is_lost else None


def _without_sizes(value: Value) -> Value:
    blank = Value(0, "", const=value.const)
    blank.dtype = value.dtype
    blank.shape = None if value.shape is None else tuple(symbol(0) for _ in value.shape)
    return blank


@rule()
def change_opset(_: None, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """The model states another opset, and each node that would mean something else there is respelled."""
    if rewriter.graph.proto.training_info:
        return Refusal("the model has training_info, which is not converted")
    # Everything is read before anything changes: a translated Constant may hold another's axes.
    calls = {node: call for node in rewriter.graph.sorted_nodes() if (call := conversion.translated(node))}
    rewriter.change_opset(conversion.goal, conversion.functions.all())
    successors: dict[Value, Value] = {}
    for node, call in calls.items():
        inputs = [value and adopted(rewriter, successors.get(value, value)) for value in call.inputs]
        if node.op == "Constant" and node.output.const:
            outputs = [rewriter.constant(node.output.const)]
        else:
            new = rewriter.add_node(
                call.op,
                inputs,
                call.attrs,
                outputs=len(node.outputs),
                domain=node.domain,
                function=node.function and conversion.functions.converted(node.function),
                succeeds=node,
                scope=node.scope,
            )
            new.pass_name, new.role = node.pass_name or new.pass_name, node.role  # nothing was taken apart
            outputs = new.outputs
        successors.update(zip(node.outputs, outputs, strict=True))
        rewriter.replace(node, *outputs)
        rewriter.remove(node)
    listed = f"These are written differently there: {operators(list(calls))}." if calls else ""
    return f"The model goes from opset {conversion.source} to {conversion.goal}. {listed}".strip()


@rule(ANY_OP)
def inline_function(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """A local function that cannot be converted for all its callers at once is written out at each call."""
    if node.function is None or node.bodies:
        return None
    body = conversion.body_of(node)
    given = dict(zip(body.main.inputs, present(node.inputs), strict=True))
    for inner in body.nodes():
        for value in present(inner.inputs):
            if value.const and value.producer is None and value not in given:
                given[value] = rewriter.constant(value.const, name=value.name)
        inner.inputs = [value and given.get(value, value) for value in inner.inputs]
        inner.position, inner.pass_name = node.position, rewriter.pass_name
        inner.label = f"{node.label}/{inner.name or inner.op_type}"
    body.main.inputs, body.main.outputs = [], [given.get(value, value) for value in body.main.outputs]
    rewriter.replace(node, *rewriter.inline(body.main))
    return (
        f"The body of {node.op_type} takes the place of {node.label}, to be converted with its sizes known."
    )
