"""What ONNX itself knows: element types from its schemas, and sizes of operators without a rule here."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper, numpy_helper

from optimizer.files.writer import node_proto
from optimizer.graph import Node, present
from optimizer.schemas import schema_of
from optimizer.shapes.arguments import LONGEST_CONTENT, Sizes, content_of
from optimizer.shapes.dims import Dim
from optimizer.tensor import Tensor, numpy_type


class Found(NamedTuple):
    dtype: int
    shape: Sizes | None
    type: onnx.TypeProto | None = None


@lru_cache(maxsize=4096)
def _type_source(op: str, opset: int, slot: int) -> tuple[int | None, int]:
    """The input whose element type an output has, or else the only type that it can have, or 0."""
    schema = schema_of(op, opset)
    if schema is None:
        return None, 0
    output = schema.outputs[min(slot, len(schema.outputs) - 1)]
    for index, formal in enumerate(schema.inputs):
        if formal.type_str == output.type_str:
            return index, 0
    if len(output.types) == 1 and (only := next(iter(output.types))).startswith("tensor("):
        return None, TensorProto.DataType.Value(only[len("tensor(") : -1].upper())
    return None, 0


def output_type(node: Node, slot: int, opset: int) -> int:
    """0 where the schema alone does not tell."""
    if node.op == "Cast":
        return int(node.attrs["to"])
    if node.op == "ConstantOfShape":
        fill = node.attr("value")
        return fill.dtype if isinstance(fill, Tensor) else TensorProto.FLOAT
    index, dtype = _type_source(node.op, opset, slot)
    source = None if index is None else node.optional(index)
    return source.dtype if source else dtype


def ask_onnx(node: Node, opset: int) -> list[Found]:
    """One entry per output, or none."""
    schema, inputs = schema_of(node.op, opset), present(node.inputs)
    if schema is None or not all(value.dtype or value.type for value in inputs):
        return []
    names: dict[Dim, str] = {}
    types, data = {}, {}
    for value in inputs:
        dims = [d if isinstance(d, int) else names.setdefault(d, f"d{len(names)}") for d in value.shape or ()]
        tensor = helper.make_tensor_type_proto(value.dtype, None if value.shape is None else dims)
        types[str(value.id)] = value.type or tensor
        if value.const and value.const.size <= LONGEST_CONTENT:
            data[str(value.id)] = numpy_helper.from_array(value.const.numpy())
        elif (content := content_of(value)) is not None and all(isinstance(e, int) for e in content.flat):
            data[str(value.id)] = numpy_helper.from_array(content.astype(numpy_type(value.dtype)))
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, node_proto(node, opset), types, data, opset_imports=[helper.make_opsetid("", opset)]
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        return []
    sizes = {name: dim for dim, name in names.items()}
    return [_read(found.get(str(value.id)), sizes) for value in node.outputs]


def _read(proto: onnx.TypeProto | None, sizes: dict[str, Dim]) -> Found:
    if proto is None or not proto.HasField("tensor_type"):
        return Found(0, None, None if proto is None else without_sizes(proto, keep_fixed=True))
    tensor = proto.tensor_type
    shape = [d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param) for d in tensor.shape.dim]
    return Found(tensor.elem_type, shape if tensor.HasField("shape") else None)


def without_sizes(proto: onnx.TypeProto, keep_fixed: bool = False) -> onnx.TypeProto | None:
    """The type of a sequence, map or optional. The names of sizes in it mean nothing elsewhere."""
    if proto.WhichOneof("value") in (None, "tensor_type"):
        return None
    inner = copy = onnx.TypeProto()
    copy.CopyFrom(proto)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, str(kind)).elem_type
    if kind == "tensor_type":
        for dim in inner.tensor_type.shape.dim:
            dim.ClearField("dim_param")
        if not keep_fixed:
            inner.tensor_type.ClearField("shape")
    return copy
