"""What ONNX says about a standard operator in one opset, and attributes as plain Python."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import onnx
from onnx import AttributeProto

from optimizer.limits import OLDEST_OPSET

# onnxruntime's own pair came before ONNX had 16-bit and 4-bit types, and means the same.
QUANTIZE = ("QuantizeLinear", "com.microsoft::QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft::DequantizeLinear")


@lru_cache(maxsize=4096)
def schema_of(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, "")
    except onnx.defs.SchemaError:
        return None


@lru_cache(maxsize=4096)
def is_current(op: str, opset: int) -> bool:
    """Whether a model of this opset may hold the operator. The checker rejects deprecated ones."""
    schema = schema_of(op, opset)
    return schema is not None and not schema.deprecated and not is_outdated(op, opset)


def has_body(op: str, opset: int) -> bool:
    """Whether ONNX defines the operator by a function of other operators."""
    schema: Any = schema_of(op, opset)  # the stubs of onnx lack what is asked here
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def is_outdated(op: str, opset: int) -> bool:
    """Whether the operator means something else here than in the oldest opset that the passes know."""
    if opset >= OLDEST_OPSET:
        return False
    schema, oldest = schema_of(op, opset), schema_of(op, OLDEST_OPSET)
    return schema is not None and (oldest is None or schema.since_version != oldest.since_version)


@lru_cache(maxsize=4096)
def attribute_defaults(op: str, opset: int) -> Mapping[str, Any]:
    if op in (QUANTIZE[1], DEQUANTIZE[1]):
        return {"axis": 1}
    schema = schema_of(op, opset)
    attributes = schema.attributes.items() if schema else ()
    return {name: plain_attribute(a.default_value) for name, a in attributes if a.default_value.type}


@lru_cache(maxsize=4096)
def attribute_types(op: str, opset: int) -> Mapping[str, int]:
    schema = schema_of(op, opset)
    attributes: Any = schema.attributes if schema else {}  # the stubs of onnx do not know `value`
    return {name: attribute.type.value for name, attribute in attributes.items()}


def plain_attribute(attribute: AttributeProto) -> Any:
    """Numbers, text and tuples of them. What Python cannot hold exactly stays a message."""
    kind = attribute.type
    if kind == AttributeProto.INT:
        return attribute.i
    if kind == AttributeProto.FLOAT:
        return attribute.f
    if kind == AttributeProto.INTS:
        return tuple(attribute.ints[:])
    if kind == AttributeProto.FLOATS and attribute.floats:
        return tuple(attribute.floats)
    try:
        if kind == AttributeProto.STRING:
            return attribute.s.decode()
        if kind == AttributeProto.STRINGS and attribute.strings:
            return tuple(text.decode() for text in attribute.strings)
    except UnicodeDecodeError:
        pass
    return attribute
