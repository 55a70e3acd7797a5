"""Min, Max, Clip and Relu with constant bounds."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.builders.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import scalar
from optimizer.ir.tensor import numpy_type
from optimizer.ir.traits import BOUNDED, MOVING
from optimizer.ir.types import FLOATS, INTEGERS, type_name
from optimizer.passes.fusions.matching import previous_node

_BOUNDING = ("Min", "Max", "Clip", "Relu")
_PASSING = MOVING | {"Abs", "Concat", "Max", "Min", "Neg", "Relu", "Where"}
_MOST_LOOKED_AT = 64


class _Bounded(NamedTuple):
    """A node clips `source` to [low, high]. Integers stay exact."""

    source: Value
    low: float
    high: float


def _extremes(dtype: int) -> tuple[float, float]:
    """The bounds that clip nothing."""
    if dtype in FLOATS:
        return -math.inf, math.inf
    limits = np.iinfo(numpy_type(dtype))
    return int(limits.min), int(limits.max)


def _exact(value: Value, beside: Value) -> float | None:
    """A constant bound that adds no axis, and is no NaN."""
    found = scalar(value, beside)
    return None if found is None or math.isnan(found) or not value.const else value.const.numpy().item()


def _bounded(node: Node, omitted: tuple[float, float] | None = None) -> _Bounded | None:
    """`omitted` stands for the bounds that a Clip leaves out; the default is what ONNX says."""
    dtype = node.output.dtype
    if dtype not in FLOATS | INTEGERS:
        return None
    least, most = _extremes(dtype)
    if node.op == "Relu":
        return _Bounded(node.input(0), 0, most)
    if node.op == "Clip":
        source = node.input(0)
        if omitted is None:
            largest = float(np.finfo(numpy_type(dtype)).max) if dtype in FLOATS else None
            omitted = (least, most) if largest is None else (-largest, largest)
        low, high = (
            node.attrs.get(name, default) if (given := node.optional(slot)) is None else _exact(given, source)
            for slot, name, default in zip((1, 2), ("min", "max"), omitted, strict=True)
        )
        return _Bounded(source, low, high) if low is not None and high is not None and low <= high else None
    operands = present(node.inputs)
    source = next((value for value in operands if not value.const), operands[0])
    found = [_exact(value, source) for value in operands if value is not source]
    bounds = [bound for bound in found if bound is not None]
    if not bounds or len(bounds) < len(found):
        return None
    return _Bounded(source, least, min(bounds)) if node.op == "Min" else _Bounded(source, max(bounds), most)


def _has_clip(dtype: int, opset: int) -> bool:
    """Whether onnxruntime has a kernel."""
    if opset < 12:
        return dtype in (TensorProto.FLOAT, TensorProto.FLOAT16)
    return dtype not in (TensorProto.INT16, TensorProto.UINT16)


@rule(*_BOUNDING)
def fuse_clip(node: Node, rewriter: Rewriter) -> Outcome:
    """A Min or Max by a scalar is one Clip together with the Max, Min, Relu or Clip beside it."""
    if not any(value.made_by(*_BOUNDING) for value in present(node.inputs)):
        return None
    outer = _bounded(node)
    first = previous_node(outer.source, *_BOUNDING) if outer else None
    # Arithmetic on sizes is left to the `shapes` pass, which cannot follow a Clip.
    if first is None or not {first.op, node.op} & {"Min", "Max"} or node.output.content is not None:
        return None
    inner = _bounded(first)
    if inner is None or outer is None:
        return None
    low, high = (min(max(bound, outer.low), outer.high) for bound in (inner.low, inner.high))
    dtype = node.output.dtype
    if dtype in FLOATS and 0 in (low, high) and (divider := rewriter.sensitivity.divider_of(node.output)):
        return Refusal(f"a Clip may give a zero another sign, and {divider.label} divides by it")
    rewriter.match(first)
    if first.op == node.op:
        bound = high if node.op == "Min" else low
        rewriter.replace(node, rewriter.add(node.op, inner.source, rewriter.constant(bound, dtype)))
        return f"{first.label} and {node.label} are one {node.op} by {bound:g}."
    if not _has_clip(dtype, rewriter.opset):
        return Refusal(f"onnxruntime has no Clip for {type_name(dtype)} in opset {rewriter.opset}")
    # An infinite bound is written out, since one that is left out is the largest finite number.
    rewriter.replace(node, add_with(rewriter, "Clip", inner.source, {"min": low, "max": high}, dtype).output)
    return f"{first.label} and {node.label} are one Clip that keeps values from {low:g} to {high:g}."


@rule("Clip")
def drop_unbounded_clip(node: Node, rewriter: Rewriter) -> Outcome:
    """A Clip without bounds only makes infinities finite, so it goes where there can be none."""
    dtype = node.output.dtype
    if dtype not in FLOATS | INTEGERS:
        return None
    whole = _Bounded(node.input(0), *_extremes(dtype))
    if _bounded(node, _extremes(dtype)) != whole:
        return None
    if _bounded(node) != whole and (culprit := _source_of_infinity(whole.source)):
        return Refusal(f"it makes infinities finite, and {culprit} can give such")
    rewriter.replace(node, whole.source)
    return f"Drop {node.label}: it has no bounds."


def _source_of_infinity(value: Value) -> str | None:
    """Names a node or tensor that may make the value infinite. Only a few operators rule that out."""
    seen = [value]
    for each in seen:
        node = each.producer
        if each.const:
            if each.dtype not in FLOATS or np.isinf(each.const.numpy()).any():
                return f"the constant {each.name}"
        elif node is None:
            return f"the input {each.name}"
        elif node.op not in BOUNDED:
            if node.op not in _PASSING or len(seen) > _MOST_LOOKED_AT:
                return node.label
            operands = dict.fromkeys(v for v in present(node.inputs) if v.dtype == each.dtype)
            seen += [operand for operand in operands if operand not in seen]
    return None


RULES = (drop_unbounded_clip, fuse_clip)
