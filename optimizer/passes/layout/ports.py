"""The inputs and outputs of the model, and how one of them is permuted."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Value
from optimizer.ir.permutation import Perm, inverse


class Port(NamedTuple):
    kind: str  # "input" or "output"
    slot: int
    name: str
    first: Value  # before the passes
    value: Value  # as it is now
    is_listed_twice: bool

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def open_ports(rewriter: Rewriter) -> list[Port]:
    """The inputs and outputs that this run has not permuted yet, without inputs that have a default."""
    trace, main = rewriter.trace, rewriter.graph.main
    changed = {name for step in trace.steps for name in step.io}
    listed = Counter(info.name for info in (*main.proto.input, *main.proto.output))
    before = trace.interface()
    sides = {
        "input": ([value.name for value in main.inputs], before.inputs, main.inputs),
        "output": (before.output_names, before.outputs, main.outputs),
    }
    return [
        Port(kind, slot, name, first, value, listed[name] > 1)
        for kind, side in sides.items()
        for slot, (name, first, value) in enumerate(zip(*side, strict=True))
        if name not in changed and not rewriter.graph.has_default(value)
    ]


def permute_port(rewriter: Rewriter, port: Port, perm: Perm) -> None:
    """Callers get or give transpose(old, perm), and a Transpose inside the model makes up for it."""
    if port.is_listed_twice:
        raise Refusal(f"the model lists the name {port.name} twice")
    if port.kind == "output":
        rewriter.anchor = port.value.producer
        rewriter.permute_output(port.slot, perm, rewriter.add("Transpose", port.value, perm=perm))
    elif port.value.shape is None:
        raise Refusal(f"the {port} declares no shape; --input-shape gives it one")
    else:
        rewriter.anchor = None
        new = rewriter.permute_input(port.slot, perm)
        rewriter.replace(port.value, rewriter.add("Transpose", new, perm=inverse(perm)))
