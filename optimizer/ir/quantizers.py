"""Where the scales of a Quantize or Dequantize lie, and how they follow a permutation."""

from __future__ import annotations

from collections.abc import Callable

from optimizer.ir.calls import Call
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm


def has_one_scale(node: Node | Call) -> bool:
    scale = node.optional(1)  # the inputs of onnxruntime's own pair are not validated
    return scale is not None and scale.shape in ((), (1,))


def scale_axis(node: Node) -> int | None:
    """The axis of its scales or blocks. None where one scale serves all, as in a Cast."""
    return node.attr("axis") if node.attr("block_size") or not has_one_scale(node) else None


def permuted_arguments(
    node: Node, data: Value, perm: Perm, permute: Callable[[Value], Value]
) -> tuple[list[Value | None], dict[str, int]]:
    """Inputs and attributes for a copy that reads `data`, its permuted input. `perm` may exceed the rank."""
    parameters, attrs = node.inputs[1:], {}
    if node.attr("block_size"):  # then scale and zero point have the axes of the data
        parameters = [value and permute(value) for value in parameters]
    if (axis := scale_axis(node)) is not None:
        from_back = axis - (node.input(0).rank or len(perm)) if axis >= 0 else axis
        attrs["axis"] = perm.index(from_back + len(perm)) - len(perm) + (data.rank or len(perm))
    return [data, *parameters], attrs
