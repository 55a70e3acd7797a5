"""What a finished run amounts to: operator counts, remarks, and what callers must change."""

from __future__ import annotations

from typing import Any

from optimizer.engine.trace import Presence, Remark
from viewer.payloads.feed import is_drawn
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

NODES_PER_REMARK = 200


@endpoint("operators", offline=True)
def operators(session: Session) -> dict[str, Any]:
    """Per operator: its count before, the change that each pass made, and its count after."""
    import pandas as pd  # a third of a second that the first picture should not wait for

    trace = session.result().trace
    events = [(node.op, -1, 1) for node in trace.first_nodes]
    passes = list(dict.fromkeys(step.pass_name for step in trace.steps))
    for step in trace.steps:
        column = passes.index(step.pass_name)
        events += [(c.node.op, column, 1 if c.added else -1) for c in step.changes if type(c) is Presence]
    frame = pd.DataFrame(events, columns=["op", "column", "change"])
    counts = frame.groupby(["op", "column"])["change"].sum().unstack(fill_value=0)
    counts = counts.reindex(columns=range(-1, len(passes)), fill_value=0)
    rows = [
        {"op": op, "before": before, "changes": changes, "after": before + sum(changes)}
        for op, (before, *changes) in zip(counts.index, counts.to_numpy().tolist(), strict=True)
        if before or any(changes)
    ]
    return {"passes": passes, "rows": rows}


@endpoint("remarks", offline=True)
def remarks(session: Session) -> dict[str, Any]:
    result = session.result()
    alike: dict[tuple[str, str, bool], list[Remark]] = {}
    for remark in result.remarks:
        alike.setdefault((remark.rule, remark.reason, remark.notice), []).append(remark)
    rows = [
        {
            "pass": same[0].pass_name,
            "rule": rule,
            "reason": reason,
            "notice": notice,
            "count": len(same),
            "nodes": [node.key for each in same for node in each.nodes if is_drawn(node)][:NODES_PER_REMARK],
        }
        for (rule, reason, notice), same in alike.items()
    ]
    return {"remarks": rows, "io": list(result.io.items())}
