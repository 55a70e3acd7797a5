"""Models a compiler's layout pass on onnxruntime's: Transposes sink greedily, and cancel in pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from optimizer.analysis.forecast.compiler_view import CompilerView, PendingPerm
from optimizer.ir.dims import nominal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.permutation import Perm, identity, inverse, is_identity, permuted, widened, without
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import BROADCASTING, REDUCTIONS, UNARY
from optimizer.targets.target import Target

_JOINING = BROADCASTING | {"Concat", "PRelu"}
_REDUCING = REDUCTIONS | {"ArgMax", "ArgMin"}
_PASSABLE = {*_JOINING, *_REDUCING, *UNARY, *QUANTIZE, *DEQUANTIZE}
_PASSABLE |= {"Split", "Slice", "Pad", "Tile", "Softmax", "LogSoftmax", "Squeeze", "Unsqueeze", "Reshape"}
_LOOKAHEAD = 48  # nodes


class Need(NamedTuple):
    """A Transpose that must run for a node. Nodes that need the same one share it."""

    root: Value
    perm: Perm
    origin: Node | None
    is_before: bool
    reason: str


def passage(
    node: Node, view: CompilerView, target: Target, is_taken: bool
) -> tuple[list[Need], list[PendingPerm]]:
    """The Transposes that must run at this node, and the permutations still pending on its outputs."""
    operands = [value for value in present(view.inputs(node)) if not view.is_constant(value)]
    first, rank = view.input(node, 0), node.output.rank or 0
    if node.op == "Transpose" and is_taken and first is not None:
        perm = node.attrs.get("perm") or identity(rank)[::-1]
        return [], [_then(view.pending(first), perm, node)]
    wanted: dict[Value, Perm] = {}
    made: Perm = ()
    origin, reason = None, f"a Transpose cannot move through {node.op_type}"
    if is_taken and target.wraps(node.op) and first is not None and (first.rank or 0) > 2:
        wanted[first], made = _to_last(first.rank or 0), inverse(_to_last(rank))
        reason = f"{node.op_type} runs channels-last"
    elif pushed := _pushed(node, operands, view, target):
        pending, made = pushed
        wanted = dict.fromkeys(_data(node, operands, view), inverse(pending.perm))
        origin, reason = pending.origin, "another operand comes in another layout"
    needs = []
    for value in dict.fromkeys(operands):
        pending = _then(view.pending(value), wanted.get(value, ()), None)
        if pending.perm and value.static_shape != ():
            needs.append(Need(pending.root, pending.perm, pending.origin, True, reason))
    if is_taken and node.op in target.last_axis and view.opset >= 13 and rank:
        axis = node.attr("axis") % rank
        if (made[axis] if made else axis) != rank - 1:
            reason = f"{node.op_type} runs only along the last axis"
            needs += [Need(node.output, (-1 - side,), None, bool(side), reason) for side in (1, 0)]
    made = () if is_identity(made) else made
    return needs, [
        PendingPerm(v, made, origin) if made and v.rank == len(made) else PendingPerm(v) for v in node.outputs
    ]


def _to_last(rank: int) -> Perm:
    return (0, *range(2, rank), 1)


def _then(pending: PendingPerm, perm: Perm, transpose: Node | None) -> PendingPerm:
    """Composes with one more Transpose. `transpose` is the file's node, or None if the compiler adds it."""
    if not perm:
        return pending
    if lacking := max(len(perm) - len(pending.perm), 0):  # broadcasting puts axes in front
        pending = pending._replace(perm=(*range(lacking), *(axis + lacking for axis in pending.perm)))
    both = permuted(pending.perm, perm) if sorted(perm) == sorted(pending.perm) else perm
    if is_identity(both):
        return PendingPerm(pending.root)
    return PendingPerm(pending.root, both, pending.origin or transpose)


def _data(node: Node, operands: list[Value], view: CompilerView) -> list[Value]:
    return operands if node.op in _JOINING else [value for value in operands if value is view.input(node, 0)]


