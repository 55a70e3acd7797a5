"""Queries on a node and its operands that many fusions share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Role, Value
from optimizer.ir.operands import number


def next_node(value: Value, *ops: str) -> Node | None:
    """The value's only reader, if it is one of `ops` and no If or Loop stands between the two."""
    node = value.only_consumer
    return node if node and node.op in ops and value.producer and node.scope is value.producer.scope else None


def previous_node(value: Value, *ops: str) -> Node | None:
    """The value's producer, if it is one of `ops` and the value has one reader, in the same scope."""
    node, reader = value.made_by(*ops), value.only_consumer
    return node if node is not None and reader is not None and reader.scope is node.scope else None


def are_private(nodes: Iterable[Node]) -> bool:
    """Whether each has only one reader, in its own scope, so that it is dead once that reader is."""
    return all(previous_node(node.output, node.op) for node in nodes)


def either_order(node: Node) -> Iterator[tuple[Value, Value]]:
    yield node.input(0), node.input(1)
    yield node.input(1), node.input(0)


def other_operand(node: Node, value: Value) -> Value:
    return node.input(1) if node.input(0) is value else node.input(0)


def spans(operands: Sequence[Shape | None], shape: Shape | None) -> bool:
    """Whether these operands, broadcast against each other, are known to have all of `shape`."""
    known = [operand for operand in operands if operand is not None]
    if shape is None or max(map(len, known), default=-1) != len(shape):
        return False
    return all(
        dim == 1 or any(len(operand) >= back and operand[-back] == dim for operand in known)
        for back, dim in enumerate(reversed(shape), 1)
    )


def clip_bounds(node: Node) -> tuple[float, float] | None:
    """The range of a Relu, or of a Clip with constant bounds."""
    if node.op == "Relu":
        return 0.0, math.inf
    low = number(node.optional(1)) if node.optional(1) else node.attrs.get("min", -math.inf)
    high = number(node.optional(2)) if node.optional(2) else node.attrs.get("max", math.inf)
    return None if low is None or high is None or not low <= high else (low, high)


def holds_sizes(node: Node) -> bool:
    """Whether the node is arithmetic on sizes, which the `shapes` pass writes in its own way."""
    return node.output.content is not None and node.role is Role.SIZES


def require(rewriter: Rewriter, op: str, since: int) -> None:
    """Refuse an operator that the model's opset lacks."""
    if not rewriter.has(op):
        raise Refusal(f"this is a {op}, but that needs opset {since} and the model has {rewriter.opset}")


def refuse_if_taken_apart(rewriter: Rewriter, node: Node) -> None:
    """Refuse to fuse a node that another pass made by decomposing an operator."""
    if node.role is Role.LEGALIZATION:
        raise Refusal(f"the {node.pass_name} pass wrote it this way")
    if node.role is Role.PLACEMENT and rewriter.options.aggressive:
        raise Refusal("--aggressive wrote it this way to save Transposes")
