"""What a compiler does with one node: fold it, drop it, take it or leave it to the CPU."""

from __future__ import annotations

from typing import NamedTuple

from optimizer.analysis.forecast.compiler_view import CompilerView, PendingPerm
from optimizer.analysis.forecast.pushing import Need, passage
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import is_random
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.traits import CONTROL_FLOW, REDUCTIONS, SIZE_READERS
from optimizer.targets.litert import xnnpack
from optimizer.targets.named import computes_in_floats
from optimizer.targets.target import Failure, Target

_OPEN = "its sizes depend on the data"
_SIZED_BY_DATA = {"Compress", "ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"}
_SIZED_BY_OPERANDS = {"Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK", *REDUCTIONS}


class Placement(NamedTuple):
    runs: bool = False  # else it is folded, dropped, or part of a node on the CPU
    refusal: str | None = None
    needs: tuple[Need, ...] = ()
    outputs: tuple[PendingPerm, ...] = ()
    failure: Failure | None = None  # where a refusal makes the whole model fail


def placement_of(node: Node, view: CompilerView, target: Target) -> Placement:
    if not node.outputs or not _is_reached(node, view, target):
        return Placement()
    inputs = [view.pending(value) for value in present(view.inputs(node))]
    if _folds(node, inputs, view):
        return Placement(outputs=tuple(PendingPerm(value, is_folded=True) for value in node.outputs))
    if inputs and _is_dropped(node, view):
        return Placement(outputs=(inputs[0],))
    if target.file_format == "tflite":
        return _in_litert(node, view)
    is_open = _makes_open_sizes(node, inputs)
    refusal = None if _is_transposed_into_group(node, view) else target.refuses(node, view)
    failure = target.failure(node, view) if refusal else None
    if not refusal and (refusal := _lacks_float16(node, view, target)) and target.wraps(node.op):
        # onnxruntime has made it channels-last for the NPU by then, and the CPU has no such kernel.
        failure = Failure("build", refusal)
    is_open_before = any(each.is_open for each in inputs)
    if not refusal and target.fixed_sizes and (is_open or is_open_before):
        refusal = None if node.op == "If" else _OPEN
    if refusal and is_open and not is_open_before and target.fails_on_data_sizes:
        failure = failure or Failure("build", _OPEN)
    needs, made = passage(node, view, target, refusal is None)
    for value, each in zip(node.outputs, made, strict=False):
        if each.perm and view.is_output(value):
            needs.append(Need(each.root, each.perm, each.origin, False, "an output keeps its layout"))
    is_weight = node.op in DEQUANTIZE and not refusal and all(each.is_folded for each in inputs)
    made = [each._replace(is_open=True) for each in made] if is_open else made
    return Placement(not is_weight, refusal, tuple(needs), tuple(made), failure)


def _in_litert(node: Node, view: CompilerView) -> Placement:
    """LiteRT runs the file as it is: it neither adds a Transpose nor cancels one."""
    is_weight = xnnpack.is_unpacked(node, view) or (node.op in DEQUANTIZE and view.is_constant(node.output))
    made = tuple(PendingPerm(value, is_folded=is_weight) for value in node.outputs)
    if is_weight:
        return Placement(outputs=made)
    reason = view.unwritable.get(node.key)
    refusal = None if reason else xnnpack.refusal(node, view)
    needs = [Need(node.output, (), node, False, "")] * (node.op == "Transpose" and not refusal)
    return Placement(
        True, reason or refusal, tuple(needs), made, Failure("build", reason) if reason else None
    )


def _lacks_float16(node: Node, view: CompilerView, target: Target) -> str | None:
    if target.has_float16 or target.compiler_quantizes or not computes_in_floats(node, view):
        return None
    return f"it is not quantized, and {target.device and target.device.name} has no float16"


def _is_reached(node: Node, view: CompilerView, target: Target) -> bool:
    """Not in a branch that is never taken, nor in the body of a node on the CPU."""
    if (owner := node.scope.owner) is None:
        return True
    if owner not in view.snapshot.nodes:  # the owner was edited, and its successor has the body
        return target.conditions(owner.op) is not None
    if owner.op == "If" and (choice := _choice(view.input(owner, 0))) is not None:
        is_entered = node.scope is owner.attrs["then_branch" if choice else "else_branch"]
    else:
        is_entered = target.conditions(owner.op) is not None
    return is_entered and _is_reached(owner, view, target)


def _choice(condition: Value | None) -> bool | None:
    known = None if condition is None else condition.numpy() if condition.const else condition.content
    first = known.ravel().tolist()[0] if known is not None and known.size else None
    return bool(first) if isinstance(first, int) else None


def _folds(node: Node, inputs: list[PendingPerm], view: CompilerView) -> bool:
    if node.op in SIZE_READERS:
        return not any(each.is_open for each in inputs)
    if not all(each.is_folded for each in inputs):
        return False
    return node.is_standard and node.op not in DEQUANTIZE and not node.bodies and not is_random(node, view)


def _is_dropped(node: Node, view: CompilerView) -> bool:
    if node.op not in ("Identity", "Dropout", "Cast") or view.is_output(node.output):
        return False
    source = view.input(node, 0)
    return node.op != "Cast" or (source is not None and source.dtype == node.output.dtype)


def _is_transposed_into_group(node: Node, view: CompilerView) -> bool:
    """A Transpose of quantized data moves on through its Dequantize before the compiler checks it."""
    return node.op == "Transpose" and view.only_reader(node.output, *DEQUANTIZE) is not None


def _makes_open_sizes(node: Node, inputs: list[PendingPerm]) -> bool:
    is_open = node.op in _SIZED_BY_DATA or node.op in CONTROL_FLOW or any(each.is_open for each in inputs)
    is_open = is_open or (node.op in _SIZED_BY_OPERANDS and not all(each.is_folded for each in inputs[1:]))
    return is_open and any(value.name and value.static_shape is None for value in node.outputs)
