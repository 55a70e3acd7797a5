"""Makes onnxruntime's CPU compute a float16 model in float16.

Left alone it computes in float32, and keeps that between the nodes, which hides overflow.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import TensorProto, helper, inliner

from optimizer.errors import InputError
from optimizer.ir.external import TensorSource
from optimizer.ir.from_proto import read_model
from optimizer.ir.functions import nodes_in
from optimizer.ir.graph import Graph, Node, Scope
from optimizer.ir.schemas import schema_of
from optimizer.ir.traits import CONTAINERS, CONTROL_FLOW, MOVING
from optimizer.ir.types import type_parameter
from optimizer.runtimes.runtime import CannotRun, Program
from optimizer.shapes.inference import infer_graph

LARGEST = 65504.0
OVERFLOW = 65520.0  # the least magnitude that rounds to infinity
UNDERFLOW = 2.0**-25  # the greatest that rounds to zero

_HALF = TensorProto.FLOAT16
_ROUNDING_NOTHING = MOVING | CONTAINERS | CONTROL_FLOW | {"Cast", "Concat", "Constant", "BitCast"}


def in_true_float16(model: onnx.ModelProto, folder: Path | None = None) -> onnx.ModelProto:
    """A copy in which each float16 node computes in float32 and its results are rounded to float16.

    Every tensor of the main graph keeps its name and type. Run it with onnxruntime's optimizer off.
    A model without float16 is returned itself. `folder` is where its external data lies.
    """
    if not uses_float16(model):
        return model
    copy = inliner.inline_local_functions(model) if model.functions else deepcopy(model)
    graph = read_model(copy, tensors=TensorSource(folder))
    infer_graph(graph)
    rounding = _Rounding(graph)
    members: dict[Scope, list[Node]] = {}
    for node in graph.sorted_nodes():
        members.setdefault(node.scope, []).append(node)
    # Bodies first, since their owner is copied with them.
    for scope in sorted(members, key=_depth, reverse=True):
        written = onnx.GraphProto(node=[each for node in members[scope] for each in rounding.of(node)])
        del scope.proto.node[:]
        scope.proto.node.extend(written.node)
    return copy


def truly_float16(program: Program) -> Program:
    """The program with its model `in_true_float16`, or the program itself."""
    try:
        proto = in_true_float16(program.proto, program.folder)
    except InputError as error:
        raise CannotRun(f"{program.title} cannot be run in float16: {error}") from error
    return program if proto is program.proto else replace(program, proto=proto)


def uses_float16(model: onnx.ModelProto) -> bool:
    """Whether an input, a weight or an attribute brings float16 into the model."""
    nodes = list(nodes_in(model.graph.node, *(function.node for function in model.functions)))
    attributes = [attribute for node in nodes for attribute in node.attribute]
    graphs = [model.graph, *(each.g for each in attributes if each.HasField("g"))]
    return (
        any(info.type.tensor_type.elem_type == _HALF for graph in graphs for info in graph.input)
        or any(tensor.data_type == _HALF for graph in graphs for tensor in graph.initializer)
        or any(each.t.data_type == _HALF for each in attributes)
        or any(each.name in ("to", "dtype", "output_dtype") and each.i == _HALF for each in attributes)
    )


def _depth(scope: Scope) -> int:
    return 1 + _depth(scope.owner.scope) if scope.owner else 0


class _Rounding:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def of(self, node: Node) -> list[onnx.NodeProto]:
        """The node, with the Casts before and after it."""
        assert node.proto is not None
        results = [slot for slot, value in enumerate(node.outputs) if value.name and value.dtype == _HALF]
        if not results or node.op in _ROUNDING_NOTHING or node.scope.is_sealed:
            return [node.proto]
        proto, before, after = deepcopy(node.proto), [], []
        is_widened = self._can_widen(node, results)
        for slot, value in enumerate(node.inputs if is_widened else ()):
            if value is not None and value.dtype == _HALF:
                before.append(_cast(proto.input[slot], self._name(), TensorProto.FLOAT))
                proto.input[slot] = before[-1].output[0]
        for slot in results:
            name, wide = proto.output[slot], self._name()
            proto.output[slot] = wide
            if not is_widened:
                # onnxruntime cancels the first Cast against one of its own. The Identity saves the second.
                after.append(_cast(wide, self._name(), TensorProto.FLOAT))
                after.append(helper.make_node("Identity", after[-1].output, [wide := self._name()]))
            after.append(_cast(wide, name, _HALF))
        return [*before, proto, *after]

    def _can_widen(self, node: Node, results: list[int]) -> bool:
        """Whether float32 operands give float32 results. A node with mixed types must still fail to load."""
        schema = schema_of(node.op, self._graph.opset) if node.is_standard else None
        if schema is None:
            return False
        types = [(type_parameter(schema.inputs, i), v.dtype) for i, v in enumerate(node.inputs) if v]
        widened = {parameter for parameter, dtype in types if dtype == _HALF}
        return all(dtype == _HALF for parameter, dtype in types if parameter in widened) and all(
            type_parameter(schema.outputs, slot) in widened for slot in results
        )

    def _name(self) -> str:
        return f"passlens.float32.{self._graph.next_id()}"


def _cast(source: str, result: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], to=to)
