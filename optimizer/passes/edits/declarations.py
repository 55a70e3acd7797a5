"""How the inputs and outputs are declared after an edit."""

from __future__ import annotations

import onnx

from optimizer.export.value_info import formula_of
from optimizer.ir.dims import Shape, symbols_of
from optimizer.ir.graph import Value


def header_of(graph: onnx.GraphProto) -> onnx.GraphProto:
    """A copy without nodes and weights."""
    left_out = ("node", "initializer", "sparse_initializer", "value_info")
    header = onnx.GraphProto()
    for field, value in graph.ListFields():
        if isinstance(value, str | bytes):
            setattr(header, field.name, value if isinstance(value, str) else value.decode(errors="replace"))
        elif field.name not in left_out:
            getattr(header, field.name).extend(value)
    return header


def without_sizes(info: onnx.ValueInfoProto, value: Value) -> onnx.ValueInfoProto:
    """A copy that keeps only the rank, and has the value's element type and rank where those are known."""
    loose = onnx.ValueInfoProto()
    loose.CopyFrom(info)
    if loose.type.HasField("tensor_type"):
        tensor = loose.type.tensor_type
        tensor.elem_type = value.dtype or tensor.elem_type
        if tensor.HasField("shape") or value.rank is not None:
            rank = len(tensor.shape.dim) if value.rank is None else value.rank
            tensor.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * rank))
    elif value.type is not None:
        loose.type.CopyFrom(value.type)
    return loose


def declare(info: onnx.ValueInfoProto, value: Value, was: Shape | None, header: onnx.GraphProto) -> None:
    """Make a declaration fit a value. A dynamic size that is as it `was` keeps its name."""
    old = list(info.type.tensor_type.shape.dim)
    kept = {size: dim for size, dim in zip(was or (), old, strict=False) if len(old) == len(was or ())}
    loose = without_sizes(info, value)
    names = {dim.dim_param for port in header.input for dim in port.type.tensor_type.shape.dim}
    for dim, size in zip(loose.type.tensor_type.shape.dim, value.shape or (), strict=False):
        if isinstance(size, int):
            dim.dim_value = size
        elif size in kept:
            dim.CopyFrom(kept[size])
        elif all(symbol.name in names for symbol in symbols_of(size)):
            dim.dim_param = formula_of(size)
    info.CopyFrom(loose)
