"""What the installed onnxruntime loads. It lags behind onnx, and lacks some operators in later opsets."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

import onnx
from onnx import helper

from optimizer.builders.kernels import open_session
from optimizer.ir.calls import Call
from optimizer.ir.graph import Value
from optimizer.ir.schemas import attribute_types
from optimizer.ir.to_proto import store_arguments, write_attribute


@cache
def newest_opset() -> int:
    x = Value(0, "x")
    x.dtype = onnx.TensorProto.FLOAT
    opsets = range(onnx.defs.onnx_opset_version(), 0, -1)
    return next((each for each in opsets if loads(Call("Identity", each, [x], {}, 1), [x])), 0)


def loads(call: Call, outputs: Sequence[Value]) -> bool:
    """Whether a model of this one node loads, whatever its sizes."""
    inputs = [f"x{slot}" if value else "" for slot, value in enumerate(call.inputs)]
    results = [f"y{slot}" if value.name else "" for slot, value in enumerate(outputs)]
    node = helper.make_node(call.op, inputs, results)
    kinds = attribute_types(call.op, call.opset)
    for name, data in call.attrs.items():
        write_attribute(node.attribute.add(), name, data, kinds.get(name), store_arguments)
    ports = [helper.make_value_info(n, _type_of(v)) for n, v in zip(inputs, call.inputs, strict=True) if v]
    graph = helper.make_graph([node], "g", ports, [onnx.ValueInfoProto(name=n) for n in results if n])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", call.opset)], ir_version=10)
    return _loads(model.SerializeToString())


def _type_of(value: Value) -> onnx.TypeProto:
    # A type that is unknown is most likely float32, and the same guess is made in both opsets.
    sizes = None if value.rank is None else [None] * value.rank
    return value.type or helper.make_tensor_type_proto(value.dtype or onnx.TensorProto.FLOAT, sizes)


@lru_cache(maxsize=1024)
def _loads(model: bytes) -> bool:
    try:
        open_session(model)
    except Exception:  # onnxruntime's errors share no narrower base
        return False
    return True
