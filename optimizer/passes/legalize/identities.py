"""Arithmetic in other operators. Each identity also holds at NaN, at the infinities and at 0."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from optimizer.builders.decompositions import decompose, has_decomposition
from optimizer.builders.decompositions.activations import clip, clip_bounds
from optimizer.builders.formulas import Add, formula
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, Rule, rule
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import scalar
from optimizer.ir.traits import MOVING
from optimizer.ir.types import FLOATS, INTEGERS, NUMPY_TYPES
from optimizer.shapes.intervals import interval_of

_HIGHEST_POWER = 8
Build = Callable[[Add, Node, Value], Value | None]  # None where the identity does not hold


def _identity(name: str, ops: str, sentence: str, build: Build, types: frozenset[int] = FLOATS) -> Rule:
    @functools.wraps(build)
    def function(node: Node, rewriter: Rewriter) -> Outcome:
        x = node.input(0)
        if x.dtype not in types or (result := build(formula(rewriter), node, x)) is None:
            return None
        rewriter.replace(node, result)
        return sentence

    code = build.__code__
    return Rule(name, sentence, tuple(ops.split()), function, code.co_filename, code.co_firstlineno)


def has_no_sign(value: Value, depth: int = 8) -> bool:
    """Whether no element is negative or -0, for which Sqrt and Pow differ."""
    if value.const:
        return value.dtype in NUMPY_TYPES and not np.signbit(value.const.numpy()).any()
    if (node := value.producer) is None or not depth:
        return False
    if node.op in ("Abs", "Exp", "ReduceL1", "ReduceL2", "ReduceSumSquare"):
        return True
    if node.op == "Mul" and node.input(0) is node.input(1):
        return True
    if node.op == "Pow" and scalar(node.input(1), node.input(0)) == 2:
        return True
    if node.op in ("Max", "Clip"):
        floors = present(node.inputs if node.op == "Max" else node.inputs[1:2])
        above = present(node.inputs[2:]) if node.op == "Clip" else []
        return any((scalar(each, value) or 0) > 0 for each in floors) and not above
    count = 2 if node.op in ("Add", "Div", "Mul") else node.op in MOVING | {"ReduceMean", "ReduceSum", "Sqrt"}
    return bool(count) and all(has_no_sign(each, depth - 1) for each in present(node.inputs[:count]))


def _root_as_power(add: Add, node: Node, x: Value) -> Value | None:
    return add("Pow", x, 0.5) if has_no_sign(x) else None


def _power(add: Add, node: Node, x: Value) -> Value | None:
    exponent = scalar(node.input(1), x)
    if exponent in (0.5, -0.5) and x.dtype in FLOATS and has_no_sign(x):
        return add("Sqrt", x) if exponent > 0 else add("Div", 1, add("Sqrt", x))
    if exponent == -1 and x.dtype in FLOATS:
        return add("Div", 1, x)
    if exponent is None or exponent not in range(2, _HIGHEST_POWER + 1):
        return None
    result = x
    for bit in f"{int(exponent):b}"[1:]:
        result = add("Mul", result, result)
        result = add("Mul", result, x) if bit == "1" else result
    return result


def _quotient(add: Add, node: Node, x: Value) -> Value | None:
    if (divisor := node.input(1).numpy()) is None:
        return None
    smallest = np.finfo(divisor.dtype).tiny  # neither it nor its inverse may lose digits
    is_normal = ((np.abs(divisor) >= smallest) & (np.abs(divisor) <= 1 / smallest)).all()
    return add("Mul", x, add("Reciprocal", node.input(1))) if is_normal else None


def _fold(add: Add, node: Node, x: Value) -> Value | None:
    if node.op in ("Max", "Min") and len(node.inputs) == 2:
        return None
    op = node.op if node.op in ("Max", "Min") else "Add"
    total = functools.reduce(functools.partial(add, op), present(node.inputs))
    return add("Div", total, len(node.inputs)) if node.op == "Mean" else total


def _cosh(add: Add, node: Node, x: Value) -> Value:
    root = add("Exp", add("Mul", add("Abs", x), 0.5))  # Exp itself overflows before Cosh does
    half = add("Mul", add("Mul", root, 0.5), root)
    return add("Add", half, add("Div", 0.25, half))


def _asin(add: Add, node: Node, x: Value) -> Value:
    return add("Atan", add("Div", x, add("Sqrt", add("Mul", add("Sub", 1, x), add("Add", 1, x)))))


def _acos(add: Add, node: Node, x: Value) -> Value:
    return add("Mul", add("Atan", add("Sqrt", add("Div", add("Sub", 1, x), add("Add", 1, x)))), 2)


def _leak(add: Add, node: Node, x: Value) -> Value:
    slope = node.optional(1) or node.attr("alpha")
    if node.op == "PRelu" and ((known := interval_of(slope)).may_be_nan or not known.is_bounded):
        return add("Where", add("Greater", x, 0), x, add("Mul", x, slope))  # 0 * slope need not be 0
    return add("Sub", add("Relu", x), add("Mul", add("Relu", add("Neg", x)), slope))


def _infinite(add: Add, node: Node, x: Value) -> Value | None:
    signs = node.attr("detect_negative"), node.attr("detect_positive")
    if all(signs):
        return add("Equal", add("Abs", x), math.inf)
    return add("Equal", x, -math.inf if signs[0] else math.inf) if any(signs) else None


def _remainder(add: Add, node: Node, x: Value) -> Value:
    divisor = node.input(1)
    rest = add("Sub", x, add("Mul", add("Div", x, divisor), divisor))  # with the sign of x
    lowest = interval_of(divisor).low
    if node.attr("fmod") or min(interval_of(x).low, lowest) >= 0:
        return rest
    # It must have the sign of the divisor.
    is_off = add("Less", rest, 0)
    if lowest < 0:
        is_off = add("And", add("Xor", is_off, add("Less", divisor, 0)), add("Not", add("Equal", rest, 0)))
    return add("Add", rest, add("Mul", add("Cast", is_off, to=x.dtype), divisor))


_SIGNED = FLOATS | {TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64}
_NUMBERS = FLOATS | INTEGERS
_MIRRORED = {
    "Less": "Greater",
    "Greater": "Less",
    "LessOrEqual": "GreaterOrEqual",
    "GreaterOrEqual": "LessOrEqual",
}

# fmt: off
sqrt_as_pow = _identity(
    "sqrt_as_pow", "Sqrt", "The root of what is never negative is its power 0.5.", _root_as_power)
IDENTITIES = [
    _identity("pow_by_factors", "Pow", "A small whole power is a product, and the power 0.5 a root.", _power,
              _NUMBERS),
    _identity("div_as_mul", "Div", "A Div by a constant is a Mul by its reciprocal.", _quotient),
    _identity("mod_by_div", "Mod", "Of whole numbers, a mod b is a - (a / b) * b.", _remainder, INTEGERS),
    _identity("reciprocal_as_div", "Reciprocal", "The reciprocal of x is 1 / x.",
              lambda add, node, x: add("Div", 1, x)),
    _identity("neg_by_factor", "Neg", "-x is x * -1.", lambda add, node, x: add("Mul", x, -1), _SIGNED),
    _identity("sub_as_add", "Sub", "a - b is a + -b.",
              lambda add, node, x: add("Add", x, add("Neg", node.input(1))), _SIGNED),
    _identity("abs_as_relus", "Abs", "|x| is Relu(x) + Relu(-x).",
              lambda add, node, x: add("Add", add("Relu", x), add("Relu", add("Neg", x)))),
    _identity("sign_as_clip", "Sign", "The sign of a whole number is that number, held within -1 and 1.",
              lambda add, node, x: add("Clip", x, -1, 1), _SIGNED - FLOATS),
    _identity("relu_as_max", "Relu", "Relu is max(x, 0).", lambda add, node, x: add("Max", x, 0), _SIGNED),
    _identity("clip_as_max_min", "Clip", "Clip is a Max with its lower bound, then a Min with its upper one.",
              clip, _NUMBERS),
    _identity("leak_as_relus", "LeakyRelu PRelu", "A leaky Relu is slope * x below 0, and x above.", _leak),
    _identity("selu_as_elu", "Selu", "Selu is gamma times Elu.",
              lambda add, node, x: add("Mul", add("Elu", x, alpha=node.attr("alpha")), node.attr("gamma"))),
    _identity("sigmoid_by_exp", "Sigmoid", "Sigmoid is 1 / (1 + exp(-x)).",
              lambda add, node, x: add("Div", 1, add("Add", add("Exp", add("Neg", x)), 1))),
    _identity("operands_in_pairs", "Max Mean Min Sum", "It takes two operands at a time.", _fold, _NUMBERS),
    _identity("mirror_comparison", " ".join(_MIRRORED), "a < b is b > a.",
              lambda add, node, x: add(_MIRRORED[node.op], node.input(1), x), _NUMBERS),
    _identity("nan_by_equal", "IsNaN", "Only a NaN differs from itself.",
              lambda add, node, x: add("Not", add("Equal", x, x))),
    _identity("inf_by_equal", "IsInf", "It compares with infinity.", _infinite),
    _identity("tan_as_quotient", "Tan", "Tan is Sin / Cos.",
              lambda add, node, x: add("Div", add("Sin", x), add("Cos", x))),
    _identity("cosh_by_exp", "Cosh", "Cosh is (exp(x) + exp(-x)) / 2.", _cosh),
    _identity("sinh_by_tanh", "Sinh", "Sinh is Tanh * Cosh, which keeps its digits near 0.",
              lambda add, node, x: add("Mul", add("Tanh", x), add("Cosh", x))),
    _identity("asin_by_atan", "Asin", "asin(x) is atan(x / sqrt(1 - x²)).", _asin),
    _identity("acos_by_atan", "Acos", "acos(x) is 2 atan(sqrt((1 - x) / (1 + x))).", _acos),
]
# fmt: on


@rule(ANY_OP)
def write_out_definition(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator is written in simpler ones, as ONNX defines it."""
    if not has_decomposition(node.op, rewriter.opset):
        return None
    if node.op == "Clip":  # ONNX's function body leaves the implicit bounds out
        x, bounds = node.input(0), clip_bounds(node)
        stated = (rewriter.constant(each, x.dtype) if isinstance(each, float) else each for each in bounds)
        node = rewriter.edit(node, [x, *stated])
    rewriter.replace(node, *decompose(node, rewriter))
    return "Its definition takes its place."
