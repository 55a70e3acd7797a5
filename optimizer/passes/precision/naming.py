"""The nodes that `--keep-float32` names, also where earlier passes have rewritten them."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.trace import Step
from optimizer.errors import unknown
from optimizer.ir import traits
from optimizer.ir.graph import Node, within
from optimizer.passes.precision.operators import operator_of

_IDLE = traits.MOVING | {"Cast", "Constant", "Dropout"}  # no other node takes over any arithmetic of these


def named_nodes(rewriter: Rewriter) -> dict[Node, str]:
    """Each with the name that stands for it."""
    trace = rewriter.trace
    found: dict[Node, str] = {}
    known = [*trace.first_nodes, *(node for step in trace.steps for node in step.made)]
    for name in rewriter.options.keep_float32:
        nodes = {inner for node in known if name in _names(node) for inner in within(node)}
        if not nodes and not (name.isascii() and onnx.defs.has(name)):
            choices = [*sorted({node.op_type for node in known}), *(node.label for node in trace.first_nodes)]
            raise unknown("operator or node", name, choices, "for --keep-float32")
        for step in trace.steps:
            nodes.update(list(_heirs(step, nodes)))
        if not (alive := [node for node in nodes if node.alive]):
            reason = f"--keep-float32 {name} names nothing that the optimized model computes"
            rewriter.remark("", reason, notice=True)
        found |= dict.fromkeys(sorted(alive, key=lambda node: node.id), name)
    return found


def _names(node: Node) -> tuple[str, ...]:
    return node.op_type, operator_of(node), node.label, node.name


def _heirs(step: Step, nodes: set[Node]) -> Iterator[Node]:
    """The nodes that do the work of any of these after the step."""
    for before, after in step.edited:
        if before in nodes:
            yield after
            # A node can be split, and its name stay with one part.
            yield from (node for node in step.added if node.op not in _IDLE and before.op not in _IDLE)
    if any(node in nodes and node.op not in _IDLE for node in step.removed):
        yield from step.made
    for old, new in step.replaced:
        if (gone := old.producer) in nodes and gone and new.producer and new.producer.op == gone.op:
            yield new.producer
