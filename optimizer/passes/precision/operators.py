"""Which inputs and outputs of a node become float16 with it, by the schema of its operator."""

from __future__ import annotations

from typing import NamedTuple

from onnx import TensorProto

from optimizer.errors import Refusal
from optimizer.ir import traits
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import is_random
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE, schema_of
from optimizer.ir.types import type_parameter
from optimizer.passes.layout.functions import kernel_of

SINGLE, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
LARGE_WEIGHT = 4096  # elements from which half the bytes are worth a Cast
RESIZES = ("Resize", "Upsample")
# These take positions in the type of their data, and float16 cannot address a large image.
SAMPLERS = ("AffineGrid", "DeformConv", "GridSample", "MaxRoiPool", "RoiAlign")
QUANTIZERS = {*QUANTIZE, *DEQUANTIZE, *traits.QLINEAR, "DynamicQuantizeLinear"}


class Slots(NamedTuple):
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def values(self, node: Node) -> list[Value]:
        return [*(node.input(slot) for slot in self.inputs), *(node.outputs[slot] for slot in self.outputs)]


def operator_of(node: Node) -> str:
    """A channels-last Conv is a Conv."""
    return kernel.op if (kernel := kernel_of(node)) else node.op


def is_single(value: Value | None) -> bool:
    return value is not None and value.dtype == SINGLE and value.type is None


def is_large_weight(value: Value) -> bool:
    return value.dtype == SINGLE and value.const is not None and value.const.size >= LARGE_WEIGHT


def narrows(node: Node) -> bool:
    return node.op == "Cast" and node.attr("to") == HALF and is_single(node.input(0))


def widens(node: Node) -> bool:
    return node.op == "Cast" and node.attr("to") == SINGLE and node.input(0).dtype == HALF


def computes_in_single(node: Node) -> bool:
    """Constants, readers of sizes and Casts between the two types have nothing to convert."""
    if (
        node.op in traits.SIZE_READERS
        or (node.outputs and node.output.const)
        or narrows(node)
        or widens(node)
    ):
        return False
    return any(map(is_single, (*node.inputs, *node.outputs)))


def half_slots(node: Node, opset: int) -> Slots:
    """Raises `Refusal` where the node cannot be converted."""
    op = operator_of(node)
    if (schema := schema_of(op, opset)) is None:
        raise Refusal("it calls a function of the model" if node.function else "its operator is not known")
    if node.bodies or op in traits.CONTAINERS or any(v.type for v in (*present(node.inputs), *node.outputs)):
        raise Refusal("bodies and sequences keep the types of their inputs and outputs")
    if is_random(node):
        raise Refusal("it draws random numbers, and would draw others")
    if op in SAMPLERS:
        raise Refusal("it takes positions, for which float16 is too coarse")
    if op == "MeanVarianceNormalization":
        raise Refusal("ONNX defines it with float32 constants, so the checker rejects it in float16")
    if op in ("BitCast", "CastLike") or not all(value.dtype for value in present(node.inputs)):
        raise Refusal("its meaning depends on a type")
    if op in ("Cast", "ConstantOfShape") and is_single(node.output):
        return Slots((0,) * is_single(node.input(0)), (0,))
    allowed = {c.type_param_str for c in schema.type_constraints if "tensor(float16)" in c.allowed_type_strs}
    data = node.inputs[:1] if op in RESIZES else node.inputs
    singles = {slot: type_parameter(schema.inputs, slot) for slot, v in enumerate(data) if is_single(v)}
    turned = {slot: name for slot, name in singles.items() if name in allowed}
    outputs = tuple(
        slot for slot in range(len(node.outputs)) if type_parameter(schema.outputs, slot) in turned.values()
    )
    if not turned or (is_single(node.output) and 0 not in outputs):
        raise Refusal(f"opset {opset} has no {op} of float16")
    return Slots(tuple(turned), outputs)
