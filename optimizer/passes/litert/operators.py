"""The built-ins that stand for each standard operator which has no layout of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.algorithms import reachable
from optimizer.builders.decompositions.activations import clip_bounds
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers, number, scalar
from optimizer.ir.tensor import Tensor
from optimizer.ir.traits import RESHAPING_OPS, SELECTING
from optimizer.ir.types import type_name
from optimizer.passes.litert import indexing, products
from optimizer.passes.litert.emitting import Emitter, fixed, objection, replace
from optimizer.phrases import listed
from optimizer.targets.keys import names

Row = Callable[[Emitter, Node], Value | Sequence[Value]]

_LEAST_EPSILON = 1e-30
_HUGE = 1e6
_RAMPS: dict[tuple[float | None, ...], str] = {(0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1", (0, np.inf): "RELU"}


def _as(name: str, **options: Any) -> Row:
    return lambda emit, node: emit(name, *node.inputs, **options)


def _bounded(name: str) -> Row:
    """LiteRT's own MAXIMUM and MINIMUM keep a NaN only of their second operand, so bounds come first."""
    return lambda emit, node: emit(name, *sorted(present(node.inputs), key=_may_hold_nan))


def _may_hold_nan(value: Value) -> bool:
    return (array := value.numpy()) is None or bool(np.isnan(array).any())


def _to_shape(name: str) -> Row:
    return lambda emit, node: emit(name, node.input(0), fixed(node.output))


def _mul(emit: Emitter, node: Node) -> Value:
    a, b = present(node.inputs)
    return emit("SQUARE", a) if a is b and a.dtype == TensorProto.FLOAT else emit.arithmetic("MUL", a, b)


def _has_epsilon(value: Value) -> bool:
    """Whether the model keeps it above 0, of which XNNPACK's RSQRT makes a NaN."""
    maker = value.made_by("Add", "Max", "Clip")
    floors = present(maker.inputs[:2]) if maker else []
    return any((number(each) or 0) >= _LEAST_EPSILON for each in floors)


def _sigmoid(emit: Emitter, node: Node) -> Value:
    """XNNPACK's LOGISTIC makes a NaN of a huge number, as detectors use to switch an anchor off."""
    x = node.input(0)
    for value in reachable([x], _carried_from):
        array = value.numpy() if value.dtype == TensorProto.FLOAT else None
        if array is not None and (np.isfinite(array) & (np.abs(array) > _HUGE)).any():
            x = emit("MAXIMUM", -_HUGE, emit("MINIMUM", _HUGE, x, is_adapter=True), is_adapter=True)
            break
    return emit("LOGISTIC", x)


def _carried_from(value: Value) -> list[Value]:
    maker = value.producer
    return (
        present(maker.inputs)
        if maker and (maker.op in SELECTING or maker.op in ("Add", "Mul", "Sub"))
        else []
    )


def _div(emit: Emitter, node: Node) -> Value:
    """Both truncate whole numbers towards 0."""
    *dividend, divisor = present(node.inputs)
    root = divisor.made_by("Sqrt")
    if root is None or not divisor.only_consumer or not _has_epsilon(root.input(0)):
        return emit.arithmetic("DIV", dividend[0] if dividend else 1, divisor)
    is_inverse = not dividend or scalar(dividend[0], divisor) == 1
    inverse = emit("RSQRT", root.input(0), is_adapter=not is_inverse)
    return inverse if is_inverse else emit.arithmetic("MUL", dividend[0], inverse)


def _pow(emit: Emitter, node: Node) -> Value:
    x, exponent = present(node.inputs)
    if (power := scalar(exponent, x)) not in (2, 3):
        if exponent.const:
            exponent = emit.rewriter.constant(exponent.const.mapped(np.asarray, dtype=x.dtype))
        elif exponent.dtype not in (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64):
            raise Refusal(f"its exponent is {type_name(exponent.dtype)}")
        return emit("POW", x, emit.cast(exponent, x.dtype))
    return emit("SQUARE", x) if power == 2 else emit.arithmetic("MUL", emit("SQUARE", x), x)


