"""Makes nodes whose operands are attributes in one opset and inputs in another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from optimizer.engine.rewriter import Rewriter
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import attribute_types, schema_of


def add_with(
    rewriter: Rewriter, op: str, value: Value, operands: Mapping[str, Any], dtype: int = 0, **how: Any
) -> Node:
    """As `add_node`, with each operand where the opset takes it: as attribute, or as constant of `dtype`."""
    schema, kinds = schema_of(op, rewriter.opset), attribute_types(op, rewriter.opset)
    attrs = {name: given for name, given in operands.items() if name in kinds}
    formals = schema.inputs[1:] if schema else []
    later = [None if each.name in kinds else operands.get(each.name) for each in formals]
    inputs = [each if isinstance(each, Value | None) else rewriter.constant(each, dtype) for each in later]
    return rewriter.add_node(op, [value, *inputs], attrs, **how)


def add_with_axes(
    rewriter: Rewriter, op: str, value: Value, axes: Sequence[int], succeeds: Node | None = None
) -> Value:
    """A new Squeeze, Unsqueeze or reduction."""
    return add_with(rewriter, op, value, {"axes": list(axes)}, succeeds=succeeds).output


def clone_pad(rewriter: Rewriter, pad: Node, x: Value, widths: list[int]) -> Node:
    """The same Pad on `x`, with these widths for all of its axes."""
    if "pads" in pad.attrs:
        return rewriter.clone(pad, [x], pads=widths)
    return rewriter.clone(pad, [x, rewriter.constant(widths), pad.optional(2)])
