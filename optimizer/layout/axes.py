"""How the axes of an operator's output relate to those of its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optimizer.graph import Node, Value
from optimizer.layout.names import SPATIAL, channels_first, channels_last, perm_between
from optimizer.transposes.permutation import Perm, identity, moves_data, permuted

# Axis i of an input is axis i of the output, wherever the two have one rank.
_EVERY_INPUT = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Concat Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor""".split()  # noqa: SIM905
)
_FIRST_INPUT = frozenset(
    """Abs Acos Acosh ArgMax ArgMin Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh
    CumSum DequantizeLinear Dropout DynamicQuantizeLinear Elu Erf Exp Expand Floor Gelu HardSigmoid HardSwish
    Hardmax Identity IsInf IsNaN LayerNormalization LeakyRelu Log LogSoftmax LpNormalization
    MeanVarianceNormalization Mish Neg Not Pad QuantizeLinear RMSNormalization Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
    Resize Round Selu Shrink Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign Split Sqrt Swish Tan Tanh
    ThresholdedRelu Tile TopK Upsample""".split()  # noqa: SIM905
)


def axis_links(node: Node, inputs: Sequence[Value | None]) -> Iterator[tuple[Value, Value, Perm]]:
    """(input, output, perm) wherever output axis i means what input axis perm[i] means."""
    if not inputs or (first := inputs[0]) is None:
        return
    if node.op in ("Transpose", "Reshape"):
        perm = _transpose_perm(node, first) if node.op == "Transpose" else _reshape_perm(first, node.output)
        if perm is not None and len(perm) in SPATIAL:
            yield first, node.output, perm
        return
    if node.op in _EVERY_INPUT:
        operands = inputs
    elif node.op in _FIRST_INPUT or _works_along_one_axis(node, inputs):
        operands = inputs[:1]
    else:
        return
    for operand in operands:
        if operand is not None and (rank := operand.rank or 0) in SPATIAL:
            yield from ((operand, output, identity(rank)) for output in node.outputs if output.rank == rank)


def _works_along_one_axis(node: Node, inputs: Sequence[Value | None]) -> bool:
    second = inputs[1] if len(inputs) > 1 else None
    return second is not None and (node.op, second.rank) in (("MatMul", 2), ("Gather", 1))


def _transpose_perm(node: Node, source: Value) -> Perm | None:
    perm = node.attrs.get("perm", identity(source.rank or 0)[::-1])
    return perm if sorted(perm) == list(range(source.rank or len(perm))) else None


def _reshape_perm(source: Value, result: Value) -> Perm | None:
    """With one channel, or one pixel, a change of layout moves nothing and is written as a Reshape."""
    if source.shape is None or (rank := len(source.shape)) not in SPATIAL:
        return None
    first, last = channels_first(rank), channels_last(rank)
    for perm in (identity(rank), perm_between(first, last), perm_between(last, first)):
        if permuted(source.shape, perm) == result.shape and not moves_data(source.shape, perm):
            return perm
    return None
