"""Rewrites of what TFLite could hold as it is, but runs badly or not at all on a phone."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import cast
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, rule
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import scalar
from optimizer.ir.schemas import schema_of
from optimizer.ir.traits import BROADCASTING, MOVING, REDUCTIONS
from optimizer.ir.types import type_parameter
from optimizer.passes.opset.conversion import Conversion, inline_function
from optimizer.shapes.intervals import Intervals
from optimizer.targets.litert.builtins import builtin_of

_NARROW, _WIDE = TensorProto.INT32, TensorProto.INT64
_LIMITS = np.iinfo(np.int32)
_ON_INTEGERS = {"Abs", "ArgMax", "ArgMin", "Clip", "Concat", "CumSum", "Neg", "Pad", "Sign", "TopK"}


@rule(ANY_OP)
def inline_call(node: Node, rewriter: Rewriter) -> Outcome:
    """TFLite has no local functions, so the body of one takes the place of each call."""
    if node.function is None or builtin_of(node) or node.scope.is_sealed:
        return None
    rewriter.guard.allow(len(node.function.node))
    outcome = inline_function.function(node, rewriter, Conversion(rewriter, rewriter.opset))
    return (
        f"The body of {node.op_type} takes the place of {node.label}."
        if isinstance(outcome, str)
        else outcome
    )


@rule("Cast")
def widen_weight(node: Node, rewriter: Rewriter) -> Outcome:
    """A float16 weight is cast to float32 now, since XNNPACK takes only a layer whose weight is constant."""
    weight = node.input(0)
    if not weight.const or (weight.dtype, node.output.dtype) != (TensorProto.FLOAT16, TensorProto.FLOAT):
        return None
    rewriter.replace(node, rewriter.constant(weight.const.mapped(np.asarray, dtype=TensorProto.FLOAT)))
    return f"Store {weight.name} in float32."


@rule(*sorted((BROADCASTING | MOVING | REDUCTIONS | _ON_INTEGERS) - {"Identity", "Pow"}))
def narrow_integers(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator on int64 runs in int32, which phones prefer, where no element can be too large for that."""
    data, schema = node.input(int(node.op == "Where")), schema_of(node.op, rewriter.opset)
    if data.dtype != _WIDE or schema is None:
        return None
    kind = type_parameter(schema.inputs, int(node.op == "Where"))
    slots = [i for i, each in enumerate(node.inputs) if each and type_parameter(schema.inputs, i) == kind]
    results = [each for i, each in enumerate(node.outputs) if type_parameter(schema.outputs, i) == kind]
    of = Intervals()
    if any(
        of(each).low < _LIMITS.min or of(each).high > _LIMITS.max
        for each in (*map(node.input, slots), *results)
    ):
        return None

    def narrowed(value: Value) -> Value:
        if value.const:
            return rewriter.constant(value.const.mapped(np.asarray, dtype=_NARROW), name=value.name)
        widening = value.made_by("Cast")
        is_exact = widening and widening.input(0).dtype in (_NARROW, TensorProto.BOOL)
        return cast(rewriter, widening.input(0) if widening and is_exact else value, _NARROW)

    narrow = rewriter.clone(node, [narrowed(v) if v and i in slots else v for i, v in enumerate(node.inputs)])
    pairs = zip(node.outputs, narrow.outputs, strict=True)
    rewriter.replace(node, *(cast(rewriter, new, old.dtype or new.dtype) for old, new in pairs))
    return f"All elements around {node.label} fit into int32, so it runs in that."


@rule("MatMul")
def share_repeated_heads(node: Node, rewriter: Rewriter) -> Outcome:
    """Heads that share their keys or values are rows of one product, which needs no copies of those."""
    queries, copies = present(node.inputs)
    scale = copies.made_by("Mul")
    factor = scale.input(1) if scale and scalar(scale.input(1), copies) is not None else None
    merge = (scale.input(0) if scale and factor else copies).made_by("Reshape")
    repeat = merge and merge.input(0).made_by("Expand")
    if not repeat:
        return None
    own, shared, result = queries.static_shape, repeat.input(0).static_shape, node.output.static_shape
    if not own or not shared or not result or (len(own), len(shared)) != (4, 5) or shared[2] != 1:
        return None
    (batch, groups, _, *matrix), count = shared, own[1] // max(shared[1], 1)
    is_repeated = repeat.output.shape == (batch, groups, count, *matrix) and copies.shape == (
        *own[:2],
        *matrix,
    )
    if not is_repeated or own[:2] != (batch, groups * count):
        return None
    right = reshape(rewriter, repeat.input(0), (batch, groups, *matrix))
    right = rewriter.add("Mul", right, factor) if factor else right
    rows = reshape(rewriter, queries, (batch, groups, count * own[2], own[3]))
    rewriter.replace(node, reshape(rewriter, rewriter.clone(node, [rows, right]).output, result))
    return f"The {count} heads that {repeat.label} makes copies for are rows of one product."


RULES = (inline_call, widen_weight, narrow_integers, share_repeated_heads)
