"""Finds the chains: nodes that compute from the results of Shape and Size, and from constants."""

from __future__ import annotations

from collections.abc import Container, Iterable

from optimizer.ir.dims import Dim
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.traits import SIZE_READERS
from optimizer.shapes.arguments import INTEGER_RANGES
from optimizer.shapes.contents import CONTENT_OPS

LONGEST_WALK = 256  # keeps time linear where many chains branch off one long one


def sizes_in(value: Value) -> tuple[Dim, ...] | None:
    """The elements of an integer tensor, if all are known."""
    if value.content is None or value.dtype not in INTEGER_RANGES:
        return None
    found = tuple(value.content.flat)
    return None if None in found else found


def is_link(node: Node) -> bool:
    """Whether every element of the node's outputs is known as an expression."""
    return node.op in CONTENT_OPS and all(
        value.content is not None and None not in value.content.ravel().tolist() for value in node.outputs
    )


def chain_ends(nodes: Iterable[Node]) -> list[Value]:
    """The integer results of chains that the rest of the model reads, in the order of `nodes`."""
    derived: dict[Node, None] = {}
    for node in nodes:
        if node.op in SIZE_READERS or (
            node.op in CONTENT_OPS
            and node.output.content is not None
            and any(value.producer in derived for value in present(node.inputs))
        ):
            derived[node] = None
    inner: set[Node] = set()  # nodes that become dead once the ends after them are rewritten
    ends: list[Value] = []
    for node in reversed(derived):
        if is_link(node):
            read = [v for v in node.outputs if v.exits or any(user not in inner for user, _ in v.uses)]
            if node.output.dtype in INTEGER_RANGES:
                ends += reversed(read)
            if node.output.dtype in INTEGER_RANGES or not read:
                inner.add(node)
    return ends[::-1]


def chain_of(end: Value, settled: Container[Value] = ()) -> list[Node]:
    """The nodes that compute a value, from the last back to Shape and Size or to settled values."""
    found: dict[Node, None] = {}
    pending = [end]
    while pending and len(found) < LONGEST_WALK:
        value = pending.pop()
        node = value.producer
        if node is None or value.const or node in found or value in settled:
            continue
        if node.op in SIZE_READERS:
            found[node] = None
        elif value.content is not None and node.op in CONTENT_OPS:
            found[node] = None
            pending += present(node.inputs)
    return list(found)


def tensors_read(chain: Iterable[Node]) -> list[Value]:
    return list(dict.fromkeys(node.input(0) for node in chain if node.op in SIZE_READERS))
