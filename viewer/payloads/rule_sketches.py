"""The two sides of a text rule, as the small drawings that the page makes of them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from optimizer.ir.calls import shown
from optimizer.passes.rules.pattern import Definition, Pattern, PatternNode, Ref

Sketch = list[dict[str, Any]]


def sketches(definition: Definition) -> dict[str, Sketch]:
    old, new = definition.match, definition.replacement
    old_hashes, new_hashes = _hashes(old), _hashes(new)
    kept = set(old_hashes.values()) & set(new_hashes.values())
    return {
        "before": _sketch(old, {n: "matched" if f in kept else "removed" for n, f in old_hashes.items()}),
        "after": _sketch(new, {n: "matched" if f in kept else "added" for n, f in new_hashes.items()}),
    }


def _hashes(pattern: Pattern) -> dict[PatternNode, int]:
    """A structural hash of each node: equal for nodes that compute the same, whatever their names."""
    values: dict[str, Hashable] = {name: slot for slot, name in enumerate(pattern.inputs)}
    hashes = {}
    for node in (*pattern.constants.values(), *pattern.nodes):
        attrs = frozenset((name, _written(data)) for name, data in node.attrs.items())
        digest = hash((node.op, attrs, *(values.get(name) for name in node.inputs)))
        values.update({name: (digest, slot) for slot, name in enumerate(node.outputs) if name})
        if node.op != "Constant":
            hashes[node] = digest
    return hashes


def _sketch(pattern: Pattern, states: dict[PatternNode, str]) -> Sketch:
    ids = {name: f"input {name}" for name in pattern.inputs}
    ids |= {name: f"node {i}" for i, node in enumerate(pattern.nodes) for name in node.outputs if name}
    boxes: Sketch = [{"id": ids[name], "op": name, "kind": "input", "inputs": []} for name in pattern.inputs]
    for i, node in enumerate(pattern.nodes):
        notes = [f"{name} {_written(data)}" for name, data in node.attrs.items()]
        notes += [_constant(pattern, name) for name in node.inputs if name in pattern.constants]
        inputs = [ids[name] for name in node.inputs if name in ids]
        box = {"id": f"node {i}", "op": node.op_type, "note": " · ".join(notes), "inputs": inputs}
        boxes.append(box | {"state": states[node]})
    for slot, name in enumerate(pattern.outputs):
        note = _constant(pattern, name) if name in pattern.constants else ""
        inputs = [ids[name]] if name in ids else []
        boxes.append({"id": f"output {slot}", "op": name, "note": note, "kind": "output", "inputs": inputs})
    return boxes


def _constant(pattern: Pattern, name: str) -> str:
    (data,) = pattern.constants[name].attrs.values()
    return f"{name} = {_written(data)}"


def _written(data: Any) -> str:
    return f"@{data.name}" if isinstance(data, Ref) else shown(data)
