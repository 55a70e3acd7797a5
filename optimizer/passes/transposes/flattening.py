"""A Transpose before a Flatten only reorders features, which the next layer's weight can do instead."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from optimizer.builders.growth import spend
from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Shape, product
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import Perm, identity, inverse, perm_of, permuted, without
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import ELEMENTWISE
from optimizer.passes.transposes.factors import groups
from optimizer.passes.transposes.rearranging import rearrange
from optimizer.passes.transposes.weights import copied_bytes, has_scales_along, is_weight, stored, with_stored

# What may lie between the Flatten and the layer, as long as its other inputs are scalars.
_PASSING = ELEMENTWISE | {*QUANTIZE, *DEQUANTIZE}


class _Features(NamedTuple):
    """The trailing axes that a Reshape merges into its last one."""

    first: int
    sizes: tuple[int, ...]


def _features(before: Shape, after: Shape, perm: Perm) -> _Features | None:
    """Where the permutation stays within those axes."""
    runs = groups(before, after)
    if not runs or runs[-1][1] != (len(after) - 1,):
        return None
    first = runs[-1][0][0]
    while first and before[first - 1] == 1:
        first -= 1
    sizes = tuple(size for size in before[first:] if isinstance(size, int))
    if perm[:first] != identity(first) or product(sizes) != after[-1] or len(sizes) != len(before) - first:
        return None
    return _Features(first, sizes)


def _feature_axis(layer: Node, features: Dim) -> int | None:
    """The axis of the layer's weight that meets the features."""
    if layer.op not in ("MatMul", "Gemm") or layer.attr("transA") or layer.input(0) is layer.optional(2):
        return None
    weight, axis = layer.input(1), int(bool(layer.attr("transB")))
    fits = weight.shape is not None and len(weight.shape) == 2 and weight.shape[axis] == features
    return axis if fits and is_weight(weight) and not has_scales_along(weight, axis) else None


@lru_cache(maxsize=1024)
def reorders_features(before: Shape, after: Shape, perm: Perm) -> bool:
    return _features(before, after, perm) is not None


def layers_after(flatten: Node, perm: Perm, options: Options) -> list[Node]:
    """All nodes from a Flatten up to the layers, if these can absorb `perm` on its input. Else none."""
    before, after = flatten.input(0).shape, flatten.output.shape
    if before is None or after is None or not reorders_features(before, after, perm):
        return []
    nodes: list[Node] = []
    values = [flatten.output]
    for value in values:
        if value.is_output:
            return []
        for node, slot in value.uses:
            if slot or node.scope is not flatten.scope or options.keeps_layout(node):
                return []
            nodes.append(node)
            if node.op in _PASSING and all(other.shape in ((), (1,)) for other in present(node.inputs[1:])):
                values.append(node.output)
            elif _feature_axis(node, after[-1]) is None:
                return []
    return nodes


def _reordered(rewriter: Rewriter, layer: Node, axis: int, order: np.ndarray, nodes: list[Node]) -> Value:
    weight = layer.input(1)
    if not spend(rewriter, copied_bytes(weight, nodes)):
        raise Refusal(f"the weight of {layer.label} is shared, and a reordered copy would grow the file")
    tensor = stored(weight).const
    assert tensor
    moved = tensor.derive(tensor.shape, lambda array: array.take(order, axis))
    return with_stored(rewriter, weight, rewriter.constant(moved))


def absorb_after(rewriter: Rewriter, flatten: Node) -> None:
    """Remove the Transpose that feeds this Flatten, and reorder the weights after it."""
    moved = flatten.input(0)
    node, after = moved.made_by("Transpose"), flatten.output.shape
    perm = perm_of(node) if node else None
    nodes = layers_after(flatten, inverse(perm), rewriter.options) if perm else []
    if not (node and perm and nodes and moved.shape and after):
        raise Refusal("the layers after it cannot take another order of features")
    features = _features(moved.shape, after, inverse(perm))
    assert features
    back = without(inverse(perm), range(features.first))
    order = np.arange(math.prod(features.sizes)).reshape(features.sizes).transpose(back).ravel()
    source = node.input(0)
    source.shape = source.shape or permuted(moved.shape, inverse(perm))
    fresh = {flatten.output: rearrange(rewriter, source, after, succeeds=flatten)}
    for each in nodes:
        inputs = [fresh[each.input(0)], *each.inputs[1:]]
        axis = _feature_axis(each, after[-1])
        if axis is None:
            fresh[each.output] = rewriter.clone(each, inputs).output
        else:
            inputs[1] = _reordered(rewriter, each, axis, order, nodes)
            rewriter.edit(each, inputs)
