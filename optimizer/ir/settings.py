"""Distinguishes attributes that configure an operator from those that hold learned data."""

from __future__ import annotations

from optimizer.ir.graph import Node
from optimizer.ir.tensor import Tensor

_HOLDING_DATA = ("Constant", "StringNormalizer", "TfIdfVectorizer")
_LONGEST_LIST = 8  # of the axes, pads or strides of a foreign operator
_LONGEST_WORD = 32  # characters; a longer text may be a vocabulary or a compiled model


def size_of_weights(node: Node, name: str) -> int | None:
    """The number of elements or characters, if the attribute may hold weights, labels or words."""
    value = node.attrs[name]
    is_data = node.domain == "ai.onnx.ml" or node.op_type in _HOLDING_DATA
    if node.is_standard and not is_data:
        return None
    if isinstance(value, Tensor):
        return value.size if is_data or value.size > 1 else None
    if isinstance(value, tuple):
        is_setting = not is_data and len(value) <= _LONGEST_LIST and all(isinstance(n, int) for n in value)
        return None if is_setting else len(value)
    return len(value) if isinstance(value, str | bytes) and len(value) > _LONGEST_WORD else None
