"""How many bytes of new constants the file can still take."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import chain

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Tensor
from optimizer.phrases import byte_size

# Half of the 5% and 64 kB by which a whole run may grow a file. The rest is for new nodes and names.
_SHARE = 0.025
_FLAT = 32_000


def stored_bytes(tensor: Tensor) -> int:
    """What a constant takes in the file, where small integers may be packed."""
    proto = tensor.proto
    packed = proto is not None and (proto.int64_data or proto.int32_data or proto.uint64_data)
    return min(proto.ByteSize(), tensor.raw_bytes) if proto is not None and packed else tensor.raw_bytes


def freed_bytes(value: Value, leaving: Collection[Node | None]) -> int:
    """The bytes that a constant frees when these nodes are removed. A shared one frees none."""
    if not value.const or value.is_output or any(node not in leaving for node, _ in value.uses):
        return 0
    return stored_bytes(value.const)


@RunState
def room(rewriter: Rewriter) -> int:
    """The bytes by which constants may still grow. A pass resets it first, since others change the graph."""

    def stored(inputs: Iterable[Iterable[Value | None]]) -> int:
        return sum(stored_bytes(value.const) for value in set(chain(*inputs)) if value and value.const)

    before = stored(rewriter.trace.first_nodes.values())
    now = stored(node.inputs for node in rewriter.graph.nodes())
    return max(0, int(before * (1 + _SHARE)) + _FLAT - now)


def spend(rewriter: Rewriter, growth: int) -> bool:
    """Take `growth` bytes from the room that is left, if they fit."""
    if growth <= 0:
        return True
    if growth > room(rewriter):
        return False
    room.set(rewriter, room(rewriter) - growth)
    return True


def pay(rewriter: Rewriter, added: int, old: Iterable[Value], leaving: Collection[Node]) -> None:
    """Spend what new constants take beyond the `old` ones that go with these nodes, or refuse."""
    growth = added - sum(freed_bytes(value, leaving) for value in dict.fromkeys(old))
    if not spend(rewriter, growth):
        raise Refusal(f"its new constants would add {byte_size(growth)} to the file")
