"""Readers downstream that make a large difference of a tiny one, such as the last digit or the sign of 0."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from onnx import TensorProto

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir import traits
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.tensor import numpy_type
from optimizer.ir.types import FLOATS
from optimizer.passes.fusions.matching import number

_Test = Callable[[Node, int], bool]  # of a reader and the slot at which it reads

_KEEPING_ZERO = traits.SELECTING | (traits.UNARY - traits.EVEN_AT_ZERO) | {"Div", "Mul", "PRelu", "Pow"}
_PLAIN = traits.SELECTING | {"Abs", "Add", "BatchNormalization", "Div", "LeakyRelu", "Mean", "Mul", "Neg"}
_PLAIN |= {"Pow", "PRelu", "Sqrt", "Sub", "Sum"}
_TAKING_POSITIONS = ("GridSample", "MaxRoiPool", "Resize", "RoiAlign", "Upsample")
LARGE_FACTOR = 512  # beyond this, the last digit of 1 becomes an error that shows
_SAMPLED = 256


def is_trained(layer: Node) -> bool:
    """Whether its weights are so irregular that a result is a round number only by chance."""
    weight = layer.input(1)
    while maker := weight.made_by("Cast", "Transpose", *DEQUANTIZE):
        weight = maker.input(0)
    if not weight.const or weight.const.size < 4:
        return False
    if weight.dtype not in FLOATS:
        return len(set(weight.const.sample())) > 32
    sample = np.frombuffer(weight.const.sample(), numpy_type(weight.dtype))
    sample = np.abs(sample[np.isfinite(sample) & (sample != 0)][:_SAMPLED])
    irregular = len(set(sample[sample % 2**-6 != 0].tolist()))  # np.unique would import numpy.ma
    return irregular >= max(4, sample.size / 4)


def _successors(node: Node) -> Iterator[Value]:
    yield from node.outputs
    for body in node.bodies:
        yield from body.inputs


def _beyond_body(value: Value) -> Iterator[Value]:
    """Where a body's output goes: to its owner's outputs, and into the next iteration."""
    for scope, slot in value.exits:
        if scope.owner is not None:
            yield from (
                scope.owner.outputs[slot : slot + 1] if scope.owner.op == "If" else _successors(scope.owner)
            )


# Without this memory every rewrite along a residual stream would walk all the rest of it.
readers: RunState[dict[_Test, dict[Value, Node | None]]] = RunState(lambda _: {})


def _reader(rewriter: Rewriter, value: Value, passes: _Test, wanted: _Test) -> Node | None:
    """A wanted reader that the value reaches through those that pass it on."""
    known = readers(rewriter).setdefault(wanted, {})
    came_from: dict[Value, Value | None] = {value: None}
    stack = [value]
    while stack:
        each = stack.pop()
        if each in known and known[each] is None:
            continue
        if found := known.get(each) or next((node for node, slot in each.uses if wanted(node, slot)), None):
            on_path: Value | None = each
            while on_path is not None:
                known[on_path], on_path = found, came_from[on_path]
            return found
        onward = [after for node, slot in each.uses if passes(node, slot) for after in _successors(node)]
        for after in (*onward, *_beyond_body(each)):
            if after not in came_from:
                came_from[after] = each
                stack.append(after)
    known.update(dict.fromkeys(came_from))
    return None


def _keeps_zero(node: Node, slot: int) -> bool:
    return node.op in _KEEPING_ZERO or node.op not in traits.KNOWN


def _divides(node: Node, slot: int) -> bool:
    if node.op == "Pow":
        return slot == 0 and (number(node.input(1)) or -1) < 0
    return (node.op, slot) in (("Div", 1), ("Reciprocal", 0))


def _keeps_round_numbers(node: Node, slot: int) -> bool:
    if node.op in traits.IGNORING_VALUES or (node.op, slot) == ("CastLike", 1):
        return False
    return not (node.op in traits.LAYERS and slot == 0 and is_trained(node))


def _jumps(node: Node, slot: int) -> bool:
    if (
        node.op in traits.STEPPING or node.op not in traits.KNOWN or not node.is_standard
    ):  # the last two may do anything
        return True
    if node.op in ("Cast", "CastLike"):
        return slot == 0 and (node.attr("to") or node.output.dtype) not in (*FLOATS, TensorProto.BFLOAT16)
    if node.op in ("MaxPool", "TopK"):
        return any(indices.is_used for indices in node.outputs[1:])
    return node.op in _TAKING_POSITIONS and slot > 0


def _is_plain(node: Node, slot: int) -> bool:
    if node.op in traits.LAYERS:
        return bool(node.input(1).const) and not is_trained(node)
    return node.op in _PLAIN


def _magnifies(node: Node, slot: int) -> bool:
    if node.op in traits.STEEP or _divides(node, slot):
        return True
    if node.op == "Pow":
        return slot == 0 and not (number(node.input(1)) or 0.5).is_integer()
    if node.op not in ("Mul", "Div"):
        return False
    for operand in present(node.inputs):
        while maker := operand.made_by("Cast", "Expand"):
            operand = maker.input(0)
        if operand.const and operand.dtype in FLOATS:
            sizes = np.abs(operand.const.numpy())
            return bool((sizes > LARGE_FACTOR if node.op == "Mul" else sizes < 1 / LARGE_FACTOR).any())
    return False


def divider_of(rewriter: Rewriter, value: Value) -> Node | None:
    """A node that divides by the value, and so makes -inf of -0."""
    return _reader(rewriter, value, _keeps_zero, _divides)


def refuse_before_step(rewriter: Rewriter, value: Value) -> None:
    """41 · (1 / 41) is just below 1, and a Floor makes 0 of it."""
    if node := _reader(rewriter, value, _keeps_round_numbers, _jumps):
        raise Refusal(f"the last digit could change, and {node.label} can make a whole step of that")


def refuse_if_digits_count(rewriter: Rewriter, value: Value) -> None:
    """As `refuse_before_step`. Also, 1 less that number is not 0, which a Log or a factor of -1e9 shows."""
    refuse_before_step(rewriter, value)
    if node := _reader(rewriter, value, _is_plain, _magnifies):
        raise Refusal(f"the last digit could change, and {node.label} can magnify that")
