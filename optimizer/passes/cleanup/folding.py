"""Computes ahead of time what depends on constants alone, where the file does not grow by it."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from onnx import TensorProto

from optimizer.algorithms import clusters
from optimizer.builders import growth
from optimizer.builders.kernels import evaluate, is_deferred
from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import is_pure
from optimizer.ir.tensor import Array, Tensor, stored_bits
from optimizer.ir.traits import REARRANGING
from optimizer.ir.types import NUMPY_TYPES, type_name
from optimizer.passes.cleanup.constants import QUANTIZING_OPS
from optimizer.phrases import byte_size, counted
from optimizer.shapes.inference import infer_node

Program = Sequence[tuple[Node, Sequence[Value | None]]]  # inputs as they were before any step

# The most that one step reads or computes. Reshapes, Transposes and Casts of weights wait for export.
WORK_LIMIT = 64_000_000
# The most that one step adds to the file, while there is room.
GROWTH_LIMIT = 16_000
# A result this small is no larger than the node and the names that it replaces.
_TINY = 32
_LARGE = 1024
# A result this large from a short computation is recomputed at export, and not kept in memory.
_HELD_BYTES = 1 << 20
_SHORT = 8
# The size of their result depends on the data, but is at most this many int64 for each element read.
_DATA_DEPENDENT = {"NonZero": 8, "Compress": 1, "Unique": 1}
_failed: RunState[set[Node]] = RunState(lambda _: set())


def fold_all(rewriter: Rewriter, candidates: list[Node]) -> None:
    """One step for each connected stretch of nodes that depends on constants alone."""
    growth.room.forget(rewriter)
    failed = _failed(rewriter)
    foldable: dict[Node, None] = {}
    for node in candidates:
        for value in node.inputs:
            if value is not None and not value.const and value.producer not in foldable:
                break
        else:
            if node not in failed and _can_fold(node, rewriter):
                foldable[node] = None

    def ties(node: Node) -> Iterator[Hashable]:
        yield node
        for value in present(node.inputs):
            if not value.const:
                yield value.producer
            elif value.const.nbytes > _LARGE:
                yield value  # it is freed only if all of its readers fold together

    for nodes in clusters(list(foldable), ties):
        # A node that cannot be computed must not keep those before it from folding.
        while nodes := _affordable(_computable(nodes, failed), rewriter):
            failures = len(failed)
            rewriter.attempt(fold_constants, nodes[-1], nodes, failed)
            if len(failed) == failures:
                break


@rule()
def fold_constants(last: Node, rewriter: Rewriter, nodes: list[Node], failed: set[Node]) -> Outcome:
    """What depends on constants alone is computed now, unless its result would bloat the file."""
    program = [(node, tuple(node.inputs)) for node in nodes]
    tensors = _compute(program, rewriter.opset, failed, {})
    members = set(nodes)
    results = {v: t for v, t in tensors.items() if t and (v.is_output or not members.issuperset(v.consumers))}
    if not results:
        return None
    recomputes = len(nodes) <= _SHORT and len(results) <= _SHORT and not all(map(is_deferred, nodes))
    for value, tensor in results.items():
        if recomputes and tensor.nbytes >= _HELD_BYTES:
            tensor = _derived(program, rewriter.opset, value, tensor)
        rewriter.anchor = value.producer
        rewriter.replace(value, _constant(rewriter, value, tensor))
    subject = f"{last.label} reads" if len(nodes) == 1 else f"{len(nodes):,} nodes ({operators(nodes)}) read"
    outcome = counted(len(results), "constant")
    if len(results) == 1:
        (tensor,) = results.values()
        outcome = f"one {type_name(tensor.dtype)} constant of shape {format_shape(tensor.shape)}"
    return f"{subject} only constants, so the result is computed now and stored as {outcome}."


def _compute(
    program: Program, opset: int, failed: set[Node], given: Mapping[Value, Tensor]
) -> dict[Value, Tensor | None]:
    tensors: dict[Value, Tensor | None] = {}
    for node, operands in program:
        inputs = [(given.get(v) or v.const or tensors[v]) if v else None for v in operands]
        try:
            tensors.update(zip(node.outputs, evaluate(node, inputs, opset), strict=True))
        except Refusal:
            failed.add(node)
            raise
    return tensors


def _derived(program: Program, opset: int, value: Value, tensor: Tensor) -> Tensor:
    """A lazily computed tensor. Stored results would add up to a copy of the model in memory."""
    weights = {v: v.const for _, operands in program for v in operands if v and v.const}
    source = max(weights, key=lambda weight: weights[weight].nbytes)

    def compute(array: Array) -> Array:
        result = _compute(program, opset, set(), {source: Tensor.of(array)})[value]
        assert result is not None
        return result.numpy()

    return weights[source].derive(tensor.shape, compute, tensor.dtype)


def _constant(rewriter: Rewriter, old: Value, tensor: Tensor) -> Value:
    if not old.is_output or rewriter.opset < 9:  # before that, a Constant held only floats
        return rewriter.constant(tensor)
    value = rewriter.add("Constant", value=tensor)
    value.const, value.dtype, value.shape = tensor, tensor.dtype, tensor.shape
    return value


def _can_fold(node: Node, rewriter: Rewriter) -> bool:
    if not is_pure(node) or node.op in QUANTIZING_OPS or node.op in ("Constant", "Identity"):
        return False
    outputs = [value for value in node.outputs if value.name]
    if any(value.static_shape is None for value in outputs):
        infer_node(rewriter.graph, node)  # an operand may have become a constant since
    if node.op in _DATA_DEPENDENT:
        return all(value.const for value in present(node.inputs)) and node.output.dtype in NUMPY_TYPES
    if node.op in REARRANGING:
        return node.output.dtype not in (0, TensorProto.STRING) and node.output.static_shape is not None
    return all(v.type is None and v.dtype in NUMPY_TYPES and v.static_shape is not None for v in outputs)


def _computable(nodes: list[Node], failed: set[Node]) -> list[Node]:
    kept: dict[Node, None] = {}
    for node in nodes:
        is_ready = all(value.const or value.producer in kept for value in present(node.inputs))
        if node.alive and node not in failed and is_ready:
            kept[node] = None
    return list(kept)


def _bytes(value: Value) -> int:
    if (shape := value.static_shape) is not None:
        return math.prod(shape) * stored_bits(value.dtype) // 8 if value.dtype else 0
    node = value.producer
    if node is None or not (source := node.input(0).const):
        return 0
    return 8 * source.size * _DATA_DEPENDENT.get(node.op, 0)


def _work(node: Node) -> int:
    if is_deferred(node):
        return 0
    return max(sum(map(_bytes, node.outputs)), sum(map(_bytes, dict.fromkeys(present(node.inputs)))))


def _affordable(nodes: list[Node], rewriter: Rewriter) -> list[Node]:
    """As many of the nodes as the limits allow: the largest results are given up first."""
    members = dict.fromkeys(nodes)
    readers = Counter(value for node in nodes for value in present(node.inputs))

    def cost(value: Value) -> int:
        """What this value adds to the file if `members` fold."""
        kept = value.is_output or readers[value] < len(value.uses)
        if value.const:
            return 0 if kept else -growth.stored_bytes(value.const)
        return max(0, _bytes(value) - _TINY) if kept and value.producer in members else 0

    def touched(node: Node) -> dict[Value, None]:
        return dict.fromkeys([*present(node.inputs), *node.outputs])

    def offer(node: Node) -> None:
        if node in members and not any(readers[value] for value in node.outputs):
            heapq.heappush(ends, (-sum(map(_bytes, node.outputs)) - _work(node), node.id, node))

    added = sum(map(cost, {value for node in nodes for value in touched(node)}))
    work = sum(map(_work, nodes))
    ends: list[tuple[int, int, Node]] = []
    for node in nodes:
        offer(node)
    while members and (work > WORK_LIMIT or added > GROWTH_LIMIT or not growth.spend(rewriter, added)):
        node = heapq.heappop(ends)[2]
        if added > GROWTH_LIMIT or work <= WORK_LIMIT:
            reason = f"storing its result would add {byte_size(added)} to the file"
        else:
            reason = f"it would take {byte_size(work)} to compute, and the limit is {byte_size(WORK_LIMIT)}"
        rewriter.remark(fold_constants.name, reason, node)
        added -= sum(map(cost, touched(node)))
        del members[node]
        readers.subtract(present(node.inputs))
        added += sum(map(cost, touched(node)))
        work -= _work(node)
        for producer in dict.fromkeys(v.producer for v in present(node.inputs) if v.producer):
            offer(producer)
    return list(members)
