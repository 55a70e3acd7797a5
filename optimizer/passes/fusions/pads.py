"""Pads that a neighbour can do as well."""

from __future__ import annotations

from typing import Any

from optimizer.builders.operands import clone_pad
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.operands import number, widths_of
from optimizer.ir.windows import Window
from optimizer.passes.fusions.matching import previous_node


def filling_of(pad: Node) -> float | None:
    return number(pad.optional(2)) if pad.optional(2) else pad.attr("value", 0.0)


@rule("Conv", "AveragePool", "MaxPool")
def fuse_pad(node: Node, rewriter: Rewriter) -> Outcome:
    """Zeros around the image become the padding of the Conv or AveragePool that reads it."""
    pad = node.input(0).made_by("Pad")
    if pad is None:
        return None
    if pad.attr("mode") != "constant":
        return Refusal(f"{pad.label} pads in mode {pad.attr('mode')}, which a {node.op} cannot")
    if node.op == "MaxPool":
        return Refusal(f"a MaxPool ignores its own padding, while the values from {pad.label} can win")
    if filling_of(pad) != 0:
        return Refusal(f"{pad.label} is not known to pad with zeros")
    widths = widths_of(pad, node.output.rank)
    if widths is None:
        return Refusal(f"the widths of {pad.label} are not constant")
    rank = len(widths) // 2
    if min(widths) < 0 or any(widths[:2] + widths[rank : rank + 2]):
        return Refusal(f"{pad.label} crops, or pads the batch or the channels")
    if node.attr("auto_pad") not in ("NOTSET", "VALID"):
        return Refusal(f"its auto_pad is {node.attr('auto_pad')}, so its own padding depends on the size")
    extra = widths[2:rank] + widths[rank + 2 :]
    own = Window(node, [1] * (rank - 2)).pads
    pads = [a + b for a, b in zip(own, extra, strict=True)]
    attrs: dict[str, Any] = {"pads": pads, "auto_pad": None}
    if node.op == "AveragePool":
        if node.attr("ceil_mode") or (any(own) and not node.attr("count_include_pad")):
            return Refusal(f"it would count the zeros of {pad.label} and its own padding alike")
        if any(width >= size for width, size in zip(pads, node.attr("kernel_shape") * 2, strict=True)):
            return Refusal("a pool's padding must be smaller than its window")
        if rewriter.opset >= 19 and any(end > pads[2 * i + 1] for i, end in enumerate(pads[rank - 2 :])):
            return Refusal("from opset 19, onnxruntime 1.22 miscounts a pool's uneven padding")
        attrs["count_include_pad"] = 1
    rewriter.match(pad)
    rewriter.edit(node, [pad.input(0), *node.inputs[1:]], **attrs)
    return f"{node.label} adds the zeros of {pad.label} itself, with pads {pads}."


@rule("Pad")
def merge_pads(node: Node, rewriter: Rewriter) -> Outcome:
    """Two Pads in a row that add the same constant are one."""
    first = previous_node(node.input(0), "Pad")
    if first is None or {first.attr("mode"), node.attr("mode")} != {"constant"}:
        return None
    inner, outer = widths_of(first, node.output.rank), widths_of(node, node.output.rank)
    if not inner or not outer or min(inner + outer) < 0:
        return None
    same_operand = first.optional(2) is not None and first.optional(2) is node.optional(2)
    # Large integers that differ can be equal as floats.
    filling = filling_of(node)
    if not same_operand and (
        filling is None or filling != filling_of(first) or 2**53 <= abs(filling) < 2**65
    ):
        return None
    pads = [a + b for a, b in zip(inner, outer, strict=True)]
    rewriter.replace(node, clone_pad(rewriter, node, first.input(0), pads).output)
    return f"{first.label} and {node.label} add the same constant, so one Pad by {pads} does both."


RULES = (fuse_pad, merge_pads)
