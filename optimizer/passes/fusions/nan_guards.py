"""Where(IsNaN(p), 0, p) behind a Softmax, with which PyTorch zeroes the rows that are masked throughout.

A Softmax makes a NaN only of a row that is all -inf, or holds +inf or NaN. Bounds on the scores and the mask
rule out the infinities. A NaN in the input of self-attention also reaches the values, and 0 · NaN is NaN, so
there the guard saves nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from optimizer.builders.kernels import evaluate
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import is_pure
from optimizer.ir.tensor import Array, Tensor, numpy_type
from optimizer.ir.types import FLOATS
from optimizer.passes.fusions.matching import spans
from optimizer.passes.fusions.tokens import spoil_together
from optimizer.patterns.attention import NAN_GUARD
from optimizer.shapes.intervals import Intervals

_MASKED = -1e4  # or below. An NPU computes in float16, where the lowest float32 is -inf.
_MOST_TERMS = 4
_LARGEST_MASK = 1 << 24  # elements that are computed to look at its rows
_LONGEST_CHAIN = 32  # of nodes that make a constant mask


@rule("Where")
def drop_nan_guard(node: Node, rewriter: Rewriter) -> Outcome:
    """A Softmax needs no guard against NaN where its scores are bounded and no row can be wholly masked."""
    if node.output.dtype not in FLOATS or not (found := NAN_GUARD.match(node.output, rewriter.view)):
        return None
    softmax, weights = found.node("weights"), found.values["weights"]
    is_last = softmax.attr("axis") in (-1, (weights.rank or 0) - 1)
    if not is_last or not spans([weights.shape], node.output.shape):
        return Refusal(f"{softmax.label} is not known to work along the last axis of the result")
    bounds, terms = Intervals(), list(_terms(softmax.input(0)))
    scores = [term for term in terms if _product_behind(term)]
    limit = float(np.finfo(numpy_type(weights.dtype)).max) / (2 * len(terms))  # so that no sum overflows
    masks = [term for term in terms if term not in scores]
    if any(bounds(term).may_be_nan or bounds(term).high > limit for term in masks):
        return Refusal(f"what is added before {softmax.label} may be infinite or NaN, for all that is known")
    _check_rows(masks, bounds, rewriter.opset, softmax)
    if any(bounds(term).reach > limit for term in scores):
        return Refusal(f"the scores before {softmax.label} have no known bound, so they may overflow")
    for term in scores:
        if bounds(term).may_be_nan and not _saves_nothing(node, term, bounds):
            return Refusal("it may hide a NaN in the queries or keys that the values do not have")
    rewriter.match(*found.nodes[1:])
    rewriter.replace(node, weights)
    return f"No row of {softmax.label} can be wholly masked, and its scores are bounded, so its guard goes."


def _terms(value: Value, depth: int = _MOST_TERMS - 1) -> Iterator[Value]:
    if depth and (add := value.made_by("Add")):
        for each in present(add.inputs):
            yield from _terms(each, depth - 1)
    else:
        yield value


def _product_behind(value: Value) -> Node | None:
    """The MatMul of which this is a multiple."""
    while scale := value.made_by("Mul", "Div", "Cast"):
        operands = [each for each in present(scale.inputs) if not each.const]
        if len(operands) != 1:
            return None
        (value,) = operands
    return value.made_by("MatMul")


def _check_rows(masks: list[Value], bounds: Intervals, opset: int, softmax: Node) -> None:
    """Raises `Refusal` unless each row has an element that no mask hides."""
    is_open: Array = np.array([True])
    for mask in masks:
        if bounds(mask).low <= _MASKED:
            if (known := _computed(mask, opset, {})) is None:
                raise Refusal(
                    f"the mask of {softmax.label} is computed at run time, and may hide a whole row"
                )
            is_open = is_open & (known.numpy() > _MASKED)
    if not is_open.any(axis=-1).all():
        raise Refusal(f"the mask of {softmax.label} hides a whole row")


def _computed(value: Value, opset: int, done: dict[Value, Tensor | None]) -> Tensor | None:
    """A constant that was too large to fold."""
    if value.const or value in done:
        return value.const or done[value]
    node, shape, done[value] = value.producer, value.static_shape, None
    if node is None or not is_pure(node) or len(done) > _LONGEST_CHAIN:
        return None
    if shape is None or math.prod(shape) > _LARGEST_MASK:
        return None
    if all(_computed(each, opset, done) for each in present(node.inputs)):
        inputs = [_computed(each, opset, done) if each else None for each in node.inputs]
        done.update(zip(node.outputs, evaluate(node, inputs, opset), strict=True))
    return done[value]


def _saves_nothing(guard: Node, scores: Value, bounds: Intervals) -> bool:
    product, reader = _product_behind(scores), guard.output.only_consumer
    if not product or not reader or reader.op != "MatMul" or reader.input(1) is guard.output:
        return False
    return spoil_together(product.input(0), product.input(1), reader.input(1), bounds)
