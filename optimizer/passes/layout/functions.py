"""The model-local functions that define channels-last operators: Transpose, operator, Transpose."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import onnx
from onnx import helper

from optimizer.ir.graph import Graph, Node
from optimizer.ir.schemas import attribute_types, schema_of
from optimizer.passes.layout.names import SPATIAL, channels_first, channels_last, perm_between
from optimizer.passes.layout.operators import OPERATORS

DOMAIN = "passlens.nhwc"


@dataclass(frozen=True)
class Kernel:
    """One channels-last operator. A perm is fixed in its function, so each rank has its own."""

    op: str
    rank: int
    outputs: int = 1

    @property
    def name(self) -> str:
        dimensions = "" if self.rank == 4 else f"{self.rank - 2}D"
        return self.op + dimensions + ("WithIndices" if self.outputs == 2 else "")


_KERNELS = {
    kernel.name: kernel
    for op, operator in OPERATORS.items()
    if operator.lowers
    for rank in SPATIAL
    for kernel in (Kernel(op, rank), Kernel(op, rank, 2 if operator.has_indices else 1))
}


@lru_cache(maxsize=256)
def function_of(kernel: Kernel, opset: int) -> onnx.FunctionProto:
    """It takes the inputs and attributes of the standard operator. Do not change the result."""
    schema = schema_of(kernel.op, opset)
    assert schema is not None, f"opset {opset} has no {kernel.op}"
    operator = OPERATORS[kernel.op]
    inputs = [formal.name for formal in schema.inputs]
    outputs = [formal.name for formal in schema.outputs[: kernel.outputs]]
    nodes, operands = [], list(inputs)
    standard = operator.inputs(kernel.rank, lowered=False)
    for slot, layout in operator.inputs(kernel.rank, lowered=True).items():
        if layout != standard[slot]:
            operands[slot] = f"{inputs[slot]}_{standard[slot]}"
            perm = perm_between(layout, standard[slot])
            nodes.append(helper.make_node("Transpose", [inputs[slot]], [operands[slot]], perm=perm))

    first, last = channels_first(kernel.rank), channels_last(kernel.rank)
    core = helper.make_node(kernel.op, operands, [f"{name}_{first}" for name in outputs])
    for name, kind in sorted(attribute_types(kernel.op, opset).items()):
        core.attribute.add(name=name, ref_attr_name=name, type=kind)
    nodes.append(core)
    for result, name in zip(core.output, outputs, strict=True):
        nodes.append(helper.make_node("Transpose", [result], [name], perm=perm_between(first, last)))
    imports = [helper.make_opsetid("", opset)]
    return helper.make_function(
        DOMAIN, kernel.name, inputs, outputs, nodes, imports, sorted(schema.attributes)
    )


def _is_ours(function: onnx.FunctionProto) -> bool:
    """Whether a function is the one that we write under its name. The name alone proves nothing."""
    kernel = _KERNELS.get(function.name)
    opset = function.opset_import[0].version if function.opset_import else 0  # a run may change the model's
    if function.domain != DOMAIN or kernel is None or schema_of(kernel.op, opset) is None:
        return False
    ours = function_of(kernel, opset)
    fields = ("input", "output", "attribute", "attribute_proto", "node", "opset_import")
    return function is ours or all(getattr(function, field) == getattr(ours, field) for field in fields)


def kernel_of(node: Node) -> Kernel | None:
    """What a lowered node is, whether this run lowered it or an earlier one."""
    if node.function is not None and _is_ours(node.function):
        return _KERNELS[node.function.name]
    return None


def names_taken(graph: Graph) -> set[str]:
    """The names in our domain under which the model has functions of its own."""
    return {f.name for f in graph.proto.functions if f.domain == DOMAIN and not _is_ours(f)}
