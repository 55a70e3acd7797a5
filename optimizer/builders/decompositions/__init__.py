"""An operator written in simpler ones, by its definition."""

from __future__ import annotations

from optimizer.builders.decompositions.bodies import inline_body
from optimizer.builders.decompositions.stable import STABLE
from optimizer.builders.opsets import ATTENTION_BY_BODY, shows_mask
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.calls import Call
from optimizer.ir.graph import Node, Value
from optimizer.ir.types import INTEGERS


def expand(node: Node, rewriter: Rewriter, opset: int | None = None) -> list[Value | None]:
    """New nodes of the rewriter's opset that compute the node's outputs. Nothing reads them yet.

    `opset` is the one that gives the node its meaning, if that is another. Raises `Refusal`.
    """
    opset = opset or rewriter.opset
    if node.op in STABLE:
        return STABLE[node.op](node, rewriter, opset)
    if node.op in ("LogCumSumExp", "ReduceLogSumExp"):
        raise Refusal(f"the definition of {node.op} overflows where the operator does not")
    if node.op == "DynamicQuantizeLinear":
        raise Refusal("the definition of DynamicQuantizeLinear divides by 0 where all elements are 0")
    if (
        node.op == "Attention"
        and opset < ATTENTION_BY_BODY
        and node.outputs[-1].is_used
        and shows_mask(Call.of(node, opset))
    ):
        raise Refusal("its last output would hold -inf, where onnxruntime gives the lowest float")
    if node.op == "Celu" and not node.attr("alpha") > 0:
        raise Refusal("the definition of Celu holds only for a positive alpha")
    if node.outputs and node.output.dtype in INTEGERS:
        for name, value in {**node.defaults, **node.attrs}.items():
            if isinstance(value, float) and not value.is_integer():
                raise Refusal(f"the definition of {node.op} would round its {name} to a whole number")
    return inline_body(node, rewriter, opset)
