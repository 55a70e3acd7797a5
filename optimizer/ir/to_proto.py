"""Tensors, attributes and single nodes as protobuf messages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import attribute_types
from optimizer.ir.tensor import Tensor

Store = Callable[[Tensor, TensorProto], None]

MOST_ARGUMENTS = 1024  # elements of a tensor that ONNX's inference may want to read


def store_inline(tensor: Tensor, target: TensorProto) -> None:
    if tensor.proto is not None:
        target.CopyFrom(tensor.proto)
        if tensor.raw is not None:
            target.raw_data = bytes(tensor.raw)
    elif tensor.dtype == TensorProto.STRING:
        target.CopyFrom(numpy_helper.from_array(tensor.numpy()))
    else:
        store_header(tensor, target)
        target.raw_data = b"".join(tensor.chunks())


def store_header(tensor: Tensor, target: TensorProto) -> None:
    """All of a tensor but its elements."""
    target.data_type = tensor.dtype
    target.dims.extend(tensor.shape)
    if (original := tensor.header or tensor.proto) is not None:
        target.metadata_props.extend(original.metadata_props)
        if original.doc_string:
            target.doc_string = as_text(original.doc_string)


def store_arguments(tensor: Tensor, target: TensorProto) -> None:
    """As much of a tensor as ONNX's inference needs."""
    (store_inline if tensor.size <= MOST_ARGUMENTS else store_header)(tensor, target)


def node_proto(node: Node, opset: int) -> onnx.NodeProto:
    """A node without bodies on its own, with each value named by its id."""
    inputs = [str(value.id) if value else "" for value in node.inputs]
    outputs = [str(value.id) if value.name else "" for value in node.outputs]
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs)
    for name, value in node.attrs.items():
        write_attribute(
            proto.attribute.add(), name, value, attribute_types(node.op, opset).get(name), store_inline
        )
    return proto


def type_proto(value: Value) -> onnx.TypeProto:
    """As ONNX's inference takes it: a size is fixed or unknown."""
    sizes = None if value.shape is None else [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_type_proto(value.dtype, sizes)


def write_attribute(target: AttributeProto, name: str, value: Any, kind: Any, store: Store) -> None:
    if isinstance(value, AttributeProto):
        target.CopyFrom(value)
    elif isinstance(value, Tensor):
        target.type = AttributeProto.TENSOR
        store(value, target.t)
    elif kind == AttributeProto.FLOAT:
        target.type, target.f = kind, value
    elif kind == AttributeProto.INT and type(value) is int:
        target.type, target.i = kind, value
    else:
        kind = kind or (AttributeProto.INTS if value == () else None)
        target.CopyFrom(helper.make_attribute(name, value, attr_type=kind))
    target.name = name


def as_text(value: Any) -> Any:
    """Protobuf hands over bytes for a doc string that is not UTF-8, and will not take them back."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
