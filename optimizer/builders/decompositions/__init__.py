"""Operators written in simpler ones, for the passes `opset`, `legalize` and `transposes`."""

from __future__ import annotations

from collections.abc import Sequence

from optimizer.builders.decompositions import activations, norms
from optimizer.builders.decompositions.bodies import inline_body
from optimizer.builders.formulas import formula
from optimizer.builders.opsets import ATTENTION_BY_BODY, shows_mask
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.calls import Call
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import has_body
from optimizer.ir.types import INTEGERS

# Ours are used where ONNX's function body loses digits, overflows, or is a pattern that no compiler fuses.
_ACTIVATIONS = {"Gelu": activations.gelu, "Softplus": activations.softplus}
_NORMS = {
    "GroupNormalization": norms.group_norm,
    "InstanceNormalization": norms.instance_norm,
    "LayerNormalization": norms.layer_norm,
    "MeanVarianceNormalization": norms.mean_variance_norm,
    "RMSNormalization": norms.layer_norm,
}


def has_decomposition(op: str, opset: int) -> bool:
    return op in _ACTIVATIONS or op in _NORMS or has_body(op, opset)


def decompose(node: Node, rewriter: Rewriter) -> Sequence[Value | None]:
    """New nodes that compute the node's outputs. Nothing reads them yet. Raises `Refusal`."""
    if node.op in _ACTIVATIONS:
        return [_ACTIVATIONS[node.op](formula(rewriter), node, node.input(0))]
    if node.op in _NORMS:
        return _NORMS[node.op](node, rewriter)
    if node.op in ("LogCumSumExp", "ReduceLogSumExp"):
        raise Refusal(f"the definition of {node.op} overflows where the operator does not")
    if node.op == "DynamicQuantizeLinear":
        raise Refusal("the definition of DynamicQuantizeLinear divides by 0 where all elements are 0")
    has_kernel = node.op == "Attention" and rewriter.opset < ATTENTION_BY_BODY
    if has_kernel and node.outputs[-1].is_used and shows_mask(Call.of(node, rewriter.opset)):
        raise Refusal("its last output would hold -inf, where onnxruntime gives the lowest float")
    if node.op == "Celu" and not node.attr("alpha") > 0:
        raise Refusal("the definition of Celu holds only for a positive alpha")
    if node.outputs and node.output.dtype in INTEGERS:
        for name, value in {**node.defaults, **node.attrs}.items():
            if isinstance(value, float) and not value.is_integer():
                raise Refusal(f"the definition of {node.op} would round its {name} to a whole number")
    return inline_body(node, rewriter)
