"""Moves a bias or an activation into the built-in before it."""

from __future__ import annotations

from onnx import TensorProto

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.litert.emitting import amended, emit, fixed, replace
from optimizer.passes.litert.products import biased
from optimizer.passes.transposes.weights import is_weight
from optimizer.targets.litert.builtins import DOMAIN, FUSED_ACTIVATIONS, builtin_of


def _open_maker(value: Value) -> Node | None:
    """The built-in without an activation that makes this value, perhaps reshaped, for one reader."""
    while value.only_consumer and (maker := value.producer) and builtin_of(maker):
        if maker.op_type != "RESHAPE":
            is_open = maker.attrs.get("fused_activation_function") == "NONE"
            return maker if is_open and value.dtype == TensorProto.FLOAT else None
        value = maker.input(0)
    return None


def _hand_over(rewriter: Rewriter, node: Node, result: Value) -> None:
    shape = fixed(node.output)
    replace(rewriter, node, result if result.shape == shape else emit(rewriter, "RESHAPE", result, shape))


@rule(f"{DOMAIN}::ADD")
def fuse_dense_bias(node: Node, rewriter: Rewriter) -> Outcome:
    """A constant that is added to each row of a FULLY_CONNECTED is its bias."""
    for rows, bias in (present(node.inputs), present(node.inputs[::-1])):
        dense = _open_maker(rows)
        if not dense or dense.op_type != "FULLY_CONNECTED" or dense.optional(2) or not is_weight(bias):
            continue
        columns = fixed(dense.output)[-1:]
        if bias.const and bias.rank != 1 and bias.const.size == columns[0] and fixed(bias)[-1:] == columns:
            bias = rewriter.constant(bias.const.reshaped(columns), name=bias.name)
        if bias.shape == columns == fixed(rows)[-1:] and node.attr("fused_activation_function") == "NONE":
            _hand_over(rewriter, node, amended(rewriter, dense, *dense.inputs, bias, details=biased(bias)))
            return f"{dense.label} adds the bias itself."
    return None


@rule(*(f"{DOMAIN}::{name}" for name in FUSED_ACTIVATIONS))
def fuse_activation(node: Node, rewriter: Rewriter) -> Outcome:
    """A convolution, pool, dense layer or arithmetic applies the RELU or RELU6 after it as it writes."""
    if (maker := _open_maker(node.input(0))) is None:
        return None
    _hand_over(rewriter, node, amended(rewriter, maker, fused_activation_function=node.op_type))
    return f"{maker.label} applies the {node.op_type} itself."


@rule(f"{DOMAIN}::CAST")
def keep_int32(node: Node, rewriter: Rewriter) -> Outcome:
    """Indices that a built-in gives in int32 need no detour through int64."""
    widening = node.input(0).producer
    if not widening or builtin_of(widening) != "CAST" or node.input(0).dtype != TensorProto.INT64:
        return None
    if (
        not (source := widening.input(0)).dtype == node.output.dtype == TensorProto.INT32
        or node.output.is_output
    ):
        return None
    replace(rewriter, node, source)
    return f"{node.label} undoes {widening.label}."


@rule(f"{DOMAIN}::RESHAPE")
def reshape_once(node: Node, rewriter: Rewriter) -> Outcome:
    """Two RESHAPEs in a row are one, or none."""
    first = node.input(0).producer
    if first is None or builtin_of(first) != "RESHAPE":
        return None
    if first.input(0).shape == node.output.shape and not node.output.is_output:
        replace(rewriter, node, first.input(0))
    else:
        replace(rewriter, node, amended(rewriter, node, first.input(0), node.input(1)))
    return f"{node.label} does not need {first.label} before it."


RULES = (reshape_once, keep_int32, fuse_dense_bias, fuse_activation)
