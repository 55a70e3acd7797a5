"""The short texts that stand for types, constants, attributes and sizes on the page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from optimizer.engine.trace import Trace
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.tensor import Tensor
from optimizer.ir.traits import FAMILIES, KNOWN
from optimizer.ir.types import type_name
from optimizer.phrases import input_sizes
from optimizer.run.summary import FIXED_SIZES
from optimizer.targets.litert.builtins import builtin_of, likeness

LONGEST_LIST = 8
LONGEST_TEXT = 400

# The attributes that are worth a line on the node itself.
_TELLING = ("axis", "axes", "mode", "equation", "blocksize")


def type_text(value: Value) -> str:
    if value.type is not None:
        return (value.type.WhichOneof("value") or "").removesuffix("_type")
    return type_name(value.dtype) if value.dtype else ""


def shape_text(value: Value) -> str:
    return "" if value.shape is None else format_shape(value.shape)


def sizes_text(shapes: Mapping[str, Sequence[int] | None]) -> str:
    """The input sizes at which something was measured."""
    return input_sizes(shapes) or FIXED_SIZES


def step_text(step: int) -> str:
    return f"after step {step:,}" if step else "as loaded"


def constant_text(tensor: Tensor) -> str:
    """The elements of a small setting such as `axes` or `scales`, but only the shape of a weight."""
    sizes = f"⟨{'×'.join(map(str, tensor.shape))}⟩"
    if tensor.size > LONGEST_LIST or tensor.dtype == TensorProto.STRING:
        return sizes
    try:
        array = tensor.numpy()
    except ValueError:  # a damaged constant is no reason not to draw the graph
        return sizes
    if array.dtype.kind == "c" or array.ndim > 1:
        return sizes
    if array.size > 1 and array.dtype.kind not in "iub" and np.any(np.modf(array.astype(float) * 4)[0]):
        return sizes
    return attribute_text(tuple(array.tolist()) if array.ndim else array.item())


def attribute_text(value: Any) -> str:
    if isinstance(value, Tensor):
        return constant_text(value)
    if isinstance(value, Scope):
        return "a body"
    if isinstance(value, AttributeProto):
        return AttributeProto.AttributeType.Name(value.type).lower()
    if isinstance(value, tuple):
        shown = [attribute_text(each) for each in value[:64]]
        return f"[{', '.join(shown + ['…'] * (len(value) > 64))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, int) and abs(value) >= 2**63 - 1:  # how exporters write "to the end"
        return "max" if value > 0 else "min"
    return str(value)[:LONGEST_TEXT]


def _options_text(node: Node) -> str:
    """What stands out in the options of a TFLite built-in."""
    if node.op_type == "CAST":
        return f"to {type_name(node.output.dtype)}"
    words = [node.attr(name) for name in ("padding", "mode", "fused_activation_function")]
    words += [f"axis {node.attr('axis')}"] * ("axis" in node.attrs)
    words += [name for name in ("adj_x", "adj_y") if node.attr(name)]
    return ", ".join(word for word in words if word and word != "NONE")


def note_of(node: Node) -> str:
    """The one attribute that says most about a node."""
    if node.op == "Transpose":
        return f"perm {attribute_text(node.attrs['perm'])}" if "perm" in node.attrs else "axes reversed"
    if node.op == "Cast":
        return f"to {type_name(node.attr('to'))}"
    if builtin_of(node):
        return _options_text(node)
    if not node.is_standard:
        return node.domain or "local function"
    return next((f"{name} {attribute_text(node.attrs[name])}" for name in _TELLING if name in node.attrs), "")


@lru_cache(maxsize=1024)
def family_of(op_type: str) -> str:
    """Decides the colour. An unknown operator takes the family of one in its name: FusedConv that of Conv."""
    op_type = likeness(op_type) or op_type
    within = [(len(op), family) for family, ops in FAMILIES.items() for op in ops if op in op_type]
    return max(within)[1] if within and (op_type not in KNOWN or max(within)[0] == len(op_type)) else ""


def end_titles(trace: Trace) -> tuple[str, str]:
    return "As edited" if trace.edits else "As loaded", "Optimized"
