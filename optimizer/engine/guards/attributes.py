"""Keeps a rule from dropping an attribute that ONNX added after the rule was written."""

from __future__ import annotations

from optimizer.engine.guards.protocol import Draft
from optimizer.errors import Refusal
from optimizer.ir.calls import shown
from optimizer.ir.schemas import attribute_types

BASELINE = 23  # a rule knows the attributes of this opset, and names any later one with `Rewriter.honour`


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