def _abs(emit: Emitter, x: Value) -> Value:
    return emit("ABS", x) if x.dtype == TensorProto.FLOAT else emit("MAXIMUM", x, emit("NEG", x))


def _mod(emit: Emitter, node: Node) -> Value:
    a, b = present(node.inputs)
    if not node.attr("fmod"):
        return emit("FLOOR_MOD", a, b, details={"fmod": 0})
    # It has the sign of the dividend, and FLOOR_MOD that of the divisor.
    sizes = (_abs(emit, each) for each in (a, b))
    rest = emit("FLOOR_MOD", *sizes, details={"fmod": int(a.dtype == TensorProto.FLOAT)})
    return emit("SELECT_V2", emit("LESS", a, 0), emit("NEG", rest), rest)


def _not(emit: Emitter, node: Node) -> Value:
    equal = node.input(0).made_by("Equal")
    if equal and equal.output.only_consumer and not objection(emit.rewriter, equal):
        return emit("NOT_EQUAL", *equal.inputs)
    return emit("LOGICAL_NOT", node.input(0))


def _clip(emit: Emitter, node: Node) -> Value:
    x, bounds = node.input(0), clip_bounds(node)
    numbers = tuple(number(each) if isinstance(each, Value) else each for each in bounds)
    if x.dtype == TensorProto.FLOAT and numbers in _RAMPS:
        return emit(_RAMPS[numbers], x)
    for name, bound in zip(("MAXIMUM", "MINIMUM"), bounds, strict=True):
        if bound is not None:
            x = emit(name, emit.reshaped(bound, ()) if isinstance(bound, Value) else bound, x)
    return x


def _gelu(emit: Emitter, node: Node) -> Value:
    formula = node.attr("approximate")
    return emit("GELU", node.input(0), approximate=int(formula == "tanh"), details={"formula": formula})


def _atan(emit: Emitter, node: Node) -> Value:
    ones = emit(
        "BROADCAST_TO", emit.rewriter.constant(1, TensorProto.FLOAT), fixed(node.output), is_adapter=True
    )
    return emit("ATAN2", node.input(0), ones)


def _setting(node: Node, name: str) -> list[int]:
    """A target also calls an operand constant that only follows from sizes, and is not folded."""
    if (found := integers(node, name, 1)) is None:
        raise Refusal(f"its `{name}` is not a stored constant")
    return found


def _reduction(name: str) -> Row:
    def row(emit: Emitter, node: Node) -> Value:
        rank = len(fixed(x := node.input(0)))
        axes = sorted({axis % rank for axis in _setting(node, "axes") or range(rank)})
        axes = [axis for axis in axes if fixed(x)[axis] > 1] or axes  # XNNPACK would walk the others too
        return emit(name, x, axes, keep_dims=int(node.attr("keepdims"))) if axes else x

    return row


def _extreme_at(emit: Emitter, node: Node) -> Value:
    axis = node.attr("axis") % len(fixed(x := node.input(0)))
    name = "ARG_MAX" if node.op == "ArgMax" else "ARG_MIN"
    places = emit(name, x, emit.int32(axis), output_type="INT32", details={"axis": axis})
    return emit.cast(emit.reshaped(places, fixed(node.output)), TensorProto.INT64)


def _running_sum(emit: Emitter, node: Node) -> Value:
    (axis,), x = _setting(node, "axis"), node.input(0)
    flags = {name: int(bool(node.attr(name))) for name in ("exclusive", "reverse")}
    return emit("CUMSUM", x, emit.int32(axis % len(fixed(x))), **flags)


def _stored(emit: Emitter, node: Node) -> Value:
    if node.output.const is None:
        raise Refusal("its elements are sparse, or text")
    return emit.rewriter.constant(node.output.const)


def _filled(emit: Emitter, node: Node) -> Value:
    filling = node.attr("value") or Tensor.of(np.zeros(1, np.float32))
    return emit("BROADCAST_TO", emit.rewriter.constant(filling.reshaped(())), fixed(node.output))


