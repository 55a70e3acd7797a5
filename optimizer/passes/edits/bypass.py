"""`--bypass`: takes out one node."""

from __future__ import annotations

from optimizer.algorithms import reachable
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.traits import SIZE_READERS, UNARY
from optimizer.passes.edits.editor import HandEditor


@rule()
def bypass_node(node: Node, editor: HandEditor) -> Outcome:
    """A node is taken out, as --bypass asks, and its readers get its data input."""
    inputs = present(node.inputs)
    if not inputs or not node.outputs:
        return Refusal(f"this {node.op_type} has no input to pass on")
    if used := [value for value in node.outputs[1:] if value.is_used]:
        return Refusal(f"only its first output can be passed by, and {used[0].name!r} is read too")
    # Prefer what the model computes to weights and sizes, and then what can stand in for the output.
    source = min(
        inputs, key=lambda v: (not _is_data(v), v.dtype != node.output.dtype, v.shape != node.output.shape)
    )
    editor.describe(node=node.key)
    editor.redirect(node.output, source)
    editor.remove(node)
    editor.infer_with({})
    editor.conclude(keeps_shapes=node.op in UNARY)
    return f"Bypass the {node.op_type} `{node.label}`: its readers now get `{source.name}`."


def _is_data(value: Value) -> bool:
    """Whether its elements depend on those of an input."""

    def sources(each: Value) -> list[Value]:
        node = each.producer
        return present(node.inputs) if node and node.op not in SIZE_READERS else []

    return any(
        bool(each.producer.bodies) if each.producer else not each.const
        for each in reachable([value], sources)
    )
