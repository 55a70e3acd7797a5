"""Weights, plain or behind a Dequantize: permuting one costs nothing at run time."""

from __future__ import annotations

from collections.abc import Collection

from optimizer.builders.growth import stored_bytes
from optimizer.engine.rewriter import Rewriter
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import Perm, moves_data
from optimizer.ir.quantizers import has_one_scale, permuted_arguments
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.passes.transposes.rearranging import own_perm, padded_shape, transpose


def _layers(value: Value) -> tuple[list[Node], Value]:
    """The Dequantize, and any Quantize before it, between a value and what is stored."""
    nodes: list[Node] = []
    for ops in (DEQUANTIZE, QUANTIZE):
        node = value.made_by(*ops)
        if node is None or not all(parameter.const for parameter in present(node.inputs[1:])):
            break
        nodes.append(node)
        value = node.input(0)
    return nodes, value


def is_weight(value: Value) -> bool:
    if value.producer is not None and value.producer.op in DEQUANTIZE:
        value = stored(value)
    return value.const is not None


def stored(weight: Value) -> Value:
    return _layers(weight)[1]


def has_scales_along(weight: Value, axis: int) -> bool:
    """Whether the scales of a weight may differ along an axis. Those of blocks do along every axis."""
    return any(
        node.attr("block_size")
        or (not has_one_scale(node) and node.attr("axis", 1) % (weight.rank or 1) == axis)
        for node in _layers(weight)[0]
    )


def copied_bytes(weight: Value, leaving: Collection[Node]) -> int:
    """The bytes that a changed copy adds to the file, if these nodes stop reading the original."""
    nodes, source = _layers(weight)
    assert source.const
    sole = not weight.is_output and all(node in leaving for node, _ in weight.uses)
    goes = sole and all(node.input(0).only_consumer for node in nodes)
    return source.const.raw_bytes - (stored_bytes(source.const) if goes else 0)


def with_stored(rewriter: Rewriter, weight: Value, source: Value) -> Value:
    """The weight with other stored elements, quantized as before."""
    for node in reversed(_layers(weight)[0]):
        source = rewriter.clone(node, [source, *node.inputs[1:]]).output
    return source


def permuted_weight(rewriter: Rewriter, weight: Value, perm: Perm) -> Value:
    """transpose(weight, perm), done now. The perm may be longer than the rank."""
    nodes, source = _layers(weight)
    result = transpose(rewriter, source, perm)
    if result is source:
        return weight
    for node in reversed(nodes):
        inputs, attrs = permuted_arguments(node, result, perm, lambda each: transpose(rewriter, each, perm))
        result = rewriter.clone(node, inputs, **attrs).output
    return result


def changes_weight(weight: Value, perm: Perm) -> bool:
    shape = weight.shape or ()
    return padded_shape(shape, perm) != shape or moves_data(shape, own_perm(perm, len(shape)))