def _pushed(
    node: Node, operands: list[Value], view: CompilerView, target: Target
) -> tuple[PendingPerm, Perm] | None:
    """The pending Transpose that moves through this node, and its perm on the other side."""
    if not _is_passable(node, target):
        return None
    data = _data(node, operands, view)
    for value in data:
        pending = view.pending(value)
        if pending.perm and (after := _after(node, value, pending.perm, view)) is not None:
            layouts = _to_last(len(pending.perm)), inverse(_to_last(len(pending.perm)))
            is_forced = target.layout == "nhwc" and node.op != "Concat" and pending.perm in layouts
            if is_forced or _gains(node, data, pending.perm, view, target):
                return pending, after
    return None


def _is_passable(node: Node, target: Target) -> bool:
    return node.op in _PASSABLE or (node.op == "Resize" and not target.wraps(node.op))


def _gains(node: Node, data: list[Value], perm: Perm, view: CompilerView, target: Target) -> bool:
    """Whether pushing pays. The cost of a Transpose is the number of its axes that are longer than 1."""

    def weight(value: Value) -> int:
        return 5 if value.shape is None else sum(dim != 1 for dim in value.shape)

    def would_go(value: Value) -> bool:
        others = (each for each in view.readers(value) if not _is_passable(each, target))
        return not view.is_output(value) and all(_transposes(each, target) for each in others)

    cost = 0
    for value in dict.fromkeys(data):
        if not (own := view.pending(value).perm):
            cost += weight(value)
        elif own == perm and would_go(value):
            cost -= weight(value)
    return cost < 0 and (cost + max(map(weight, node.outputs)) < 0 or _leads_to_transpose(node, view, target))


def _transposes(node: Node, target: Target) -> bool:
    return node.op == "Transpose" or target.wraps(node.op)


def _leads_to_transpose(node: Node, view: CompilerView, target: Target) -> bool:
    reached = [node]
    for each in reached:
        for reader in (reader for value in each.outputs for reader in view.readers(value)):
            if _transposes(reader, target):
                return True
            if _is_passable(reader, target) and len(reached) < _LOOKAHEAD and reader not in reached:
                reached.append(reader)
    return False


def _after(node: Node, value: Value, perm: Perm, view: CompilerView) -> Perm | None:
    before, after = value.shape, node.output.shape
    if before is None or after is None or len(before) != len(perm):
        return None
    if node.op == "Reshape":
        old, new = [nominal(dim) for dim in before], [nominal(dim) for dim in after]
        may_merge = view.only_reader(node.output, "Transpose")
        return _reshaped(old, new, perm) or (_merged(old, new, perm) if may_merge else None)
    if len(after) == len(before):
        return perm
    if node.op in _JOINING:
        return None
    given = view.input(node, 1)
    axes = node.attr("axis" if node.op in ("ArgMax", "ArgMin") else "axes")
    axes = [axes] if isinstance(axes, int) else axes or (given and view.ints(given)) or ()
    axes = {axis % max(len(before), len(after)) for axis in axes}
    if len(axes) != abs(len(after) - len(before)):
        return None
    return widened(perm, axes) if len(after) > len(before) else without(perm, {perm[axis] for axis in axes})


def _reshaped(old: Sequence[int], new: Sequence[int], perm: Perm) -> Perm | None:
    """Through a Reshape that only moves axes of size 1, or only splits axes."""
    if len(old) == len(new) and [size for size in old if size != 1] == [size for size in new if size != 1]:
        units = iter([axis for axis, size in enumerate(old) if size == 1])
        others = iter([axis for axis, size in enumerate(old) if size != 1])
        return tuple(perm[next(units if size == 1 else others)] for size in new)
    groups = _split(old, new)
    return inverse(tuple(axis for place in inverse(perm) for axis in groups[place])) if groups else None


def _merged(old: Sequence[int], new: Sequence[int], perm: Perm) -> Perm | None:
    """Through a Reshape that merges axes which the Transpose keeps together."""
    runs = [[perm[axis] for axis in group] for group in _split(new, old) or ()]
    if runs and all(run == list(range(run[0], run[0] + len(run))) for run in runs):
        return tuple(sorted(runs).index(run) for run in runs)
    return None


def _split(old: Sequence[int], new: Sequence[int]) -> list[range] | None:
    """For each old axis, the new axes into which it is split."""
    groups, end = [], 0
    for size in old:
        start, reached = end, 1
        while end < len(new) and (end == start or reached < size):
            reached, end = reached * new[end], end + 1
        if end == start or reached != size:
            return None
        groups.append(range(start, end))
    return groups if end == len(new) else None
