"""Checks that hold for every step, whoever makes it."""

from __future__ import annotations

from collections import Counter

from optimizer.engine.guards.protocol import Draft
from optimizer.engine.options import Options
from optimizer.engine.trace import Rebind
from optimizer.errors import Refusal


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
