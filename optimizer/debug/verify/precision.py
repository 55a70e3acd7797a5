"""How exact each output can be expected to be, from the operators on the way to it."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import TensorProto

from optimizer.analysis.closeness import FLOAT16_TOLERANCE
from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.traits import MOVING, SIZE_READERS
from optimizer.runtimes.randomness import is_random

# Tolerances, relative to an output's largest magnitude.
FLOAT32 = 1e-4
FLOAT16 = FLOAT16_TOLERANCE
QUANTIZED = 2e-2


@dataclass(frozen=True)
class Precision:
    tolerance: float = 0.0  # of the coarsest floating-point type, or of quantization
    is_quantized: bool = False
    is_random: bool = False
    storage: float = 0.0  # the tolerance of the coarsest type in which a weight is only stored

    def __or__(self, other: Precision) -> Precision:
        if other is self or other is EXACT:
            return self
        return Precision(
            max(self.tolerance, other.tolerance),
            self.is_quantized or other.is_quantized,
            self.is_random or other.is_random,
            max(self.storage, other.storage),
        )

    def against(self, other: Precision) -> Precision:
        """Of two models' outputs. Weights that only one stores coarsely were rounded for it."""
        both = self | other
        return both if self.storage == other.storage else both | Precision(both.storage)


EXACT = Precision()
_OF_TYPE: dict[int, Precision] = {
    **dict.fromkeys((TensorProto.DOUBLE, TensorProto.COMPLEX128), Precision(1e-9)),
    **dict.fromkeys((TensorProto.FLOAT, TensorProto.COMPLEX64), Precision(FLOAT32)),
    TensorProto.FLOAT16: Precision(FLOAT16),
    TensorProto.BFLOAT16: Precision(5e-2),
}


def output_precisions(model: Snapshot) -> dict[str, Precision]:
    found: dict[Value, Precision] = {}

    def of(value: Value) -> Precision:
        return found.get(value, EXACT) | _OF_TYPE.get(value.dtype, EXACT)

    for node in model.sorted_nodes():
        if node.op in SIZE_READERS:
            continue
        precision = EXACT if _never_trains(node, model) else _own(node)
        for value in present(model.nodes[node]) + [v for body in node.bodies for v in model.outputs(body)]:
            # A stored weight is exact whatever its type, until something computes in that type.
            if not (value.const and node.op == "Cast"):
                precision |= of(value)
            elif of(value).tolerance > FLOAT32:
                precision |= Precision(storage=of(value).tolerance)
        found.update(dict.fromkeys(node.outputs, precision))
    main = model.graph.main
    return {
        info.name: of(value)
        for info, value in zip(model.interface.proto.output, model.outputs(main), strict=True)
    }


def grid_steps(model: Snapshot) -> dict[str, float]:
    """For each output that is quantized or dequantized last, the distance between two of its levels."""
    steps = {}
    main = model.graph.main
    for info, value in zip(model.interface.proto.output, model.outputs(main), strict=True):
        node = value.producer
        while node and node.op in MOVING and (source := model.nodes[node][0]):
            node = source.producer
        if node and node.op_type == "DequantizeLinear" and (scale := model.nodes[node][1]) and scale.const:
            steps[info.name] = float(abs(scale.const.numpy()).max(initial=0))
        elif value.dtype in (TensorProto.INT8, TensorProto.UINT8):
            steps[info.name] = 1.0
    return steps


def _own(node: Node) -> Precision:
    # Only rounding to a grid turns a tiny difference into a whole step. Dequantizing a weight does not.
    if node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear", "QGemm", "QAttention")):
        return Precision(QUANTIZED, is_quantized=True)
    if node.op_type in ("DequantizeLinear", "MatMulNBits", "MatMulBnb4", "GatherBlockQuantized"):
        return Precision(storage=QUANTIZED)
    protos = node.function.node if node.function else [node.proto] if node.proto else []
    return Precision(is_random=True) if any(map(is_random, protos)) else EXACT


def _never_trains(node: Node, model: Snapshot) -> bool:
    mode = model.nodes[node][2] if node.op == "Dropout" and len(model.nodes[node]) > 2 else None
    return mode is not None and mode.ints() == [0]
