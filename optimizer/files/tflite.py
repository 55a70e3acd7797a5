"""Serializes a graph of TFLite built-ins. It changes nothing: the passes have made it the file's graph."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto

from optimizer import limits
from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError
from optimizer.files.formats import TFLITE_LAYOUTS, TFLITE_TOO_LARGE
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Tensor
from optimizer.targets.litert.builtins import BUILTINS, builtin_of
from optimizer.targets.litert.quantization import Quantization, options_of, quantization_at, quantized_tensors
from optimizer.targets.litert.versions import version_of
from optimizer.targets.litert.xnnpack import in_file_order

SIGNATURE = "serving_default"
_ALIGNMENT = 64  # the schema asks for 16, and XNNPACK reads whole cache lines
_ROOM_PER_TABLE = 256  # bytes; only a first guess, since the builder grows

_RENAMED: dict[int, str] = {TensorProto.FLOAT: "FLOAT32", TensorProto.DOUBLE: "FLOAT64"}
_ENUMS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    **dict.fromkeys(("output_type", "in_data_type", "out_data_type", "out_type"), schema.TensorType),
}


def serialized(snapshot: Snapshot) -> memoryview:
    """The file. Every node must be a built-in or a Transpose, and every size fixed."""
    writer = _Writer(snapshot)
    model = writer.model()
    weights = sum(tensor.raw_bytes + _ALIGNMENT for tensor in writer.stored)
    if weights > limits.TFLITE_BYTES:
        raise InputError(TFLITE_TOO_LARGE)
    room = _ROOM_PER_TABLE * (len(writer.tensors) + len(snapshot.nodes) + 4)
    builder = flatbuffers.Builder(min(weights + room, limits.TFLITE_BYTES))
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except flatbuffers.builder.BuilderSizeError:
        raise InputError(TFLITE_TOO_LARGE) from None
    return memoryview(builder.Bytes)[builder.Head() :]


class _Buffer:
    """As `schema.BufferT`, which neither aligns its data nor takes it in pieces."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def Pack(self, builder: Any) -> int:
        length = self._tensor.raw_bytes
        builder.StartVector(1, length, _ALIGNMENT)
        builder.head = place = builder.Head() - length
        for chunk in self._tensor.chunks():
            builder.Bytes[place : (place := place + len(chunk))] = chunk
        data = builder.EndVector()
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


