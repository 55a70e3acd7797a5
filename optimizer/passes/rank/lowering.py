"""Lowers the rank of a Transpose, or of an operator between Reshapes, by merging axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from optimizer.algorithms import reachable
from optimizer.builders.formulas import known_shape
from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import perm_of
from optimizer.ir.traits import BROADCASTING, RESHAPING_OPS
from optimizer.passes.rank.planning import Axes, Move, plan
from optimizer.passes.rank.views import before_reshapes, bypass_reshapes, is_above, view

_ALONG_AN_AXIS = ("Gather", "Split", "Slice")


@rule("Transpose")
def lower_transpose_rank(node: Node, rewriter: Rewriter) -> Outcome:
    """Drop axes of size 1, merge axes that stay adjacent, and split a Transpose that is still too high."""
    limit = rewriter.rank_limit
    perm = perm_of(node)
    if perm is None:
        return Refusal("it has no perm, and the rank of its input is unknown")
    if len(perm) <= limit:
        return None
    whole = node.input(0)
    ones = [axis for axis, size in enumerate(whole.shape or ()) if size == 1]
    moves = plan(perm, ones, limit)
    if moves is None:
        return Refusal(f"no sequence of Transposes of rank {limit} does {list(perm)}")

    value = before_reshapes(whole, limit)
    for move in moves:
        merged = view(rewriter, value, move.groups, whole)
        succeeds = node if move is moves[-1] else None
        value = rewriter.add_node("Transpose", [merged], {"perm": move.perm}, succeeds=succeeds).output
    bypass_reshapes(rewriter, node.output, value, limit)
    rewriter.replace(node, view(rewriter, value, [(axis,) for axis in perm], whole))
    rewriter.describe(moves=[{"axes": [list(g) for g in m.groups], "perm": list(m.perm)} for m in moves])
    return f"{node.label} {list(perm)} is above rank {limit}: {_sentence(moves, ones)}."


def _sentence(moves: list[Move], ones: list[int]) -> str:
    if not moves:
        return "it moves no data, so a Reshape does the same"
    perms = " then ".join(str(list(move.perm)) for move in moves)
    if len(moves) > 1:
        return f"split it into {len(moves)} Transposes, {perms}"
    means = [f"axes {list(group)} merged" for group in moves[0].groups if len(group) > 1]
    means += [f"the size-1 axes {ones} dropped"] if ones else []
    return f"with {' and '.join(means)} it becomes {perms}"


@rule(*sorted(BROADCASTING), *_ALONG_AN_AXIS)
def lower_rank_between_reshapes(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator between Reshapes, such as one that picks a head or adds a mask, runs on merged axes."""
    limit = rewriter.rank_limit
    operands = [node.input(slot) for slot in range(len(node.inputs) if node.op in BROADCASTING else 1)]
    if not _lies_between_reshapes(node, operands, limit):
        return None
    build = _broadcast if node.op in BROADCASTING else _along_an_axis
    lowered = build(node, rewriter, operands)
    for old, new in zip(node.outputs, lowered.outputs, strict=True):
        if is_above(old, limit):
            bypass_reshapes(rewriter, old, new, limit)
        else:
            rewriter.replace(old, reshape(rewriter, new, known_shape(old)))
    if any(is_above(value, limit) for value in lowered.outputs) or _is_still_needed(node):
        return Refusal(f"its result cannot be had at rank {limit}")
    return f"Run {node.label} at rank {limit} or less, with the axes merged that it treats alike."


def _lies_between_reshapes(node: Node, operands: Sequence[Value], limit: int) -> bool:
    """Whether lowering the node would remove every tensor of high rank around it."""
    high = [value for value in operands if is_above(value, limit)]
    return (
        bool(high)
        and all(value.const or not is_above(before_reshapes(value, limit), limit) for value in high)
        and all(_is_only_reshaped(value) for value in node.outputs if is_above(value, limit))
    )


def _is_still_needed(node: Node) -> bool:
    """Whether anything but dead Reshapes reads its outputs."""
    return not all(map(_is_only_reshaped, reachable(node.outputs, lambda v: (n.output for n in v.consumers))))


def _is_only_reshaped(value: Value) -> bool:
    return not value.is_output and all(user.op in RESHAPING_OPS for user, _ in value.uses)


def _broadcast(node: Node, rewriter: Rewriter, operands: Sequence[Value]) -> Node:
    result, shapes = known_shape(node.output), [known_shape(value) for value in operands]
    if any(
        size not in (1, full)
        for shape in shapes
        for size, full in zip(shape[::-1], result[::-1], strict=False)
    ):
        raise Refusal("it is not known along which axes it broadcasts")
    groups = groups_of(broadcast_roles(shapes), rewriter.rank_limit)
    return rewriter.clone(node, [_merged(rewriter, v, own_groups(groups, v.rank or 0)) for v in operands])


def _along_an_axis(node: Node, rewriter: Rewriter, operands: Sequence[Value]) -> Node:
    (data,) = operands
    rank = len(known_shape(data))
    axis = _axis_of(node) % rank
    groups = groups_of([index == axis for index in range(rank)], rewriter.rank_limit)
    inputs = [_merged(rewriter, data, groups), *node.inputs[1:]]
    moved = groups.index((axis,))
    if node.op != "Slice":
        return rewriter.clone(node, inputs, axis=moved)
    if "axes" in node.attrs:
        return rewriter.clone(node, inputs, axes=[moved])
    inputs[3] = rewriter.constant([moved], node.input(3).dtype)
    return rewriter.clone(node, inputs)


def _axis_of(node: Node) -> int:
    if node.op != "Slice":
        return node.attr("axis", 0)
    axes = given.ints() if (given := node.optional(3)) else node.attr("axes")
    if axes is None or len(axes) != 1:
        raise Refusal("it does not slice along one known axis")
    return axes[0]


def broadcast_roles(shapes: Sequence[Shape]) -> list[Hashable]:
    """For each axis, the operands that are broadcast along it."""
    rank = max(map(len, shapes))
    columns = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(len(set(sizes) - {1}) > 1 for sizes in columns):
        raise Refusal("it is not known along which axes it broadcasts")
    return [None if set(sizes) == {1} else tuple(size == 1 for size in sizes) for sizes in columns]


def own_groups(groups: Sequence[Axes], rank: int) -> list[Axes]:
    """The groups for an operand of this rank, which is aligned at the last axis, as in broadcasting."""
    missing = sum(map(len, groups)) - rank
    return [own for axes in groups if (own := tuple(axis - missing for axis in axes if axis >= missing))]


def groups_of(roles: Sequence[Hashable], limit: int) -> list[Axes]:
    """Merge neighbours of one role, last first, until the limit is met. None goes with any role."""
    groups: list[Axes] = [(axis,) for axis in range(len(roles))]
    for index in reversed(range(len(groups) - 1)):
        joined = groups[index] + groups[index + 1]
        if len(groups) > limit and len({roles[axis] for axis in joined} - {None}) <= 1:
            groups[index : index + 2] = [joined]
    if len(groups) > limit:
        raise Refusal(f"it treats more than {limit} runs of axes differently")
    return groups


def _merged(rewriter: Rewriter, value: Value, groups: Sequence[Axes]) -> Value:
    return view(rewriter, before_reshapes(value, rewriter.rank_limit), groups, value) if groups else value
