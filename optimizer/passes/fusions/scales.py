"""A scalar factor some way behind the dense layer that could apply it, as in attention."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from optimizer.builders import growth
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.graph import Node, Value
from optimizer.ir.traits import REARRANGING
from optimizer.passes.fusions.affine import Affine, rounded
from optimizer.passes.fusions.layers import scaled_weight
from optimizer.passes.fusions.matching import either_order, scalar
from optimizer.passes.fusions.regrouping import check_regrouping

_FARTHEST = 6
# Each node with the slot that the factor passes through, from the layer to the Mul or Div.
Path = list[tuple[Node, int]]


@rule("Mul", "Div")
def hoist_scale(node: Node, rewriter: Rewriter) -> Outcome:
    """A scalar factor passes back through Reshapes, Transposes and products, into a MatMul's weights."""
    for x, operand in either_order(node):
        factor = scalar(operand, x)
        # In float16 the place of the factor is what keeps the products in range.
        if not factor or x.dtype != TensorProto.FLOAT or (node.op == "Div" and x is not node.input(0)):
            continue
        if not (path := _path_from_layer(x, node, _FARTHEST)) or len(path) == 1:
            continue
        scale = np.array(factor if node.op == "Mul" else 1 / factor)
        (layer, _), *others = path
        step = Affine(scale, divisor=np.array(factor) if node.op == "Div" else None)
        for bias_step in _biases(others) or [Affine()]:
            check_regrouping(rewriter, [bias_step, step], node.output, layer)
        result = rewriter.clone(layer, [layer.input(0), scaled_weight(layer, rewriter, scale)]).output
        for each, slot in others:
            inputs = list(each.inputs)
            inputs[slot] = result
            if each.op == "Add" and (bias := each.input(1 - slot)).const:
                growth.pay(rewriter, bias.const.nbytes, [bias], [each])
                inputs[1 - slot] = rewriter.constant(
                    rounded(bias.const.numpy() * scale, x.dtype), name=bias.name
                )
            result = rewriter.clone(each, inputs).output
        rewriter.replace(node, result)
        return f"The weights of {layer.label} apply the factor {scale:.4g} at no cost, so {node.label} goes."
    return None


def _biases(path: Path) -> list[Affine]:
    arrays = (node.input(1 - slot).numpy() for node, slot in path if node.op == "Add")
    return [Affine(shift=array.astype(np.float64)) for array in arrays if array is not None]


def _path_from_layer(value: Value, reader: Node, reach: int) -> Path | None:
    node = value.producer
    if node is None or not reach or value.is_output or len(value.uses) != 1 or node.scope is not reader.scope:
        return None
    if node.op == "MatMul" and (weight := node.input(1)).const and len(weight.uses) == 1:
        return [(node, 0)]
    for slot in _linear_slots(node):
        if path := _path_from_layer(node.input(slot), node, reach - 1):
            return [*path, (node, slot)]
    return None


def _linear_slots(node: Node) -> list[int]:
    """The inputs that can take a factor of the output, together with a constant bias."""
    if node.op == "MatMul":
        return [0, 1]
    if node.op == "Add":
        return [slot for slot in (0, 1) if (bias := node.input(1 - slot)).const and bias.rank == 1]
    return [0] if node.op in REARRANGING else []
