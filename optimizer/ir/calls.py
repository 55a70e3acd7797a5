"""An operator with its arguments, apart from any graph, and when two arguments are equal."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto

from optimizer.ir.graph import Node, Value, trimmed
from optimizer.ir.schemas import attribute_defaults
from optimizer.ir.tensor import KEPT_BYTES, Tensor
from optimizer.ir.traits import CONVOLUTIONS, FILTER_SLOT, WINDOWED

# The attributes of Constant that are no tensor: their element type and rank.
CONSTANT_ATTRIBUTES = {
    "value_int": (np.int64, 0),
    "value_ints": (np.int64, 1),
    "value_float": (np.float32, 0),
    "value_floats": (np.float32, 1),
}
AXIS_ATTRIBUTES = ("axis", "axes")
# Defaults that the specification gives in words: the element, and how many of it for each spatial axis.
_WINDOW_DEFAULTS = {"strides": (1, 1), "dilations": (1, 1), "pads": (0, 2), "output_padding": (0, 1)}


@dataclass
class Call:
    op: str
    opset: int
    inputs: list[Value | None]
    attrs: dict[str, Any]
    outputs: int

    def __post_init__(self) -> None:
        self.inputs[:] = trimmed(self.inputs)

    @staticmethod
    def of(node: Node, opset: int) -> Call:
        return Call(node.op, opset, list(node.inputs), dict(node.attrs), len(node.outputs))

    def optional(self, slot: int) -> Value | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def set_input(self, slot: int, value: Value | None) -> None:
        self.inputs += [None] * (slot + 1 - len(self.inputs))
        self.inputs[slot] = value
        self.inputs[:] = trimmed(self.inputs)

    @property
    def rank(self) -> int | None:
        first = self.optional(0)
        return None if first is None else first.rank

    def attr(self, name: str) -> Any:
        return self.attrs[name] if name in self.attrs else self.default(name)

    def default(self, name: str) -> Any:
        """The value that omitting the attribute implies, or None where no value is equivalent."""
        if name in (defaults := attribute_defaults(self.op, self.opset)):
            return defaults[name]
        if self.op == "Transpose" and name == "perm" and self.rank is not None:
            return tuple(reversed(range(self.rank)))
        if self.op not in WINDOWED:
            return None
        weight = self.optional(FILTER_SLOT[self.op]) if self.op in CONVOLUTIONS else None
        kernel = self.attrs.get("kernel_shape") or (weight.shape[2:] if weight and weight.shape else None)
        if name == "kernel_shape":
            return kernel if weight and kernel and all(isinstance(size, int) for size in kernel) else None
        if name in _WINDOW_DEFAULTS and kernel and (name != "pads" or self.attr("auto_pad") == "NOTSET"):
            element, count = _WINDOW_DEFAULTS[name]
            return (element,) * (count * len(kernel))
        return None

    def agrees(self, name: str, wanted: Any) -> bool:
        """Whether the call means the same with this value of the attribute. None leaves it out."""
        wanted = self.default(name) if wanted is None else wanted
        found = self.attr(name)
        if name in AXIS_ATTRIBUTES:
            wanted, found = self.from_front(wanted), self.from_front(found)
        return same_data(wanted, found)

    def from_front(self, axes: Any) -> Any:
        """An axis or axes counted from the front, where the rank is known."""
        if (rank := self.rank) is None or "::" in self.op or not isinstance(axes, int | tuple):
            return axes
        if isinstance(axes, int):
            return axes if axes >= 0 else axes + rank + (self.op == "OneHot")
        rank += len(axes) if self.op == "Unsqueeze" else 0
        return tuple(axis if axis >= 0 else axis + rank for axis in axes)

    def equals(self, other: Call) -> bool:
        return (
            (self.op, self.outputs, len(self.inputs)) == (other.op, other.outputs, len(other.inputs))
            and all(identity(a) == identity(b) for a, b in zip(self.inputs, other.inputs, strict=True))
            and all(self.agrees(name, other.attrs.get(name)) for name in self.attrs | other.attrs)
        )


def loose_constant(tensor: Tensor) -> Value:
    """A constant that is in no graph yet."""
    return Value(0, "", const=tensor)


def constant_tensor(attrs: Mapping[str, Any]) -> Tensor:
    """What a Constant node with these attributes holds."""
    ((name, data),) = attrs.items()
    if isinstance(data, Tensor):
        return data
    elements = list(data.floats) if isinstance(data, AttributeProto) else data
    return Tensor.of(np.array(elements, CONSTANT_ATTRIBUTES[name][0]))


def identity(value: Value | None) -> Hashable:
    """Equal for one value, and for small constants with equal elements."""
    return fingerprint(value.const) if value and value.const else value


def fingerprint(data: Any) -> Hashable:
    """An attribute as a key. Large tensors compare by identity, so that no weight is read."""
    if isinstance(data, Tensor) and data.nbytes <= KEPT_BYTES:
        array = data.numpy()
        return data.dtype, data.shape, tuple(array.flat) if array.dtype == object else array.tobytes()
    if isinstance(data, AttributeProto):
        return data.SerializeToString()
    return data


def exact_key(attribute: Any) -> Hashable:
    """Equal for attributes with the same bits. Unlike `fingerprint`, it reads large tensors."""
    if isinstance(attribute, Tensor):
        return attribute.fingerprint()
    if isinstance(attribute, AttributeProto):
        return attribute.SerializeToString()
    return repr(attribute)  # NaN equals itself here, and 0.0 is not -0.0


def same_data(a: Any, b: Any) -> bool:
    return fingerprint(a) == fingerprint(b)


def shown(data: Any) -> str:
    """An attribute or a constant, short enough for a sentence."""
    if isinstance(data, Tensor):
        if data.size > 8:
            return f"a tensor of shape {list(data.shape)}"
        data = data.numpy().tolist()
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(shown, data))}]"
    return "none" if data is None else f"{data:.7g}" if isinstance(data, float) else str(data)