class _Writer:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.tensors: list[Any] = []
        self.stored: list[Tensor] = []  # buffer 0 is the empty one, so these count from 1
        self._buffers: dict[bytes, int] = {}
        self._indices: dict[object, int] = {}
        self._codes: dict[str, int] = {}  # the highest version of each built-in
        self._quantized = quantized_tensors(snapshot.nodes)
        main = snapshot.graph.main
        self._inputs = {v.name: v for v in snapshot.inputs if not snapshot.graph.has_default(v)}
        self._outputs = dict(zip(snapshot.interface.output_names, snapshot.outputs(main), strict=True))
        self._port_names = {value: name for name, value in (*self._outputs.items(), *self._inputs.items())}
        self._taken = {*self._inputs, *self._outputs}

    def model(self) -> Any:
        inputs = self._ports(self._inputs)
        nodes = in_file_order(self.snapshot.sorted_nodes(), self.snapshot.view())
        operators = [self._operator(node) for node in nodes]
        outputs = self._ports(self._outputs)
        graph = schema.SubGraphT(
            tensors=self.tensors,
            inputs=[port.tensorIndex for port in inputs],
            outputs=[port.tensorIndex for port in outputs],
            operators=operators,
            name="main",
        )
        metadata = []
        if io := self.snapshot.io():
            text = Tensor.of(np.frombuffer(json.dumps(io).encode(), np.uint8))
            metadata.append(schema.MetadataT(name=TFLITE_LAYOUTS, buffer=self._buffer(text)))
        return schema.ModelT(
            version=3,
            operatorCodes=[_code(name, version) for name, version in self._codes.items()],
            subgraphs=[graph],
            description="Written by passlens",
            buffers=[schema.BufferT(), *map(_Buffer, self.stored)],
            metadata=metadata or None,
            signatureDefs=[schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey=SIGNATURE)],
        )

    def _ports(self, values: dict[str, Value]) -> list[Any]:
        return [schema.TensorMapT(name=name, tensorIndex=self._index(v)) for name, v in values.items()]

    def _operator(self, node: Node) -> Any:
        inputs, name = self.snapshot.nodes[node], builtin_of(node)
        operator = schema.OperatorT()
        operator.inputs = [
            -1 if value is None else self._index(value, quantization_at(node, f"input{slot}"))
            for slot, value in enumerate(inputs)
        ]
        if name is None:
            assert node.op == "Transpose", f"{node.label} is no built-in"
            axes = node.attrs.get("perm") or range(node.output.rank or 0)[::-1]
            name, perm = "TRANSPOSE", Tensor.of(np.array(axes, np.int32))
            operator.inputs.append(self._index(Value(0, "perm", const=perm)))
        elif name in BUILTINS and (kind := BUILTINS[name].options):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = _options(kind, options_of(node))
        operator.outputs = [self._index(value) for value in node.outputs]
        self._codes[name] = max(self._codes.get(name, 1), version_of(name, node, inputs))
        operator.opcodeIndex = list(self._codes).index(name)
        return operator

    def _index(self, value: Value, quantization: Quantization | None = None) -> int:
        """Equal constants are one tensor, unless their readers give them different scales."""
        stored = None if value.producer else value.const
        data = stored or self.snapshot.graph.held.get(value)  # a held weight was lowered like an input
        buffer = self._buffer(data) if isinstance(data, Tensor) and data.size else 0
        quantization = quantization if stored else self._quantized.get(value)
        is_shared = stored and value not in self._port_names
        key = (buffer, value.dtype, stored.shape, quantization) if stored and is_shared else value
        if key not in self._indices:
            self._indices[key] = len(self.tensors)
            kind = _RENAMED.get(value.dtype) or TensorProto.DataType.Name(value.dtype)
            self.tensors.append(
                schema.TensorT(
                    shape=_vector(stored.shape if stored else value.static_shape or (), np.int32),
                    type=getattr(schema.TensorType, kind),
                    buffer=buffer,
                    name=self._name(value),
                    quantization=quantization and _parameters(quantization),
                    hasRank=True,
                )
            )
        return self._indices[key]

    def _buffer(self, tensor: Tensor) -> int:
        if (digest := tensor.digest()) not in self._buffers:
            self.stored.append(tensor)
            self._buffers[digest] = len(self.stored)
        return self._buffers[digest]

    def _name(self, value: Value) -> str:
        if value in self._port_names:
            return self._port_names[value]
        name = value.name or "unused"
        while name in self._taken:
            name += f"_{len(self.tensors)}"
        self._taken.add(name)
        return name


def _vector(numbers: Sequence[float], kind: type) -> Any:
    return np.array(numbers, kind)


def _parameters(quantization: Quantization) -> Any:
    return schema.QuantizationParametersT(
        scale=_vector(quantization.scales, np.float32),
        zeroPoint=_vector(quantization.zero_points, np.int64),
        quantizedDimension=quantization.axis,
    )


def _code(name: str, version: int) -> Any:
    number = getattr(schema.BuiltinOperator, name)
    # The older field holds one byte, and runtimes take the larger of the two.
    in_a_byte = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(deprecatedBuiltinCode=in_a_byte, builtinCode=number, version=version)


def _options(kind: str, attributes: dict[str, Any]) -> Any:
    fields = {}
    for name, value in attributes.items():
        first, *others = name.split("_")
        field = first + "".join(map(str.capitalize, others))
        fields[field] = getattr(_ENUMS[name], value) if isinstance(value, str) else value
    return getattr(schema, f"{kind}T")(**fields)
