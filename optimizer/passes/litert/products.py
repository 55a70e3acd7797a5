"""Matrix products as fully connected layers where one factor is a weight, and else as batched products."""

from __future__ import annotations

from optimizer.engine.state import RunState
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import moves_data, perm_of, permuted
from optimizer.passes.litert.emitting import Emitter, fixed
from optimizer.passes.transposes.weights import is_weight, permuted_weight

# The steps of an unrolled layer share one weight.
_by_rows: RunState[dict[Value, Value]] = RunState(lambda _: {})


def _rows_of(emit: Emitter, weight: Value) -> Value:
    if not is_weight(weight):
        return emit.rewriter.add("Transpose", weight, perm=(1, 0))
    known = _by_rows(emit.rewriter)
    if weight not in known or not known[weight].is_used:
        known[weight] = permuted_weight(emit.rewriter, weight, (1, 0))
    return known[weight]


def biased(bias: Value | None) -> dict[str, str]:
    """The detail that the function of a FULLY_CONNECTED needs."""
    return {"biased": "Add(p, bias)" if bias else "Identity(p)"}


def _dense(emit: Emitter, x: Value, rows: Value, bias: Value | None) -> Value:
    options = {"keep_num_dims": int(x.rank != 2), "fused_activation_function": "NONE"}
    return emit("FULLY_CONNECTED", x, rows, bias, details=biased(bias), **options)


def _unswapped(value: Value) -> Value | None:
    """What a Transpose of the last two axes made this value of."""
    transpose, rank = value.made_by("Transpose"), len(fixed(value))
    is_swap = transpose and transpose.attr("perm") == (*range(rank - 2), rank - 1, rank - 2)
    return transpose.input(0) if transpose and is_swap else None


def _by_columns(emit: Emitter, value: Value) -> Value | None:
    """Keys with their last axis left last, so that the Transpose of their heads moves whole runs."""
    transpose, rank = value.made_by("Transpose"), len(fixed(value))
    perm = transpose and value.only_consumer and perm_of(transpose)
    if not transpose or not perm or perm[-2] != rank - 1:
        return None
    x, perm = transpose.input(0), (*perm[:-2], perm[-1], perm[-2])
    if not moves_data(x.shape, perm):
        return emit.reshaped(x, permuted(fixed(x), perm))
    return emit.rewriter.clone(transpose, perm=perm).output


def gemm(emit: Emitter, node: Node) -> Value:
    weight = node.input(1) if node.attr("transB") else _rows_of(emit, node.input(1))
    return _dense(emit, node.input(0), weight, node.optional(2))


def matmul(emit: Emitter, node: Node) -> Value:
    a, b = present(node.inputs)
    a = emit.reshaped(a, (1, *fixed(a))) if a.rank == 1 else a
    b = emit.reshaped(b, (*fixed(b), 1)) if b.rank == 1 else b
    if b.rank == 2 and (rows := _unswapped(b)) and is_weight(rows):  # a weight that is tied to an embedding
        return _dense(emit, a, rows, None)
    if b.rank == 2 and is_weight(b):
        return _dense(emit, a, _rows_of(emit, b), None)
    left, right = _unswapped(a), _unswapped(b) or _by_columns(emit, b)
    details = {"left": _operator(left), "right": _operator(right)}
    flags = {"adj_x": int(bool(left)), "adj_y": int(bool(right))}
    return emit("BATCH_MATMUL", left or a, right or b, details=details, **flags)


def _operator(swapped: Value | None) -> str:
    if swapped is None:
        return "Identity"
    rank = len(fixed(swapped))
    return f"Transpose<perm={[*range(rank - 2), rank - 1, rank - 2]}>"
