"""Layer, instance and group normalizations that exporters write out in several operators."""

from __future__ import annotations

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from optimizer.algorithms import reachable
from optimizer.builders import growth
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import scalar
from optimizer.ir.tensor import item_size, numpy_type
from optimizer.ir.types import FLOATS
from optimizer.ir.view import GraphView
from optimizer.passes.fusions.affine import Affine, affine_of, rounded
from optimizer.passes.fusions.matching import (
    are_private,
    next_node,
    other_operand,
    refuse_if_taken_apart,
    require,
)
from optimizer.passes.transposes.lookahead import will_run_permuted
from optimizer.patterns.norms import DEVIATION, group_norm, reduced_axes

_MOST_VALUES = 12  # between the mean and the result, in the longest spelling
_PER_CHANNEL_SINCE = 21  # the opset from which a GroupNormalization has a scale for each channel


class _Statistics(NamedTuple):
    x: Value
    mean: Value
    axes: list[int]  # from the end
    epsilon: float


class _Tail(NamedTuple):
    """How the statistics are applied."""

    last: Node
    gain: Value | None = None
    bias: Value | None = None


@rule("Sqrt")
def fuse_layer_norm(node: Node, rewriter: Rewriter) -> Outcome:
    """(x - mean) / √(variance + ε) over the last axes, with its gain and bias, is one LayerNormalization."""
    found = _statistics(node, rewriter.view)
    if found is None or found.x.shape is None:
        return None
    x, shape = found.x, found.x.shape[found.axes[0] :]
    tail = _tail(node.output, found, shape)
    if tail is None or found.axes != list(range(-len(shape), 0)):
        return None
    refuse_if_taken_apart(rewriter, node)
    require(rewriter, "LayerNormalization", 17)
    sizes = [size for size in shape if isinstance(size, int) and size > 0]
    if len(sizes) < len(shape):
        return Refusal("this is a LayerNormalization, but over an axis of unknown size")
    if _is_still_needed(found, tail):
        return Refusal("this is a LayerNormalization, but a value inside it is also read elsewhere")
    if will_run_permuted(rewriter, node, x):
        return Refusal("as one LayerNormalization it would keep the Transposes on both sides from cancelling")
    rewriter.sensitivity.refuse_before_step(tail.last.output)
    gain = _widened(rewriter, tail.gain or rewriter.constant(1, x.dtype), sizes)
    bias = tail.bias and _widened(rewriter, tail.bias, sizes)
    fused = rewriter.add("LayerNormalization", x, gain, bias, axis=-len(sizes), epsilon=found.epsilon)
    rewriter.replace(tail.last, fused)
    over = "the last axis" if len(sizes) == 1 else f"the last {len(sizes)} axes"
    return f"The nodes around {node.label} normalize {over}, which is one LayerNormalization."


@rule("Sqrt", on_request=True)
def fuse_instance_norm(node: Node, rewriter: Rewriter) -> Outcome:
    """A normalization of each channel or group over all that follows it is an InstanceNormalization."""
    found = _statistics(node, rewriter.view)
    shape = found and found.x.static_shape
    if not found or not shape or 0 in shape or len(shape) < 4 or found.axes != list(range(2 - len(shape), 0)):
        return None
    x = found.x
    if (tail := _tail(node.output, found, shape)) is None:
        return None
    refuse_if_taken_apart(rewriter, node)
    if _is_still_needed(found, tail):
        return Refusal("this is an InstanceNormalization, but a value inside it is also read elsewhere")
    rewriter.sensitivity.refuse_before_step(tail.last.output)
    # At rank 3, with the gain and bias after it, as PyTorch writes a group normalization.
    rows = reshape(rewriter, x, (*shape[:2], math.prod(shape[2:])))
    one, zero = (rewriter.constant([each] * shape[1], x.dtype) for each in (1, 0))
    y = reshape(
        rewriter, rewriter.add("InstanceNormalization", rows, one, zero, epsilon=found.epsilon), shape
    )
    for op, operand in (("Mul", tail.gain), ("Add", tail.bias)):
        y = rewriter.add(op, y, operand) if operand else y
    rewriter.replace(tail.last, y)
    return (
        f"The nodes around {node.label} normalize each of {shape[1]} groups, as InstanceNormalization does."
    )


def _is_still_needed(found: _Statistics, tail: _Tail) -> bool:
    """Whether anything but the replaced node depends on the mean."""

    def results(value: Value) -> list[Value]:
        return [output for node in value.consumers if node is not tail.last for output in node.outputs]

    values = list(islice(reachable([found.mean], results), _MOST_VALUES + 1))
    return len(values) > _MOST_VALUES or any(value.is_output for value in values)


def _statistics(root: Node, view: GraphView) -> _Statistics | None:
    """The operands of √(mean((x - mean(x))²) + ε), where it has no Cast and can be removed."""
    found = DEVIATION.match(root.output, view)
    if found is None or not {"mean", "epsilon"} <= found.values.keys() or root.output.dtype not in FLOATS:
        return None
    x, base, exponent, averaged = (found.values[name] for name in ("x", "base", "exponent", "averaged"))
    add, square, variance, mean = map(found.node, ("radicand", "square", "variance", "mean"))
    if not (exponent is base if square.op == "Mul" else scalar(exponent, base) == 2):
        return None
    if averaged is not x or any(node.op == "Cast" for node in found.nodes):
        return None
    axes, epsilon = reduced_axes(mean, view), scalar(found.values["epsilon"], variance.output)
    if not (x.rank and axes and axes == reduced_axes(variance, view) and epsilon is not None):
        return None
    fits = mean.attr("keepdims") and variance.attr("keepdims") and are_private([add, variance, square])
    return _Statistics(x, mean.output, axes, epsilon) if fits else None