def _concat(emit: Emitter, node: Node) -> Value:
    return emit.joined(present(node.inputs), node.attr("axis") % len(fixed(node.output)))


_ALIKE = "Ceil Cos Elu Exp Floor Log Neg PRelu Relu Round Sign Sin Sqrt Tanh Equal Less Greater"
# fmt: off
ROWS: dict[str, Row] = {
    **{op: _as(op.upper()) for op in _ALIKE.split()},
    **{op: _as(f"LOGICAL_{op.upper()}") for op in ("And", "Or")},
    **{op: _as(op.upper(), fused_activation_function="NONE") for op in ("Add", "Sub")},
    "Mul": _mul, "Div": _div, "Reciprocal": _div, "Pow": _pow, "Mod": _mod, "Atan": _atan,
    "Abs": lambda emit, node: _abs(emit, node.input(0)),
    "Max": _bounded("MAXIMUM"), "Min": _bounded("MINIMUM"), "Clip": _clip,
    "LessOrEqual": _as("LESS_EQUAL"), "GreaterOrEqual": _as("GREATER_EQUAL"),
    "Xor": _as("NOT_EQUAL"), "Not": _not, "Where": _as("SELECT_V2"),
    "Sigmoid": _sigmoid, "HardSwish": _as("HARD_SWISH"), "Gelu": _gelu,
    "LeakyRelu": lambda emit, node: emit("LEAKY_RELU", node.input(0), alpha=node.attr("alpha")),
    "Softmax": _as("SOFTMAX", beta=1.0), "LogSoftmax": _as("LOG_SOFTMAX"),
    "Cast": lambda emit, node: emit("CAST", node.input(0), details={"to": node.output.dtype}),
    "ReduceMean": _reduction("MEAN"), "ReduceSum": _reduction("SUM"), "ReduceProd": _reduction("REDUCE_PROD"),
    "ReduceMax": _reduction("REDUCE_MAX"), "ReduceMin": _reduction("REDUCE_MIN"),
    "ArgMax": _extreme_at, "ArgMin": _extreme_at, "CumSum": _running_sum,
    **dict.fromkeys((*sorted(RESHAPING_OPS), "Identity"), _to_shape("RESHAPE")),
    "Expand": _to_shape("BROADCAST_TO"),
    "Tile": lambda emit, node: emit("TILE", node.input(0), _setting(node, "repeats")),
    "Constant": _stored, "ConstantOfShape": _filled, "Concat": _concat,
    "Slice": indexing.cut, "Split": indexing.split, "Pad": indexing.pad, "TopK": indexing.top_k,
    "Gather": indexing.gather, "GatherND": indexing.gather_nd, "ScatterND": indexing.scatter_nd,
    "MatMul": products.matmul, "Gemm": products.gemm,
}
# fmt: on
# Their rows look at the standard operators above them, so they are lowered first.
LOOKING_UP = names("Clip Div Gather GatherND Gemm MatMul Not Reciprocal ScatterND Sigmoid")


@rule(*ROWS)
def lower_to_builtin(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator becomes the built-in of TFLite that computes the same, with int32 for axes and sizes."""
    if node.scope.owner or objection(rewriter, node):
        return None
    emit = Emitter(rewriter, node)
    made = ROWS[node.op](emit, node)
    pairs = zip(node.outputs, [made] if isinstance(made, Value) else made, strict=True)
    results = [emit.reshaped(new, fixed(old)) for old, new in pairs]
    # An output of the model needs an operator of its own.
    for slot, (old, new) in enumerate(zip(node.outputs, results, strict=True)):
        if old.is_output and (new.producer is None or new.is_output):
            results[slot] = emit("RESHAPE", new, fixed(old))
            for reader, place in list(old.uses) if new.const else ():  # they may need it stored
                rewriter.set_input(reader, place, new)
    replace(rewriter, node, *results)
    return f"{node.label} becomes {listed(emit.names)}." if emit.names else f"{node.label} does nothing."
