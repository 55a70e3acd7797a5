"""What ONNX itself knows: element types from its schemas, and sizes of operators without a rule here."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from optimizer.ir.dims import Dim
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE, schema_of
from optimizer.ir.tensor import Tensor, numpy_type, proto_of
from optimizer.ir.to_proto import node_proto
from optimizer.shapes.arguments import LONGEST_CONTENT, content_of
from optimizer.shapes.operators.contrib import TYPE_SLOTS

_STAND_IN = 5040  # for a dynamic size; most numbers of heads or groups divide it


class Found(NamedTuple):
    dtype: int
    shape: list[Dim | None] | None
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
    if not node.is_standard and node.op in DEQUANTIZE:
        return node.input(1).dtype
    if not node.is_standard and node.op in QUANTIZE:
        return zero.dtype if (zero := node.optional(2)) else TensorProto.UINT8
    if node.op in TYPE_SLOTS:
        return like.dtype if not slot and (like := node.optional(TYPE_SLOTS[node.op])) else 0
    index, dtype = _type_source(node.op, opset, slot)
    source = None if index is None else node.optional(index)
    return source.dtype if source else dtype


def pass_type_back(value: Value, opset: int) -> None:
    """A declared type is also that of the operands which the schemas bind to it, up to a foreign operator."""
    while value.dtype and (node := value.producer) and node.is_standard and not node.bodies:
        index, _ = _type_source(node.op, opset, node.outputs.index(value))
        source = None if index is None else node.optional(index)
        if source is None or source.dtype:
            return
        source.dtype, value = value.dtype, source


def may_drop_axis(node: Node) -> bool:
    """Given one length for all parts, onnxruntime heeds `keepdims`, and the standard ignores it."""
    lengths = node.optional(1)
    return node.op == "SplitToSequence" and not node.attr("keepdims") and bool(lengths and not lengths.rank)


def ask_onnx(node: Node, opset: int) -> list[Found]:
    """One entry per output, or none."""
    dynamic = [dim for value in present(node.inputs) for dim in value.shape or () if not isinstance(dim, int)]
    names: dict[Dim, int | str] = {dim: f"d{index}" for index, dim in enumerate(dynamic)}
    found = _ask(node, opset, names)
    if may_drop_axis(node):
        return [Found(0, None, each.type and without_sizes(each.type)) for each in found]
    if not dynamic:
        return found
    # Some of ONNX's rules compute with 0 for a dynamic size. A fixed size must not depend on that.
    trials = _ask(node, opset, dict.fromkeys(dynamic, _STAND_IN))
    for each, trial in zip_longest(found, trials[: len(found)]):
        for axis, dim in enumerate(each.shape or ()):
            other = trial.shape[axis] if trial and trial.shape and axis < len(trial.shape) else None
            if each.shape and isinstance(dim, int) and (dim == 0 or other not in (None, dim)):
                each.shape[axis] = None
    return found


def _ask(node: Node, opset: int, names: Mapping[Dim, int | str]) -> list[Found]:
    schema, inputs = schema_of(node.op, opset), present(node.inputs)
    if schema is None or not all(value.dtype or value.type for value in inputs):
        return []
    types, data = {}, {}
    for value in inputs:
        dims = None if value.shape is None else [d if isinstance(d, int) else names[d] for d in value.shape]
        types[str(value.id)] = value.type or helper.make_tensor_type_proto(value.dtype, dims)
        if value.const and value.const.size <= LONGEST_CONTENT:
            data[str(value.id)] = proto_of(value.const.numpy())
        elif (content := content_of(value)) is not None and all(isinstance(e, int) for e in content.flat):
            data[str(value.id)] = proto_of(content.astype(numpy_type(value.dtype)))
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, node_proto(node, opset), types, data, opset_imports=[helper.make_opsetid("", opset)]
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        return []
    sizes = {str(name): dim for dim, name in names.items()}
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