def _tail(deviation: Value, found: _Statistics, shape: Shape) -> _Tail | None:
    """The nodes from the division by the deviation on. That may be a product with the reciprocal."""
    node = next_node(deviation, "Div", "Reciprocal")
    if node is None or node.inputs[-1] is not deviation:
        return None
    if node.op == "Div" and scalar(node.input(0), deviation) != 1:
        division = node, node.input(0)
    elif product := next_node(node.output, "Mul"):
        division = product, other_operand(product, node.output)
    else:
        return None
    return _centred_tail(*division, found, shape) or _folded_tail(*division, found, shape)


def _centred_tail(last: Node, centred: Value, found: _Statistics, shape: Shape) -> _Tail | None:
    """(x - mean) / deviation · gain + bias, as PyTorch and Paddle write it."""
    if not (centre := centred.made_by("Sub")) or centre.inputs != [found.x, found.mean]:
        return None
    operands: list[Value | None] = []
    for op in ("Mul", "Add"):
        node = next_node(last.output, op)
        if node and _is_parameter(operand := other_operand(node, last.output), found.x, shape):
            operands.append(operand)
            last = node
        else:
            operands.append(None)
    return _Tail(last, *operands)


def _folded_tail(quotient: Node, gain: Value, found: _Statistics, shape: Shape) -> _Tail | None:
    """x · k + (bias - mean · k) with k = gain / deviation, as Keras writes it."""
    if not _is_parameter(gain, found.x, shape):
        return None
    k = quotient.output
    products = {other_operand(node, k): node for node in k.consumers if node.op == "Mul"}
    if products.keys() != {found.x, found.mean}:
        return None
    offset, last = next_node(products[found.mean].output, "Sub"), next_node(products[found.x].output, "Add")
    if offset is None or last is None or next_node(offset.output, "Add") is not last:
        return None
    return _Tail(last, gain, offset.input(0)) if _is_parameter(offset.input(0), found.x, shape) else None


def _is_parameter(value: Value, x: Value, shape: Shape) -> bool:
    """Whether the value can be a gain or a bias: the same for every row that is normalized."""
    if not value.const:
        return value.shape == shape and value.producer is None
    wanted = (1,) * ((x.rank or 0) - len(shape)) + shape
    own = value.const.shape
    return len(own) <= len(wanted) and all(a in (1, b) for a, b in zip(own[::-1], wanted[::-1], strict=False))


def _widened(rewriter: Rewriter, value: Value, sizes: list[int]) -> Value:
    """The operand with exactly the normalized shape, which is all that every runtime takes."""
    if not value.const or list(value.const.shape) == sizes:
        return value
    if not growth.spend(rewriter, int(np.prod(sizes)) * item_size(value.dtype) - value.const.nbytes):
        raise Refusal("this is a LayerNormalization, but a gain of its full size would bloat the file")
    array = value.const.numpy()
    full = np.broadcast_to(array.reshape(array.shape[-len(sizes) :]), sizes)
    return rewriter.constant(np.array(full, numpy_type(value.dtype), order="C"))


@rule("InstanceNormalization", on_request=True)
def fuse_group_norm(node: Node, rewriter: Rewriter) -> Outcome:
    """An InstanceNormalization of regrouped channels, with the gain and bias after it, is one operator."""
    gain, bias = node.input(1).numpy(), node.input(2).numpy()
    if gain is None or bias is None or (gain != 1).any() or bias.any():
        return None
    if not (found := group_norm(node, rewriter.view)) or found.x.shape != found.last.output.shape:
        return None
    _, last, x, channels, groups = found
    followers, affine = _gain_and_bias(last.output)
    if not followers and last is node:
        return None
    refuse_if_taken_apart(rewriter, node)
    if groups != channels and rewriter.opset < _PER_CHANNEL_SINCE:
        return Refusal(f"a GroupNormalization with a gain for each channel needs opset {_PER_CHANNEL_SINCE}")
    result = (followers[-1] if followers else last).output
    rewriter.sensitivity.refuse_if_digits_count(result)
    arrays = [rounded(np.broadcast_to(each.ravel(), channels), x.dtype) for each in affine[:2]]
    leaving = [node, *followers]
    old = (value for each in leaving for value in present(each.inputs))
    growth.pay(rewriter, sum(array.nbytes for array in arrays), old, leaving)
    op = "InstanceNormalization" if groups == channels else "GroupNormalization"
    attrs = {"epsilon": node.attr("epsilon"), "num_groups": None if groups == channels else groups}
    fused = rewriter.add_node(op, [x, *map(rewriter.constant, arrays)], attrs, succeeds=node)
    if objection := rewriter.target.refuses(fused, rewriter.view):
        return Refusal(f"as one operator, {objection}")
    rewriter.replace(result, fused.output)
    return f"{node.label} and the operators around it are one {op} of {groups} groups."


def _gain_and_bias(value: Value) -> tuple[list[Node], Affine]:
    """A Mul and then an Add, in the order in which the operator itself applies them."""
    nodes, total, shape = [], Affine(), value.shape or ()
    for op in ("Mul", "Add"):
        node = next_node(value, op)
        step = affine_of(node, value, len(shape)) if node else None
        if node and step and node.output.shape == shape and step.is_per_channel(len(shape)):
            nodes.append(node)
            total, value = total.then(step.flattened()), node.output
    return nodes, total
