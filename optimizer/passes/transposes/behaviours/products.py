"""Matrix products. (AB)ᵀ = BᵀAᵀ, so a product can run transposed by swapping its operands."""

from __future__ import annotations

from string import ascii_lowercase

from optimizer.engine.guards.element_types import takes
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, moves_data, without
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.traits import FILTER_SLOT
from optimizer.passes.transposes.behaviours.axes import swaps_matrices
from optimizer.passes.transposes.behaviours.elementwise import at_rank
from optimizer.passes.transposes.plans import OUTPUT, Build, Context, Plan, input_ports, rank_at, same_perm
from optimizer.passes.transposes.rearranging import rearrange
from optimizer.passes.transposes.weights import is_weight

_FLIP: Perm = (1, 0)
_FLAGS = ("transA", "transB")


def _as(op: str, node: Node, order: tuple[int, int] = (0, 1), **attrs: object) -> Build:
    """The product as another operator, or with its operands in another order."""

    def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
        operands = [*(inputs[slot] for slot in order), *inputs[2:]]
        return rewriter.add_node(op, operands, node.attrs | attrs, succeeds=node).outputs

    return build


def _as_gemm_of_rows(node: Node) -> Build:
    """Gemm takes only matrices, so the batch axes are merged for it. This serves tied embeddings."""

    def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
        left, right = inputs
        assert left and left.rank and node.output.shape
        rows = rewriter.add("Flatten", left, axis=left.rank - 1)
        product = rewriter.add_node("Gemm", [rows, right], {"transB": 1}, succeeds=node).output
        return [rearrange(rewriter, product, node.output.shape)]

    return build


def _keep_weight_right(node: Node, context: Context) -> None:
    """Runtimes pack a weight ahead of time only on the right."""
    is_free = context.may_change_operators and "dense" not in context.options.back_end.fuses
    if is_weight(node.input(1)) and not is_free:
        raise Refusal("has its weight on the right, and multiplies along the last axis")


def _keep_rows(node: Node, port: int, context: Context) -> None:
    """A target with `dense_by_rows` runs `transA` as a real Transpose, where the absorbed one may be free."""
    target = context.options.back_end
    if port == 0 and target.dense_by_rows and not node.attr("transA") and is_weight(node.input(1)):
        raise Refusal(f"is a dense layer, which {target} runs only on rows")


