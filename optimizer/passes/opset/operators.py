"""Operators that the other opset lacks, or lacks for these element types."""

from __future__ import annotations

from functools import reduce

from onnx import TensorProto

from optimizer.builders.decompositions import decompose
from optimizer.builders.decompositions.activations import clip
from optimizer.builders.decompositions.indexing import trilu
from optimizer.builders.decompositions.norms import HALVES
from optimizer.builders.formulas import formula, run_in_type
from optimizer.engine.guards.element_types import takes
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, rule
from optimizer.ir.graph import Node, present
from optimizer.ir.operands import is_pure
from optimizer.ir.schemas import has_body, is_current
from optimizer.ir.types import ALL_FLOATS, INTEGERS, type_name
from optimizer.passes.opset.conversion import Conversion

_SHORT = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
_PICKING = ("Clip", "Max", "MaxPool", "Min", "Pad", "ReduceMax", "ReduceMin", "Relu")  # exact in any type
_WRAPPING = ("Add", "Div", "Mul", "Sub")  # exact in wider integers, once the result is cut back
_TYPED = ("BitCast", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear")


@rule(ANY_OP)
def drop_unread_node(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """A node that nothing reads need not be converted."""
    if not node.outputs or any(value.is_used for value in node.outputs):
        return None
    rewriter.remove(node)
    return f"Nothing reads {node.label}, which opset {conversion.goal} could not hold."


@rule("Trilu")
def spell_out_trilu(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Before opset 14 there is no Trilu, so a mask of row and column numbers picks the triangle."""
    if conversion.goal >= 14:
        return None
    rewriter.replace(node, trilu(node, rewriter, store_mask=False))
    return f"Opset {conversion.goal} has no Trilu, so {node.label} is written with a mask."


@rule(ANY_OP)
def compute_in_wider_type(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Where the opset lacks an operator for a short type, it runs between Casts in a type that holds it."""
    first = node.optional(0)
    if not first or not is_pure(node) or node.op in _TYPED or not conversion.type_fault(node):
        return None
    narrow, choices = first.dtype, []
    if narrow in _SHORT and node.op in _PICKING + _WRAPPING:
        choices.append(TensorProto.INT32)
    if narrow in HALVES or (narrow in _SHORT and node.op in _PICKING):
        choices.append(TensorProto.FLOAT)
    if not (wide := next((each for each in choices if takes(node.op, each, conversion.goal)), 0)):
        return None
    run_in_type(rewriter, node, wide, [slot for slot, v in enumerate(node.inputs) if v and v.dtype == narrow])
    lack = f"Opset {conversion.goal} has no {node.op} of {type_name(narrow)}"
    return f"{lack}, so {node.label} runs in {type_name(wide)}."


@rule("BatchNormalization", "Pow")
def unify_float_types(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Where the opset takes one type for all operands, the operator runs in one that holds them all."""
    types = {value.dtype for value in present(node.inputs)}
    if len(types) == 1 or not types <= ALL_FLOATS or len(node.outputs) > 1:
        return None
    wide = TensorProto.DOUBLE if TensorProto.DOUBLE in types else TensorProto.FLOAT
    run_in_type(rewriter, node, wide, range(len(node.inputs)))
    return (
        f"In opset {conversion.goal} the operands of {node.label} need one type, which is {type_name(wide)}."
    )


@rule("Clip", "Max", "Min", "Relu")
def compare_integers(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Older opsets have no Clip, Max, Min or Relu of integers, but can compare and choose."""
    add, x = formula(rewriter), node.input(0)
    if x.dtype not in INTEGERS:
        return None
    if node.op == "Relu":
        y = add("Max", x, 0)
    elif node.op == "Clip":
        y = clip(add, node, x)
    else:
        wins = "Greater" if node.op == "Max" else "Less"
        y = reduce(lambda a, b: add("Where", add(wins, a, b), a, b), present(node.inputs))
    rewriter.replace(node, y)
    return (
        f"Opset {conversion.goal} has no {node.op} of {type_name(x.dtype)}, so {node.label} is written out."
    )


@rule(ANY_OP)
def spell_out_operator(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """An operator that the opset lacks is written in the simpler ones that define it."""
    if not has_body(node.op, conversion.source):
        return None
    rewriter.replace(node, *decompose(node, rewriter))
    lacks = f"another {node.op}" if is_current(node.op, conversion.goal) else f"no {node.op}"
    return f"Opset {conversion.goal} has {lacks}, so {node.label} is written out by its definition."


RULES = [spell_out_trilu, unify_float_types, compute_in_wider_type, compare_integers, spell_out_operator]
