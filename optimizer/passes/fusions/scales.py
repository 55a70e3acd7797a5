"""Folds a constant factor into the weights of an earlier dense layer, or of the convolution after it."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from optimizer.builders import growth
from optimizer.engine.guards.narrowing import check_crossing
from optimizer.engine.guards.trained import is_trained
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import scalar
from optimizer.ir.traits import REARRANGING
from optimizer.passes.fusions.affine import Affine, affine_of, rounded
from optimizer.passes.fusions.layers import scaled_weight
from optimizer.passes.fusions.matching import either_order, previous_node
from optimizer.passes.fusions.regrouping import check_regrouping
from optimizer.patterns.neighbours import path_back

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
        is_halved = rewriter.target.arithmetic(x.dtype) == TensorProto.FLOAT16
        if is_halved and any(each.op == "MatMul" for each, _ in others):
            check_crossing(node, float(scale))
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


def _per_channel(value: Value, *ops: str) -> tuple[Node, Value, Affine] | None:
    """The producer, if it is one of `ops` with a per-channel constant, with its input and its effect."""
    node = previous_node(value, *ops)
    if node is None or value.rank is None:
        return None
    x = node.input(1 if node.input(0).const else 0)
    step = affine_of(node, x, value.rank)
    return (node, x, step) if step and x.shape == value.shape and step.is_per_channel(value.rank) else None


@rule("Conv", on_request=True)
def fuse_input_scale(node: Node, rewriter: Rewriter) -> Outcome:
    """A per-channel Mul before a convolution becomes part of its weights. An Add between the two stays."""
    features, weight = node.input(0), node.input(1).const
    # In float16 the place of the factor is what keeps the products in range.
    if not weight or features.dtype != TensorProto.FLOAT or not is_trained(node):
        return None
    shifting = _per_channel(features, "Add")
    if (scaling := _per_channel(shifting[1] if shifting else features, "Mul", "Div")) is None:
        return None
    multiply, x, step = scaling
    if path_back(x, rewriter.view, ("Mul", "Add"), ("Erf", "Tanh"), 3):
        return Refusal(f"{multiply.label} may end a Gelu, which compilers recognise only when it is whole")
    check_regrouping(rewriter, [step.flattened()], node.output, node)
    if shifting:
        # The shift does not apply to the padding, so it cannot be folded into the bias.
        add, _, shift = shifting
        rewriter.sensitivity.refuse_if_digits_count(node.output)
        with np.errstate(all="ignore"):
            earlier = rounded(np.asarray(shift.shift / step.scale), x.dtype)
        growth.pay(rewriter, earlier.nbytes, present([*add.inputs, *multiply.inputs]), [add, multiply])
        x = rewriter.clone(add, [x, rewriter.constant(earlier)]).output
    filters, per_group, *window = weight.shape
    groups = node.attr("group")
    by_group = np.broadcast_to(step.scale.ravel(), groups * per_group).reshape(groups, per_group)
    factors = np.repeat(by_group, filters // groups, axis=0).reshape(filters, per_group, *[1] * len(window))
    rewriter.edit(node, [x, scaled_weight(node, rewriter, factors), *node.inputs[2:]])
    return f"The weights of {node.label} apply the factor of {multiply.label}, which goes."
