"""What a table of conditions cannot say. A target file refers to these by name.

A condition returns its objection to a node. A form says whether a node is part of it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator

from onnx import TensorProto

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import REARRANGING
from optimizer.ir.types import type_name
from optimizer.ir.view import GraphView

Condition = Callable[[Node, GraphView], str | None]
Form = Callable[[Node, GraphView], bool]

CONDITIONS: dict[str, Condition] = {}
FORMS: dict[str, Form] = {}  # the docstring of each completes "only inside …"

_CLIPS = ("Clip", "Relu")
# A Dequantize with more readers is assumed to be in a group, or each step at one would examine them all.
_MOST_USES = 64


def condition(function: Condition) -> Condition:
    CONDITIONS[function.__name__] = function
    return function


def form(function: Form) -> Form:
    FORMS[function.__name__] = function
    return function


@condition
def empty_last_input(node: Node, view: GraphView) -> str | None:
    inputs = view.inputs(node)
    return "its last input is written as an empty name" if inputs and inputs[-1] is None else None


@condition
def one_input(node: Node, view: GraphView) -> str | None:
    return "it has only one input" if len(view.inputs(node)) == 1 else None


@condition
def not_last_axis(node: Node, view: GraphView) -> str | None:
    axis, rank = node.attr("axis", -1), node.output.rank
    return None if axis == -1 or axis + 1 == rank else f"it works on axis {axis}, and not on the last alone"


@condition
def cast_in_one_step(node: Node, view: GraphView) -> str | None:
    source, made = view.input(node, 0), node.output
    had = source.dtype if source else 0
    if had == TensorProto.FLOAT16 and made.dtype in (TensorProto.BOOL, TensorProto.UINT8):
        return f"it casts float16 straight to {type_name(made.dtype)}"
    if (
        made.dtype == TensorProto.INT64
        and view.is_output(made)
        and had not in (TensorProto.INT32, made.dtype)
    ):
        return f"it makes an output of int64 from {type_name(had)}"
    return None


@condition
def integer_output_of_rank_5(node: Node, view: GraphView) -> str | None:
    made = node.output
    is_one = made.dtype in (TensorProto.INT64, TensorProto.UINT8) and made.rank == 5 and view.is_output(made)
    return f"it makes an output of {type_name(made.dtype)} and rank 5" if is_one else None


@condition
def more_than_a_matmul(node: Node, view: GraphView) -> str | None:
    """Takes `…qd,…dk->…qk` and `…qd,…kd->…qk`."""
    equation = "".join(node.attr("equation").split())
    plain = re.fullmatch(r"(\w*)(\w)(\w),\1(?:\3(\w)|(\w)\3)->\1\2(?:\4|\5)", equation)
    letters = "".join(filter(None, plain.groups())) if plain else ""
    return None if plain and len(set(letters)) == len(letters) else f"`{equation}` is no plain matrix product"


@condition
def at_interface(node: Node, view: GraphView) -> str | None:
    source = view.input(node, 0)
    if node.op in QUANTIZE and source is not None and source.producer is None and source.const is None:
        return "it quantizes an input of the model"
    if node.op in DEQUANTIZE and view.is_output(node.output):
        return "it dequantizes an output of the model"
    return None


@condition
def reduces_nothing(node: Node, view: GraphView) -> str | None:
    axes = view.input(node, 1)
    is_idle = node.attr("noop_with_empty_axes") and (axes is None or axes.shape == (0,))
    return "it reduces over no axis" if is_idle else None


@condition
def rank_5_times_matrix(node: Node, view: GraphView) -> str | None:
    """With a bias the two are one Gemm."""
    ranks = [value.rank for value in present(view.inputs(node))]
    is_bare = ranks == [5, 2] and not view.only_reader(node.output, "Add")
    return "it multiplies a tensor of rank 5 by a matrix" if is_bare else None


@condition
def resizes_channels(node: Node, view: GraphView) -> str | None:
    source, after = view.input(node, 0), node.output.shape
    pairs = zip((source and source.shape or ())[:2], after or (), strict=False)
    changes = any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in pairs)
    return "it resizes axis 0 or 1, which stand for batch and channels" if changes else None


@condition
def rare_rounding(node: Node, view: GraphView) -> str | None:
    """Of a Resize to the nearest element."""
    grid, rounding = node.attr("coordinate_transformation_mode"), node.attr("nearest_mode")
    if node.attr("mode") != "nearest" or rounding is None:
        return None
    if node.output.rank in (4, None):
        is_taken = grid != "asymmetric" or rounding in ("floor", "round_prefer_ceil")
    elif rounding == "floor":
        is_taken = grid != "pytorch_half_pixel"
    else:
        is_taken = (grid, rounding) == ("align_corners", "round_prefer_ceil")
    return None if is_taken else f"it rounds {grid} positions by {rounding}"


@form
def rank_6_shuffle(node: Node, view: GraphView) -> bool:
    """a Reshape, Transpose and Reshape of rank 6 that leave an axis of size 1 in place"""
    source = view.input(node, 0)
    middles = (node, source and source.producer, view.only_reader(node.output, "Transpose"))
    for middle in (each for each in middles if each and each.op == "Transpose"):
        opened, last = view.input(middle, 0), view.only_reader(middle.output, "Reshape")
        if opened and last and (first := opened.made_by("Reshape")) and not view.is_shared(opened):
            moves = enumerate(zip(middle.attr("perm", ()), opened.shape or (), strict=False))
            stays = any(axis == origin and size == 1 for axis, (origin, size) in moves)
            ends = present([view.input(first, 0), last.output])
            if stays and opened.rank == 6 and all((end.rank or 0) < 6 for end in ends):
                return node in (first, middle, last)
    return False


@form
def quantizer_pair(node: Node, view: GraphView) -> bool:
    """a Quantize and the Dequantize right after it, with one scale"""
    source, scale = view.input(node, 0), view.input(node, 1)
    if scale is None or scale.shape not in ((), (1,)):
        return False
    if node.op in DEQUANTIZE:
        return source is not None and source.made_by(*QUANTIZE) is not None
    return view.only_reader(node.output, *DEQUANTIZE) is not None


@form
def quantized_group(node: Node, view: GraphView) -> bool:
    """a group of Dequantize, operator and Quantize"""

    def maker(reader: Node) -> Node | None:
        """Of its first input. A compiler carries the scale across what only rearranges."""
        source = view.input(reader, 0)
        while source is not None and (reshape := source.made_by(*REARRANGING)):
            source = view.input(reshape, 0)
        return source.producer if source else None

    def readers(value: Value) -> Iterator[Node]:
        for each in () if view.use_count(value) > _MOST_USES else view.readers(value):
            yield from readers(each.output) if each.op in REARRANGING else [each]

    def ends_quantized(value: Value, tail: tuple[str, ...]) -> bool:
        """`tail` is what the compiler fuses into the operator before it looks for the group."""
        after = list(readers(value))
        if len(after) == 1 and after[0].op in tail:
            return ends_quantized(after[0].output, _CLIPS)
        return bool(after) and all(each.op in QUANTIZE for each in after)

    def is_core(core: Node | None) -> bool:
        if core is None or (before := maker(core)) is None or before.op not in DEQUANTIZE:
            return False
        tail = (*_CLIPS, "Add") if core.op == "MatMul" else _CLIPS
        return all(ends_quantized(value, tail) for value in core.outputs if value.name)

    def is_tail(last: Node | None) -> bool:
        if last is None or is_core(last):
            return last is not None
        before = maker(last)
        is_fused = last.op in _CLIPS or (last.op == "Add" and before is not None and before.op == "MatMul")
        return is_fused and is_tail(before)

    if node.op in DEQUANTIZE:
        if view.use_count(node.output) > _MOST_USES:
            return True
        return any(map(is_tail, (*view.readers(node.output), *readers(node.output))))
    if node.op in QUANTIZE and (source := view.input(node, 0)):
        return is_tail(source.producer) or is_tail(maker(node))
    return is_core(node)


@form
def gelu(node: Node, view: GraphView) -> bool:
    """a Gelu that is spelled out in full"""
    return gelu_spelling(node, view) is not None


def gelu_spelling(erf: Node, view: GraphView, tolerance: float = 1e-3) -> tuple[str, str] | None:
    """The operator that scales x for this Erf, and what meets the half: "input", "gate" or "product"."""

    def other(node: Node | None, value: Value | None) -> Value | None:
        operands = present(view.inputs(node)) if node else []
        return operands[operands[0] is value] if len(operands) == 2 and value in operands else None

    def is_number(value: Value | None, number: float) -> bool:
        array = value.numpy() if value and value.const and math.prod(value.const.shape) == 1 else None
        return array is not None and math.isclose(float(array.flat[0]), number, rel_tol=tolerance)

    scaled = view.input(erf, 0) if erf.op == "Erf" else None
    scale = scaled.made_by("Div", "Mul") if scaled else None
    add = view.only_reader(erf.output, "Add")
    if scale is None or add is None or not is_number(other(add, erf.output), 1):
        return None
    x, factor = view.inputs(scale)
    if scale.op == "Mul" and x is not None and x.const is not None:
        x, factor = factor, x
    first = view.only_reader(add.output, "Mul")
    if first is None or not is_number(factor, math.sqrt(2 if scale.op == "Div" else 0.5)):
        return None
    partner, second = other(first, add.output), view.only_reader(first.output, "Mul")
    if partner is x and is_number(other(second, first.output), 0.5):
        return scale.op, "product"
    if is_number(partner, 0.5) and other(second, first.output) is x:
        return scale.op, "gate"
    return (scale.op, "input") if partner and is_number(other(partner.made_by("Mul"), x), 0.5) else None
