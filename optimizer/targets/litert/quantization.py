"""The scales and zero points of a quantized built-in.

TFLite keeps them with each tensor, and ONNX has no place for that. So a node names those of its inputs and
outputs in attributes, such as `input1_scale`, and the writer moves them to the tensors.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Array, Tensor

PARTS = ("scale", "zero_point", "axis")


@dataclass(frozen=True)
class Quantization:
    """real = scale × (integer − zero point), with one pair for the tensor, or one per index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @staticmethod
    def of(scales: Array, zero_points: Array | int, axis: int = 0) -> Quantization:
        flat = np.asarray(scales, np.float32).ravel()
        zeros = np.broadcast_to(np.ravel(zero_points), flat.shape).astype(np.int64)
        return Quantization(tuple(flat.tolist()), tuple(zeros.tolist()), axis if flat.size > 1 else 0)

    @property
    def is_per_tensor(self) -> bool:
        return len(self.scales) == 1

    @property
    def is_symmetric(self) -> bool:
        return not any(self.zero_points)

    def attributes(self, port: str) -> dict[str, Any]:
        """Those for a channel are tensors, which the page treats as weights."""
        if self.is_per_tensor:
            return {f"{port}_scale": self.scales[0], f"{port}_zero_point": self.zero_points[0]}
        scales, zeros = np.array(self.scales, np.float32), np.array(self.zero_points, np.int32)
        values = Tensor.of(scales), Tensor.of(zeros), self.axis
        return {f"{port}_{part}": value for part, value in zip(PARTS, values, strict=True)}


def quantization_at(node: Node, port: str) -> Quantization | None:
    """`port` is such as "input0" or "output0"."""
    if f"{port}_scale" not in node.attrs:
        return None
    scale, zero, axis = (node.attrs.get(f"{port}_{part}", 0) for part in PARTS)
    if isinstance(scale, Tensor):
        return Quantization.of(scale.numpy(), zero.numpy(), axis)
    return Quantization.of(scale, zero)


def options_of(node: Node) -> dict[str, Any]:
    """The attributes that are options of the built-in."""
    return {name: value for name, value in node.attrs.items() if not _is_quantization(name)}


def is_quantized(node: Node) -> bool:
    return any(map(_is_quantization, node.attrs))


def _is_quantization(name: str) -> bool:
    port, _, part = name.partition("_")
    return part in PARTS and port.rstrip("0123456789") in ("input", "output") and port[-1].isdigit()


def quantized_tensors(nodes: Mapping[Node, Sequence[Value | None]]) -> dict[Value, Quantization]:
    """Of each tensor that is no constant. A Transpose names none, and has its neighbours'."""
    found = {
        value: quantization
        for node, inputs in nodes.items()
        for value, quantization in _named(node, inputs)
        if value.const is None
    }
    pairs = [(inputs[0], node.output) for node, inputs in nodes.items() if node.op == "Transpose"]
    count = -1
    while count < (count := len(found)):
        for before, after in pairs:
            if before and (known := found.get(before) or found.get(after)) and known.is_per_tensor:
                found[before] = found[after] = known
    return found


def _named(node: Node, inputs: Sequence[Value | None]) -> Iterator[tuple[Value, Quantization]]:
    for side, values in (("input", inputs), ("output", node.outputs)) if is_quantized(node) else ():
        for slot, value in enumerate(values):
            if value is not None and (quantization := quantization_at(node, f"{side}{slot}")):
                yield value, quantization
