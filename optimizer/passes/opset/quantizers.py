"""Quantize and Dequantize in another opset."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import along_axis, cast, formula, known_shape
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.dims import product
from optimizer.ir.graph import Node, Value
from optimizer.ir.quantizers import has_one_scale
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import numpy_type
from optimizer.ir.types import INTEGERS
from optimizer.passes.opset.conversion import Conversion
from optimizer.targets.onnxruntime.hazards import PROPAGATING, OptimizerView, signed_dequantize_propagated


@rule("QuantizeLinear", "DequantizeLinear")
def spell_out_quantizer(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """Where the opset lacks a quantizer per axis or of this type, its arithmetic is written out."""
    add, x, scale = formula(rewriter), node.input(0), node.input(1)
    if node.attr("block_size") or node.attr("precision"):
        return None
    is_quantize = node.op == "QuantizeLinear"
    whole, real = (node.output.dtype, x.dtype) if is_quantize else (x.dtype, node.output.dtype)
    if whole not in INTEGERS or real != scale.dtype or (is_quantize and real != TensorProto.FLOAT):
        return None
    if is_quantize and node.attr("output_dtype"):
        zero = node.optional(2) or rewriter.constant(np.zeros(known_shape(scale), numpy_type(whole)))
        rewriter.edit(node, [x, scale, zero], output_dtype=None)
        return f"{node.label} takes its type from a zero point."

    def parameter(value: Value) -> Value:
        value = cast(rewriter, value, TensorProto.FLOAT)
        if has_one_scale(node):
            return add("Reshape", value, rewriter.constant([]))
        return along_axis(rewriter, value, node.attr("axis"), len(known_shape(x)))

    zero_point = node.optional(2)
    if is_quantize:
        y = add("Round", add("Div", x, parameter(scale)))
        y = add("Add", y, parameter(zero_point)) if zero_point else y
        limits = np.iinfo(numpy_type(whole))
        y = add("Clip", y, limits.min, limits.max)
    else:
        y = rewriter.add("Cast", x, to=TensorProto.FLOAT)
        y = rewriter.add("Sub", y, parameter(zero_point)) if zero_point else y
        y = rewriter.add("Mul", y, parameter(scale))
    rewriter.replace(node, cast(rewriter, y, node.output.dtype))
    reason = f"Opset {conversion.goal} lacks some of the model's quantizers, which are now float arithmetic."
    rewriter.remark(
        "spell_out_quantizer", f"{reason} No back end will run those layers quantized.", notice=True
    )
    return f"Opset {conversion.goal} has no {node.op} like {node.label}, so its arithmetic is written out."


def would_not_load(node: Node, conversion: Conversion) -> bool:
    """Whether onnxruntime's optimizer fails on this Dequantize in the other opset, and not in this one."""
    if node.op not in DEQUANTIZE:
        return False
    here, there = (
        signed_dequantize_propagated(node, OptimizerView(each))
        for each in (conversion.source, conversion.goal)
    )
    return there > here


def _becomes_gemm(node: Node, readers: list[Node | None]) -> bool:
    """Whether onnxruntime fuses it with an Add, behind a Reshape of its own."""
    is_batched = node.op == "MatMul" and node.input(0).rank != 2 and node.input(1).rank == 2
    return is_batched and any(each and each.op == "Add" for each in readers)


@rule(*DEQUANTIZE)
def keep_dequantize_loadable(node: Node, rewriter: Rewriter, conversion: Conversion) -> Outcome:
    """onnxruntime quantizes again behind a Reshape and the like, in some opsets with the wrong type.

    So the Dequantize gets a zero point, and each such operator the pair that onnxruntime would add.
    """
    x, scale = node.input(0), node.input(1)
    if node.optional(2) is None:
        rewriter.edit(node, [x, scale, rewriter.constant(np.zeros(known_shape(scale), numpy_type(x.dtype)))])
        return f"{node.label} gets a zero point, from which onnxruntime takes its type."

    def requantized(value: Value) -> Value:
        for op in ("QuantizeLinear", "DequantizeLinear"):
            value = rewriter.add_node(op, [value, *node.inputs[1:]], domain=node.domain).output
        return value

    view = OptimizerView(conversion.goal)
    for reader in dict.fromkeys(filter(None, view.real_readers(node.output))):
        rewriter.anchor, after = reader, view.real_readers(reader.output)
        if reader.op in PROPAGATING and any(each is None or each.op not in QUANTIZE for each in after):
            rewriter.replace(reader.output, requantized(reader.output))
        elif _becomes_gemm(reader, after) and view.source(reader.input(0)) is node.output:
            *batch, width = known_shape(node.output)
            rows = requantized(reshape(rewriter, reader.input(0), (product(batch), width)))
            flat = rewriter.clone(reader, [rows, reader.input(1)]).output
            rewriter.replace(reader, reshape(rewriter, flat, known_shape(reader.output)))
    return f"Behind {node.label}, the pair that onnxruntime would add with the wrong type is written out."
