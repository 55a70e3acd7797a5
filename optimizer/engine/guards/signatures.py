"""Whether a new or converted node is one that its schema allows."""

from __future__ import annotations

from collections.abc import Sequence

from optimizer.engine.guards.element_types import schema_type_fault
from optimizer.engine.guards.protocol import Draft
from optimizer.errors import Refusal
from optimizer.ir.calls import Call
from optimizer.ir.graph import Node, Value
from optimizer.ir.validation import signature_fault

_FIRST_BROADCASTING = dict.fromkeys(("Max", "Mean", "Min", "Sum"), 8)  # the opset


def check_signatures(draft: Draft) -> None:
    # `SoundnessGuard` reports the same of a user's rule, as a fault.
    for node in draft.came if draft.is_built_in else ():
        if node.is_standard and (fault := _signature_fault(node, node.outputs, draft.opset)):
            raise Refusal(f"it would need a {node.op} that {fault}")


def schema_fault(call: Call, outputs: Sequence[Value]) -> str | None:
    """Why the call's opset does not allow it."""
    if fault := _signature_fault(call, outputs, call.opset):
        return f"in opset {call.opset} it {fault}"
    return schema_type_fault(call.op, call.inputs, [v if v.name else None for v in outputs], call.opset)


def has_one_shape(call: Call | Node) -> bool:
    shapes = {value.shape for value in call.inputs if value}
    return len(shapes) == 1 and None not in shapes


def _signature_fault(call: Call | Node, outputs: Sequence[Value], opset: int) -> str:
    given = tuple(value is not None for value in call.inputs), tuple(bool(value.name) for value in outputs)
    if fault := signature_fault(call.op, opset, *given, tuple(call.attrs)):
        return fault
    if opset < _FIRST_BROADCASTING.get(call.op, 0) and len(call.inputs) > 1 and not has_one_shape(call):
        return f"may have to broadcast, which it cannot in opset {opset}"
    return ""
