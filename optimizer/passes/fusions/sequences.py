"""Replaces sequences of a statically known length with their tensors."""

from __future__ import annotations

from graphlib import TopologicalSorter

from onnx import TensorProto

from optimizer.builders.operands import add_with, add_with_axes
from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.phrases import counted

_MOST_PARTS = 1024
_POSITION_SLOTS = {"SequenceAt": 1, "SequenceErase": 1, "SequenceInsert": 2}

Element = Value | int  # a tensor, or the number of a part of the SplitToSequence
Reads = dict[Node, list[Element]]


@rule("SplitToSequence", "SequenceConstruct", "SequenceEmpty")
def unpack_sequence(node: Node, rewriter: Rewriter) -> Outcome:
    """Whatever reads a sequence of known length reads its tensors directly."""
    sizes = _part_sizes(node) if node.op == "SplitToSequence" else []
    first: list[Element] = [*range(len(sizes))] if sizes else [*present(node.inputs)]
    reads, obstacle = _follow(node.output, first)
    if obstacle and sizes:
        # The sequence stays, and a Split beside it would do its work twice.
        reads = {reader: elements for reader, elements in reads.items() if reader.op == "SequenceLength"}
    if not reads:
        return obstacle
    parts = _split(rewriter, node, sizes) if sizes and not obstacle else []
    plain: dict[Element, Value] = dict(enumerate(parts))
    for reader in TopologicalSorter({each: _earlier(reads, each) for each in reads}).static_order():
        elements = reads[reader]
        rewriter.anchor = reader  # it may be in a body
        if reader.op == "SequenceLength":
            result = rewriter.constant(len(elements))
        else:
            tensors = [plain[each] if isinstance(each, int) else plain.get(each, each) for each in elements]
            result = tensors[0] if reader.op == "SequenceAt" else _join(rewriter, reader, tensors)
        rewriter.replace(reader, result)
        plain[reader.output] = result
    start = f"starts with {counted(len(first), 'tensor')}" if first else "starts empty"
    return f"The sequence of {node.label} {start}, so {operators(reads)} can do without it."


def _earlier(reads: Reads, reader: Node) -> list[Node]:
    """The readers whose own results were inserted into what this one reads."""
    makers = (each.producer for each in reads[reader] if isinstance(each, Value))
    return [maker for maker in makers if maker is not None and maker in reads]


def _part_sizes(node: Node) -> list[int | None]:
    """The length of each part of a SplitToSequence; None where it is only known at run time."""
    shape, axis, split = node.input(0).shape, node.attr("axis"), node.optional(1)
    if split is not None and split.rank == 1:
        (count,) = split.shape or ()
        if not isinstance(count, int) or not 0 < count <= _MOST_PARTS:
            raise Refusal(f"its number of parts is not fixed, or not between 1 and {_MOST_PARTS:,}")
        return [*fixed] if (fixed := split.ints()) else [None] * count
    if split is not None and not node.attr("keepdims"):
        raise Refusal("with a split and keepdims=0, onnxruntime drops the axis and ONNX keeps it")
    length = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    (step,) = [1] if split is None else split.ints() or [0]
    if not isinstance(length, int) or step < 1:
        raise Refusal("its number of parts is only known at run time")
    if not 0 < length <= step * _MOST_PARTS:
        raise Refusal(f"its number of parts is not between 1 and {_MOST_PARTS:,}")
    return [min(step, length - start) for start in range(0, length, step)]


def _follow(sequence: Value, first: list[Element]) -> tuple[Reads, Refusal | None]:
    """The elements that each reader takes, across inserts and erases, and why the sequence must stay."""
    reads: Reads = {}
    obstacle = None
    pending = [(sequence, first)]
    while pending:
        sequence, elements = pending.pop()
        if sequence.is_output:
            obstacle = Refusal("the sequence is an output")
        for reader in sequence.consumers:
            try:
                taken = _taken(reader, elements)
            except Refusal as refusal:
                obstacle = refusal
                continue
            if reader.op in ("SequenceInsert", "SequenceErase", "Identity"):
                pending.append((reader.output, taken))
            elif any(value.is_used for value in reader.outputs):
                reads[reader] = taken
    return reads, obstacle


def _taken(reader: Node, elements: list[Element]) -> list[Element]:
    """The elements that make up the reader's result."""
    if reader.op in ("SequenceLength", "Identity") or (reader.op == "ConcatFromSequence" and elements):
        return elements
    if reader.op not in _POSITION_SLOTS:
        raise Refusal(f"{reader.label} needs it as a sequence")
    last = len(elements) - (reader.op != "SequenceInsert")
    given = reader.optional(_POSITION_SLOTS[reader.op])
    positions = [last] if given is None else given.ints()
    if positions is None or len(positions) != 1:
        raise Refusal(f"the position of {reader.label} is only known at run time")
    if not -len(elements) <= positions[0] <= last or last < 0:
        raise Refusal(f"the position of {reader.label} lies outside the sequence")
    at = positions[0] + len(elements) * (positions[0] < 0)
    if reader.op == "SequenceInsert":
        return [*elements[:at], reader.input(1), *elements[at:]]
    return [elements[at]] if reader.op == "SequenceAt" else elements[:at] + elements[at + 1 :]


def _split(rewriter: Rewriter, node: Node, sizes: list[int | None]) -> list[Value]:
    source, axis = node.input(0), node.attr("axis")
    split: Value | list[int] = [size for size in sizes if size is not None]
    if not split:
        if rewriter.opset < 13:
            raise Refusal("before opset 13 a Split needs constant sizes")
        split = node.input(1)
        if split.dtype != TensorProto.INT64:
            split = rewriter.add("Cast", split, to=TensorProto.INT64)
    parts = add_with(rewriter, "Split", source, {"axis": axis, "split": split}, outputs=len(sizes)).outputs
    if node.optional(1) is None and not node.attr("keepdims"):
        return [add_with_axes(rewriter, "Squeeze", part, [axis]) for part in parts]
    return parts


def _join(rewriter: Rewriter, reader: Node, tensors: list[Value]) -> Value:
    axis = reader.attr("axis")
    if reader.attr("new_axis"):
        tensors = [add_with_axes(rewriter, "Unsqueeze", tensor, [axis]) for tensor in tensors]
    return rewriter.add("Concat", *tensors, axis=axis)
