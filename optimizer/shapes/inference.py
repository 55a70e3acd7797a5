"""Element types and sizes of all values, from the inputs on. Stored `value_info` is not trusted."""

from __future__ import annotations

import onnx
from onnx import helper, numpy_helper

from optimizer.errors import Refusal
from optimizer.files.writer import node_proto
from optimizer.graph import Graph, Node, Value, present
from optimizer.options import Options
from optimizer.schemas import schema_of
from optimizer.shapes.dims import Dim, symbol


def infer_graph(graph: Graph, options: Options) -> None:
    for value in graph.main.inputs:
        if value.shape is None and value in graph.declared:
            declared = graph.declared[value].type.tensor_type
            value.dtype = declared.elem_type
            if declared.HasField("shape"):
                value.shape = tuple(
                    d.dim_value
                    if d.dim_value > 0
                    else symbol(graph.next_id(), d.dim_param or "?", 64 if i else 1)
                    for i, d in enumerate(declared.shape.dim)
                )
    for node in graph.sorted_nodes():
        infer_node(graph, node)


def infer_node(graph: Graph, node: Node) -> None:
    schema = schema_of(node.op, graph.opset)
    if schema is None or node.bodies or node.output.const:
        return
    known: dict[str, Dim] = {}
    types, data = {}, {}
    for value in present(node.inputs):
        known |= {f"d{hash(dim)}": dim for dim in value.shape or ()}
        dims = (
            None
            if value.shape is None
            else [dim if isinstance(dim, int) else f"d{hash(dim)}" for dim in value.shape]
        )
        types[str(value.id)] = helper.make_tensor_type_proto(value.dtype, dims)
        if value.const and value.const.size <= 64:
            data[str(value.id)] = numpy_helper.from_array(value.const.numpy())
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node_proto(node, graph.opset), types, data)
    except Exception:
        return
    for value in node.outputs:
        if str(value.id) in found:
            tensor = found[str(value.id)].tensor_type
            value.dtype = tensor.elem_type
            if tensor.HasField("shape") and value.shape is None:
                value.shape = tuple(
                    d.dim_value
                    if d.HasField("dim_value")
                    else known.get(d.dim_param) or symbol(graph.next_id())
                    for d in tensor.shape.dim
                )


def share_knowledge(old: Value, new: Value) -> bool:
    """`new` replaces `old`. Refuses a clash, and says whether the users of `old` can learn from it."""
    if old.dtype and new.dtype and old.dtype != new.dtype:
        raise Refusal(f"the replacement of {old.name} has another element type")
    if old.shape is not None and new.shape is not None:
        sizes = zip(old.shape, new.shape, strict=False)
        if old.rank != new.rank or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes
        ):
            raise Refusal(f"the replacement of {old.name} has another shape")
    return old.shape is None and new.shape is not None
