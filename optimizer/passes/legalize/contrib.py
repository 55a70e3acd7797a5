"""The fused operators that onnxruntime's optimizers leave in a model, in standard ones."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto

from optimizer.builders.formulas import Add, formula, known_shape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present

_SKIP_EPSILON = 1e-12
Results = dict[int, Value]  # by the slot of the output


def _gelu(add: Add, node: Node, rewriter: Rewriter) -> Results:
    x = add("Add", *present(node.inputs)) if node.optional(1) else node.input(0)
    return {0: add("Gelu", x, approximate="tanh" if node.op_type == "FastGelu" else None)}


def _quick_gelu(add: Add, node: Node, rewriter: Rewriter) -> Results:
    x = node.input(0)
    return {0: add("Mul", x, add("Sigmoid", add("Mul", x, node.attr("alpha", 1.702))))}


def _rms_norm(add: Add, x: Value, gain: Value, axes: Value, epsilon: float, rewriter: Rewriter) -> Value:
    mean = rewriter.add("ReduceMean", add("Mul", x, x), axes)
    return add("Mul", add("Div", x, add("Sqrt", add("Add", mean, epsilon))), gain)


def _simplified_norm(add: Add, node: Node, rewriter: Rewriter) -> Results:
    rank = len(known_shape(x := node.input(0)))
    axes = rewriter.constant(list(range(node.attr("axis", -1) % rank, rank)))
    return {0: _rms_norm(add, x, node.input(1), axes, node.attr("epsilon", 1e-5), rewriter)}


def _skip_norm(add: Add, node: Node, rewriter: Rewriter) -> Results:
    is_simplified, epsilon = "Simplified" in node.op_type, node.attr("epsilon", _SKIP_EPSILON)
    total = add("Add", node.input(0), node.input(1))
    if bias := node.optional(3 if is_simplified else 4):
        total = add("Add", total, bias)
    if is_simplified:
        return {0: _rms_norm(add, total, node.input(2), rewriter.constant([-1]), epsilon, rewriter), 3: total}
    return {0: add("LayerNormalization", total, *present(node.inputs[2:4]), epsilon=epsilon), 3: total}


def _product(add: Add, node: Node, rewriter: Rewriter) -> Results:
    if node.attr("transBatchA") or node.attr("transBatchB"):
        raise Refusal("it transposes a batch")
    factors = []
    for value, flag in zip(present(node.inputs), ("transA", "transB"), strict=True):
        rank = len(known_shape(value))
        is_swapped = node.attr(flag) and rank > 1
        factors.append(
            add("Transpose", value, perm=(*range(rank - 2), rank - 1, rank - 2)) if is_swapped else value
        )
    return {0: add("Mul", add("MatMul", *factors), node.attr("alpha", 1.0))}


_FORMULAS: dict[str, Callable[[Add, Node, Rewriter], Results]] = {
    **{f"com.microsoft::{op}": _gelu for op in ("Gelu", "BiasGelu", "FastGelu")},
    "com.microsoft::QuickGelu": _quick_gelu,
    "com.microsoft::FusedMatMul": _product,
    "com.microsoft::SkipLayerNormalization": _skip_norm,
    "com.microsoft::SkipSimplifiedLayerNormalization": _skip_norm,
    "::SimplifiedLayerNormalization": _simplified_norm,
}


@rule(*_FORMULAS, on_request=True)
def write_out_contrib(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator of onnxruntime's own is written in standard ones."""
    if node.function is not None or any(value.dtype != TensorProto.FLOAT for value in present(node.inputs)):
        return None
    results = _FORMULAS[node.op](formula(rewriter), node, rewriter)
    if any(value.is_used and slot not in results for slot, value in enumerate(node.outputs)):
        return Refusal("its statistics are read")
    rewriter.replace(node, *map(results.get, range(len(node.outputs))))
    return "Its formula takes its place."
