"""For a target that runs integers only as groups of Dequantize, operator and Quantize."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node
from optimizer.ir.quantizers import has_one_scale
from optimizer.ir.traits import MOVING

_NARROW = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
# Between these, a 16-bit integer times the scale is a normal float32, which rounds back to that integer.
_SCALES = (1e-30, 1e30)


@rule(*sorted(MOVING - {"Identity"}))
def move_between_quantizers(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator that moves quantized elements does so between a Dequantize and a Quantize of one scale."""
    source = node.input(0)
    if not rewriter.target.quantized_groups or source.dtype not in _NARROW or source.const:
        return None
    neighbours = (*node.output.consumers, source.producer)
    known = (each for each in neighbours if each and each.op in ("DequantizeLinear", "QuantizeLinear"))
    quantizer = next((each for each in known if _has_plain_scale(each, source.dtype)), None)
    if quantizer is None or not rewriter.target.refuses(node, rewriter.view):
        return None
    parameters = quantizer.inputs[1:]
    moved = rewriter.clone(node, [rewriter.add("DequantizeLinear", source, *parameters), *node.inputs[1:]])
    rewriter.replace(node, *(rewriter.add("QuantizeLinear", each, *parameters) for each in moved.outputs))
    return f"{rewriter.target} takes {node.label} only in a quantized group, so it gets one, of one scale."


def _has_plain_scale(quantizer: Node, dtype: int) -> bool:
    scale, zero = quantizer.input(1).numpy(), quantizer.optional(2)
    if scale is None or scale.dtype != np.float32 or not has_one_scale(quantizer):
        return False
    return bool(zero and zero.const and zero.dtype == dtype and _SCALES[0] < scale.item() < _SCALES[1])
