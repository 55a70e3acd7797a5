"""Element types: their families and their names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

FLOATS = frozenset({TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE})
ALL_FLOATS = FLOATS | {TensorProto.BFLOAT16}  # with the one that NumPy lacks
INTEGERS = frozenset(
    getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
)
NUMPY_TYPES = FLOATS | INTEGERS | {TensorProto.BOOL}

_SPELLINGS = {number: name.lower() for name, number in TensorProto.DataType.items() if number}


def type_spelling(dtype: int) -> str:
    """As in ONNX text and schemas: "float", "double"."""
    return _SPELLINGS.get(dtype, f"type {dtype}" if dtype else "of an unknown type")


def type_name(dtype: int) -> str:
    """As in a step's sentence and on the page: "float32", "float64"."""
    spelling = type_spelling(dtype)
    return {"float": "float32", "double": "float64"}.get(spelling, spelling)


TYPES_BY_NAME = {type_name(number): number for number in _SPELLINGS}


def type_parameter(formals: Sequence[Any], slot: int) -> str:
    """Of one of a schema's inputs or outputs, the last of which may be variadic."""
    return formals[min(slot, len(formals) - 1)].type_str
