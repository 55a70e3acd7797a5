"""The inputs and outputs that a model declares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from optimizer.ir.dims import contradict, format_shape
from optimizer.ir.tensor import is_known_type, numpy_type
from optimizer.ir.types import type_spelling

_PLACEHOLDERS = ("", "?", "None", "-1")


@dataclass(frozen=True)
class Port:
    name: str
    dtype: int  # 0 for a sequence, a map or an optional
    dims: tuple[int | str, ...] | None  # a name for a dynamic size, "" where it has none

    @staticmethod
    def of(info: onnx.ValueInfoProto) -> Port:
        tensor = info.type.tensor_type
        dims = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Port(info.name, tensor.elem_type, dims)

    @property
    def is_static(self) -> bool:
        return self.dims is not None and all(isinstance(size, int) for size in self.dims)

    @property
    def is_exotic(self) -> bool:
        """Of a type that NumPy lacks, such as bfloat16, which onnxruntime cannot take or return."""
        return is_known_type(self.dtype) and numpy_type(self.dtype).isbuiltin != 1

    def accepts(self, shape: Sequence[int | str]) -> bool:
        """False only where the ranks, or two fixed sizes, clash."""
        return self.dims is None or not contradict(self.dims, shape)

    def __str__(self) -> str:
        kind = type_spelling(self.dtype) if self.dtype else "a sequence, map or optional"
        return kind if self.dims is None else kind + format_shape(["?" if d == "" else d for d in self.dims])


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return "" if dim.dim_param in _PLACEHOLDERS else dim.dim_param


def required_inputs(model: onnx.ModelProto) -> dict[str, Port]:
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return {info.name: Port.of(info) for info in model.graph.input if info.name not in weights}


def outputs(model: onnx.ModelProto) -> dict[str, Port]:
    return {info.name: Port.of(info) for info in model.graph.output}
