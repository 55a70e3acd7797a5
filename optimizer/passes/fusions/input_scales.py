"""A factor in front of a convolution. It matters where each operator is a trip through memory."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from optimizer.builders import growth
from optimizer.engine.guards.trained import is_trained
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.fusions.affine import Affine, affine_of, rounded
from optimizer.passes.fusions.layers import scaled_weight
from optimizer.passes.fusions.matching import previous_node
from optimizer.passes.fusions.regrouping import check_regrouping
from optimizer.patterns.neighbours import path_back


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
