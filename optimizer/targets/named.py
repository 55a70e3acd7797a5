"""Conditions and patterns that a table cannot express, and that hold for more than one vendor."""

from __future__ import annotations

import re
from collections.abc import Iterator

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import REARRANGING
from optimizer.ir.types import FLOATS
from optimizer.ir.view import GraphView
from optimizer.patterns.activations import PLAIN_GELU, spelled
from optimizer.targets.registry import condition, pattern

_CLIPS = ("Clip", "Relu")
# A Dequantize with more readers is assumed to be in a group, or each step at one would examine them all.
_MOST_USES = 64


@condition()
def empty_last_input(node: Node, view: GraphView) -> str | None:
    inputs = view.inputs(node)
    return "its last input is written as an empty name" if inputs and inputs[-1] is None else None


@condition()
def one_input(node: Node, view: GraphView) -> str | None:
    return "it has only one input" if len(view.inputs(node)) == 1 else None


@condition()
def not_last_axis(node: Node, view: GraphView) -> str | None:
    axis, rank = node.attr("axis", -1), node.output.rank
    return None if axis == -1 or axis + 1 == rank else f"it works on axis {axis}, and not on the last alone"


@condition("Einsum")
def more_than_a_matmul(node: Node, view: GraphView) -> str | None:
    """Takes `…qd,…dk->…qk` and `…qd,…kd->…qk`."""
    equation = "".join(node.attr("equation").split())
    plain = re.fullmatch(r"(\w*)(\w)(\w),\1(?:\3(\w)|(\w)\3)->\1\2(?:\4|\5)", equation)
    letters = "".join(filter(None, plain.groups())) if plain else ""
    return None if plain and len(set(letters)) == len(letters) else f"`{equation}` is no plain matrix product"


@condition()
def at_interface(node: Node, view: GraphView) -> str | None:
    source = view.input(node, 0)
    if node.op in QUANTIZE and source is not None and source.producer is None and source.const is None:
        return "it quantizes an input of the model"
    if node.op in DEQUANTIZE and view.is_output(node.output):
        return "it dequantizes an output of the model"
    return None


@condition()
def reduces_nothing(node: Node, view: GraphView) -> str | None:
    axes = view.input(node, 1)
    is_idle = node.attr("noop_with_empty_axes") and (axes is None or axes.shape == (0,))
    return "it reduces over no axis" if is_idle else None


@condition()
def resizes_channels(node: Node, view: GraphView) -> str | None:
    source, after = view.input(node, 0), node.output.shape
    pairs = zip((source and source.shape or ())[:2], after or (), strict=False)
    changes = any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in pairs)
    return "it resizes axis 0 or 1, which stand for batch and channels" if changes else None


@pattern
def quantizer_pair(node: Node, view: GraphView) -> bool:
    """a Quantize and the Dequantize right after it, with one scale"""
    source, scale = view.input(node, 0), view.input(node, 1)
    if scale is None or scale.shape not in ((), (1,)):
        return False
    if node.op in DEQUANTIZE:
        return source is not None and source.made_by(*QUANTIZE) is not None
    return view.only_reader(node.output, *DEQUANTIZE) is not None


@pattern
def quantized_group(node: Node, view: GraphView) -> bool:
    """a group of Dequantize, operator and Quantize"""
    return _is_in_group(node, view, with_tails=False)


def computes_in_floats(node: Node, view: GraphView) -> bool:
    """Whether it needs float arithmetic. A compiler moves and converts floats without."""
    if node.op in REARRANGING or node.op in (*QUANTIZE, *DEQUANTIZE, "Cast"):
        return False
    reads = [value for value in present(view.inputs(node)) if value.dtype in FLOATS]
    writes = [value for value in node.outputs if value.dtype in FLOATS]
    is_enclosed = all(value.made_by(*DEQUANTIZE) for value in reads) and all(
        view.only_reader(value, *QUANTIZE) for value in writes
    )
    return not is_enclosed and not _is_in_group(node, view, with_tails=True)


def _is_in_group(node: Node, view: GraphView, with_tails: bool) -> bool:
    def maker(reader: Node) -> Node | None:
        """The producer of its first input, past Reshapes and Transposes, as a compiler sees it."""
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
    return is_tail(node) if with_tails else is_core(node)


@pattern
def gelu(node: Node, view: GraphView) -> bool:
    """a Gelu that is spelled out in full"""
    return spelled(node, view, PLAIN_GELU) is not None
