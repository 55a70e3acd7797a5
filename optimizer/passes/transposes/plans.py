"""The changes that let one operator run on permuted tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm

# A port is an input slot, or ~slot for an output.
OUTPUT = ~0
CHANNELS_FIRST = {3: "NCW", 4: "NCHW", 5: "NCDHW"}
CHANNELS_LAST = {3: "NWC", 4: "NHWC", 5: "NDHWC"}

Operand = Callable[[Rewriter], Value]
Build = Callable[[Rewriter, list[Value | None]], Sequence[Value | None]]


class Context(NamedTuple):
    opset: int
    options: Options
    may_change_operators: bool

    def allows(self, *ops: str) -> bool:
        return not any(op in self.options.back_end.avoid_ops for op in ops)


@dataclass(slots=True, eq=False, repr=False)
class Plan:
    """One way to run a node permuted: the tensor at each listed port becomes transpose(old, perm).

    The perm of an input that broadcasts may be longer than its rank: axes of size 1 are put in front.
    """

    perms: dict[int, Perm]
    change: str = ""  # for a person: what is different in the node itself
    attrs: dict[str, Any] = field(default_factory=dict)
    operands: dict[int, Operand] = field(default_factory=dict)  # new `axes`, `pads` and the like
    build: Build | None = None  # makes the outputs from the permuted inputs; the default is a copy
    claims: Sequence[Node] = ()  # other nodes that `finish` rewrites, and that must stay meanwhile
    finish: Callable[[Rewriter], None] | None = None  # runs once the whole region has moved


class NeedsLayout(Refusal):
    """The operator runs channels-first or channels-last, and in no other way."""

    def __init__(self, rank: int, *, channels_last: bool = False) -> None:
        self.layout = (CHANNELS_LAST if channels_last else CHANNELS_FIRST).get(rank, "")
        place = "last" if channels_last else "on axis 1"
        super().__init__(f"needs {self.layout or f'its channels {place}'}")


class HeldFurtherOn(Refusal):
    """The cause lies in operators beyond the one that was asked."""


# How an operator acts under a permutation: the plan in which the tensor at a port is permuted.
# It raises `Refusal` with what the node does, worded to follow the node's name.
Behaviour = Callable[[Node, int, Perm, Context], Plan]


@dataclass(frozen=True)
class Fixed:
    """The behaviour of an operator that no permutation crosses."""

    reason: str = "depends on the order of its axes"

    def __call__(self, node: Node, port: int, perm: Perm, context: Context) -> Plan:
        raise Refusal(self.reason)


def value_at(node: Node, port: int) -> Value:
    return node.input(port) if port >= 0 else node.outputs[~port]


def input_ports(node: Node) -> list[int]:
    return [slot for slot, value in enumerate(node.inputs) if value is not None]


def output_ports(node: Node) -> list[int]:
    return [~slot for slot, value in enumerate(node.outputs) if value.name]


def rank_at(node: Node, port: int) -> int:
    shape = value_at(node, port).shape
    if shape is None:
        raise Refusal("works on a tensor of unknown rank")
    return len(shape)


def same_perm(ports: Sequence[int], port: int, perm: Perm) -> dict[int, Perm]:
    """All of these ports take the permutation, which must have come in by one of them."""
    if port not in ports:
        raise Refusal("reads it as a parameter")
    return dict.fromkeys(ports, perm)
