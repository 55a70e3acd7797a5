"""Concats in a row, and Concats next to the Split or Slice that undoes them."""

from __future__ import annotations

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.fusions.matching import holds_sizes, next_node
from optimizer.passes.fusions.slices import piece_of

# Each Slice searches the inputs of its Concat, so a very wide one would take quadratic time.
_WIDEST = 64


def _axis(node: Node) -> int:
    axis, rank = node.attr("axis"), node.output.rank
    return axis + rank if axis < 0 and rank else axis


def _continues_in(node: Node) -> Node | None:
    """The Concat on the same axis that is the one use of this one."""
    outer = next_node(node.output, "Concat") if len(node.output.uses) == 1 else None
    return outer if outer is not None and _axis(outer) == _axis(node) else None


@rule("Concat")
def merge_concats(node: Node, rewriter: Rewriter) -> Outcome:
    """Concats along one axis that feed each other are one."""
    if _continues_in(node) or holds_sizes(node):
        return None  # the outermost takes them all in one step
    inputs: list[Value] = []
    merged = 1
    waiting = present(node.inputs)[::-1]
    while waiting:
        value = waiting.pop()
        if (inner := value.made_by("Concat")) and _continues_in(inner):
            waiting += present(inner.inputs)[::-1]
            merged += 1
        else:
            inputs.append(value)
    if merged == 1:
        return None
    rewriter.edit(node, inputs)
    return f"{merged:,} nested Concats along axis {_axis(node)} are one Concat of {len(inputs):,} inputs."


@rule("Concat")
def cancel_split_concat(node: Node, rewriter: Rewriter) -> Outcome:
    """A Concat of all parts of a Split, in their order, gives back the Split's input."""
    inputs: list[Value] = []
    splits: list[Node] = []
    given, slot = present(node.inputs), 0
    while slot < len(given):
        split = given[slot].made_by("Split")
        first = split and split.output is given[slot] and _axis(split) == _axis(node)
        if split and first and given[slot : slot + len(split.outputs)] == split.outputs:
            splits.append(split)
            inputs.append(split.input(0))
            slot += len(split.outputs)
        else:
            inputs.append(given[slot])
            slot += 1
    if not splits:
        return None
    # OpenVINO copies out each part that nothing reads.
    shared = (each for each in splits if any(part.only_consumer is not node for part in each.outputs))
    if len(inputs) > 1 and (kept := next(shared, None)):
        return Refusal(f"{kept.label} has other readers, so neither node would go")
    rewriter.match(*splits)
    if len(inputs) == 1:
        rewriter.replace(node, inputs[0])
    else:
        rewriter.edit(node, inputs)
    return f"{node.label} joins again what {splits[0].label} took apart, so the whole tensor is read instead."


@rule("Split", "Slice")
def cancel_concat_split(node: Node, rewriter: Rewriter) -> Outcome:
    """A Split or Slice that cuts a Concat at the boundaries of its inputs gives back those inputs."""
    concat = node.input(0).made_by("Concat")
    if concat is None or holds_sizes(node):
        return None
    axis = _axis(concat)
    if node.op == "Split":
        if _axis(node) != axis or len(node.outputs) != len(concat.inputs):
            return None
        parts = present(concat.inputs)
        if any(
            not a.shape or not b.shape or a.shape[axis] != b.shape[axis]
            for a, b in zip(parts, node.outputs, strict=True)
        ):
            return None
    else:
        piece = piece_of(node) if len(concat.inputs) <= _WIDEST else None
        if piece is None or piece[0] != axis or not (part := _input_at(concat, axis, piece[1])):
            return None
        parts = [part]
    rewriter.match(concat)
    rewriter.replace(node, *parts)
    return f"{node.label} cuts at the seams of {concat.label}, so its users read what went into the Concat."


def _input_at(concat: Node, axis: int, positions: range) -> Value | None:
    start = 0
    for value in present(concat.inputs):
        size = value.shape[axis] if value.shape else None
        if not isinstance(size, int):
            return None
        if range(start, start + size) == positions:
            return value
        start += size
    return None


RULES = (cancel_split_concat, merge_concats, cancel_concat_split)
