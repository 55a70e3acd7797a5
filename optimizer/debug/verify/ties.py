"""A quantized model as integer kernels run it: a value next to a tie may round to the other level.

One such level changes many in the layers below, so two right runtimes can differ by several in the end.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace

from onnx import TensorProto, helper

from optimizer.runtimes.runtime import Program

# A level of 100 moves by about a hundredth, as it does in a fixed-point kernel that rounds twice.
FACTORS = (1 + 2.0**-13, 1 - 2.0**-13)
_SCALED = ("QuantizeLinear", "QGemm", "QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul")
_FACTOR = "passlens.ties.factor"


def with_other_ties(program: Program, factor: float) -> Program:
    """A copy in which each operator that rounds to a level sees its first scale times `factor`."""
    proto, nodes = deepcopy(program.proto), []
    for place, node in enumerate(program.proto.graph.node):
        name = f"{_FACTOR}.{place}"
        if node.op_type in _SCALED and len(node.input) > 1:
            nodes.append(helper.make_node("Mul", [node.input[1], _FACTOR], [name]))
            node = deepcopy(node)
            node.input[1] = name
        elif node.op_type.startswith("DynamicQuantize"):  # its scale would follow a factor on all elements
            nodes.append(helper.make_node("LeakyRelu", node.input[:1], [name], alpha=factor))
            node = deepcopy(node)
            node.input[0] = name
        nodes.append(node)
    constant = helper.make_tensor(_FACTOR, TensorProto.FLOAT, [], [factor])
    del proto.graph.node[:]
    proto.graph.node.extend([helper.make_node("Constant", [], [_FACTOR], value=constant), *nodes])
    return replace(program, proto=proto)