def gemm(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    if node.input(0).rank != 2 and context.opset >= 29:
        raise Refusal("multiplies more, or less, than a matrix")
    flags = [node.attr(name) for name in _FLAGS]
    if port in (0, 1):
        _keep_rows(node, port, context)
        return Plan({port: _FLIP}, f"{_FLAGS[port]} absorbs it", {_FLAGS[port]: int(not flags[port])})
    if node.input(1).made_by(*DEQUANTIZE):
        raise Refusal("is quantized, and needs its weight on the right")
    _keep_weight_right(node, context)
    build = _as("Gemm", node, (1, 0), transA=int(not flags[1]), transB=int(not flags[0]))
    perms = dict.fromkeys([*input_ports(node)[2:], OUTPUT], _FLIP)
    return Plan(perms, "its operands change places", build=build)


def _with_right_transposed(node: Node, perm: Perm, context: Context) -> Plan | None:
    """An Einsum, if the target runs it without a Transpose. Elsewhere it would only hide one."""
    left, right = node.input(0).static_shape, node.input(1).static_shape
    if not context.options.back_end.transposing_einsum or not left or not right or left[:-2] != right[:-2]:
        return None
    is_quantized = any(node.input(slot).made_by(*DEQUANTIZE) for slot in (0, 1))
    if is_quantized or not context.allows("Einsum") or not takes("Einsum", node.output.dtype, context.opset):
        return None
    # onnxruntime's Einsum crashes on an empty tensor, which is why open sizes do not count either.
    if 0 in (*left, *right) or moves_data(right, (*perm[:-2], perm[-1], perm[-2])):
        return None
    batch, shape = ascii_lowercase[: len(right) - 2], (*right[:-2], right[-1], right[-2])

    def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
        assert inputs[1]
        rows = rearrange(rewriter, inputs[1], shape)
        return [rewriter.add("Einsum", inputs[0], rows, equation=f"{batch}xz,{batch}yz->{batch}xy")]

    return Plan({1: perm}, "becomes an Einsum that reads its right operand transposed", build=build)


def matmul(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    ranks = rank_at(node, 0), rank_at(node, 1)
    if min(ranks) < 2:
        return _by_vector(node, port, perm)
    has_gemm = (
        context.opset >= 11 and context.allows("Gemm") and takes("Gemm", node.output.dtype, context.opset)
    )
    if ranks == (2, 2) and port >= 0 and has_gemm:
        _keep_rows(node, port, context)
        build = _as("Gemm", node, (0, 1), **{_FLAGS[port]: 1})
        return Plan({port: _FLIP}, f"becomes a Gemm with {_FLAGS[port]}", build=build)
    if ranks[1] == 2 and port == 1 and has_gemm and node.input(1).made_by("Transpose"):
        return Plan({1: _FLIP}, "becomes a Gemm with transB, over all rows", build=_as_gemm_of_rows(node))
    rank = max(ranks)
    perm = at_rank(perm, rank)
    rows, columns = perm.index(rank - 2), perm.index(rank - 1)
    # If one operand is a plain matrix, all axes of the other but one are batch axes.
    if ranks[1] == 2 and columns == rank - 1:
        return Plan({0: perm, OUTPUT: perm})
    if ranks[0] == 2 and rows == rank - 2:
        return Plan({1: perm, OUTPUT: perm})
    if ranks[0] == 2 and rows == rank - 1:
        return _swapped(node, {0: _FLIP, 1: perm, OUTPUT: perm}, context)
    if ranks[1] == 2 and columns == rank - 2:
        return _swapped(node, {0: perm, 1: _FLIP, OUTPUT: perm}, context)
    if ranks[1] == 2 and columns == 1 and _may_convolve(node, rank, context):
        kernel = (rank - 1, rank - 2, *range(rank - 2))
        build = _as("Conv", node, kernel_shape=[1] * (rank - 2))
        return Plan({0: perm, 1: kernel, OUTPUT: perm}, "becomes a 1×1 Conv", build=build)
    if ranks[1] == 2:
        raise Refusal("multiplies along the last axis")
    if port == 1 and swaps_matrices(perm) and (plan := _with_right_transposed(node, perm, context)):
        return plan
    perms = same_perm((0, 1, OUTPUT), port, perm)
    return _swapped(node, perms, context) if swaps_matrices(perm) else Plan(perms)


def _by_vector(node: Node, port: int, perm: Perm) -> Plan:
    """The vector may be either operand, so the contracted axis may be either of the last two."""
    met = len(perm) - 1 - port
    if port < 0 or len(perm) < 2 or met not in perm[-2:]:
        raise Refusal("multiplies by a vector")
    perms = {port: perm, OUTPUT: without(perm, [met])}
    if perm.index(met) == met:
        return Plan(perms)
    return Plan(perms, "its operands change places", build=_as("MatMul", node, (1, 0)))


def _swapped(node: Node, perms: dict[int, Perm], context: Context) -> Plan:
    _keep_weight_right(node, context)
    return Plan(perms, "its operands change places", build=_as("MatMul", node, (1, 0)))


def _may_convolve(node: Node, rank: int, context: Context) -> bool:
    # A channels-last back end would have to convert for the new Conv again.
    wanted = context.may_change_operators and context.allows("Conv") and not context.options.layout
    return (
        wanted and rank <= 5 and is_weight(node.input(1)) and takes("Conv", node.output.dtype, context.opset)
    )


def quantized_matmul(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """Only batch axes can move, since the two operands play different roles."""
    operands = (0, FILTER_SLOT[node.op])
    parameters = [node.input(slot) for slot in input_ports(node) if slot not in operands]
    if min(rank_at(node, slot) for slot in operands) < 2 or any(p.rank not in (0, 1) for p in parameters):
        raise Refusal("has scales that depend on the order of its axes")
    perm = at_rank(perm, rank_at(node, OUTPUT))
    if swaps_matrices(perm):
        raise Refusal("is quantized, and cannot swap its operands")
    return Plan(same_perm((*operands, OUTPUT), port, perm))
