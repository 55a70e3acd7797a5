"""Dense layers as Gemms, where a compiler would run what follows the MatMul as an operator of its own."""

from __future__ import annotations

import math

from onnx import TensorProto

from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node
from optimizer.ir.traits import RESHAPING_OPS
from optimizer.passes.fusions.matching import next_node, other_operand, refuse_if_taken_apart
from optimizer.passes.fusions.regrouping import check_gemm_bias


@rule("MatMul", on_request=True)
def fuse_gemm_of_rows(node: Node, rewriter: Rewriter) -> Outcome:
    """A MatMul by a weight is a Gemm over all rows, which can take a bias or BatchNorm, and has rank 2."""
    x, weight, shape = node.input(0), node.input(1), node.output.static_shape
    if not weight.const or weight.rank != 2 or not shape or len(shape) < 3 or 0 in shape:
        return None
    if x.dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return None
    add, view = next_node(node.output, "Add"), next_node(node.output, *RESHAPING_OPS)
    bias = other_operand(add, node.output) if add else None
    is_normalized = view and view.output.rank == 2 and next_node(view.output, "BatchNormalization")
    if add and bias and bias.const and bias.shape == shape[-1:]:
        # A quantizer would give a separate bias 8 bits and a layer of its own.
        check_gemm_bias(rewriter, node, add, node.output)
    elif is_normalized or rewriter.target.refuses(node, rewriter.view):
        add = bias = None
    else:
        return None
    refuse_if_taken_apart(rewriter, node)
    # Not a Flatten: Qualcomm's compiler fails on some sizes unless it can absorb this into the Gemm.
    rows = reshape(rewriter, x, (math.prod(shape[:-1]), weight.const.shape[0]))
    product = rewriter.add_node("Gemm", [rows, weight, bias], succeeds=node).output
    rewriter.replace(add or node, reshape(rewriter, product, shape))
    return f"{node.label} is a Gemm over all rows of its input."
