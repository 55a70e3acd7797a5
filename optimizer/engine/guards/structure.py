"""Stateless checks of a step: the graph stays whole, nodes fit their schemas, and no attribute is lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from optimizer.engine.guards.element_types import schema_type_fault
from optimizer.engine.guards.protocol import Draft
from optimizer.engine.options import Options
from optimizer.engine.trace import Rebind
from optimizer.errors import Refusal
from optimizer.ir.calls import Call, shown
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import attribute_types
from optimizer.ir.validation import signature_fault

_FIRST_BROADCASTING = dict.fromkeys(("Max", "Mean", "Min", "Sum"), 8)  # the opset
BASELINE = 23  # a rule knows the attributes of this opset, and names any later one with `Rewriter.honour`


def check_structure(draft: Draft) -> None:
    for change in draft.changes:
        scope = change.scope if isinstance(change, Rebind) else change.node.scope
        if scope.is_sealed and (owner := scope.owner) and owner.alive and owner.id < draft.first_id:
            raise Refusal(f"it would change the body of {owner.label}, whose operator is not known")
    for node in draft.went:
        if node.scope.owner is None or node.scope.owner.alive:
            for value in node.outputs:
                if value.is_used:
                    raise Refusal(f"it would remove {node.label}, whose output is still read")


def check_avoided(options: Options, draft: Draft) -> None:
    if avoided := options.back_end.avoid_ops:
        growth = Counter(node.op_type for node in draft.came) - Counter(node.op_type for node in draft.went)
        for op in avoided:
            if growth[op]:
                who = "--avoid-ops" if op in options.avoid_ops else f"the target {options.back_end}"
                raise Refusal(f"it would create a {op}, which {who} forbids")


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


def check_attributes(draft: Draft) -> None:
    """Refuse a step that replaces a node with such an attribute, and neither keeps nor honours it."""
    if draft.opset <= BASELINE or draft.new_opset or not draft.is_vouched_for:
        return
    stand_ins = [new for _, new in draft.replaced if not new.const]
    if not draft.came and not stand_ins:  # it only folds, or removes what is dead
        return
    heirs = [*draft.came, *(value.producer for value in stand_ins if value.producer)]
    for node in draft.went:
        if not node.is_standard or (node.scope.owner and not node.scope.owner.alive):
            continue
        for name, value in node.attrs.items():
            is_known = name in attribute_types(node.op, BASELINE) or (node.op, name) in draft.honoured
            if is_known or value == node.defaults.get(name):
                continue
            if not any(heir.op_type == node.op and heir.attrs.get(name) == value for heir in heirs):
                raise Refusal(f"{node.label} has {name} = {shown(value)}, which this rule does not know")
