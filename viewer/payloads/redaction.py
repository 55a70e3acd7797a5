"""Removes weights that operators keep in attributes from the shared file. The feed has no other weights."""

from __future__ import annotations

from itertools import chain
from typing import Any

from optimizer.engine.trace import Presence, Trace
from optimizer.ir.settings import size_of_weights


def without_weights(feed: dict[str, Any], trace: Trace) -> dict[str, Any]:
    """A copy of the whole feed, in which such an attribute gives only its size."""
    changes = (change for step in trace.steps for change in step.changes if isinstance(change, Presence))
    nodes = {node.id: node for node in chain(trace.first_nodes, (change.node for change in changes))}

    def redacted(row: Any) -> Any:
        sizes = {name: size_of_weights(nodes[row.id], name) for name, _ in row.attrs}
        attrs = [(name, text if sizes[name] is None else f"⟨{sizes[name]}⟩") for name, text in row.attrs]
        return row._replace(attrs=attrs)

    entries = [
        entry | {"nodes": list(map(redacted, entry["nodes"]))} if "nodes" in entry else entry
        for entry in feed["entries"]
    ]
    return feed | {"entries": entries}
