"""Finds the tensors that a user names."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from optimizer.errors import InputError, unknown
from optimizer.ir.graph import Graph, Value


def names_in(texts: Sequence[str], known: Container[str]) -> list[str]:
    """A name may hold a comma, so only a text that is no known name is read as a list."""
    parts = (part for text in texts for part in ([text] if text in known else text.split(",")))
    return list(filter(None, (part if part in known else part.strip() for part in parts)))


def tensors_named(graph: Graph, flag: str, texts: Sequence[str], kind: str = "tensor") -> list[Value]:
    """Tensors of the main graph. Raises `InputError` with the nearest names."""
    values = [v for node in graph.main.nodes for v in (*node.inputs, *node.outputs) if v and v.name]
    known = {value.name: value for value in (*values, *graph.main.inputs, *graph.main.outputs)}
    names = names_in(texts, known)
    for name in names:
        if name not in known:
            raise InputError(f"{flag}: {_why_absent(graph, name, known, kind)}")
    return list(dict.fromkeys(known[name] for name in names))


def _why_absent(graph: Graph, name: str, known: Iterable[str], kind: str) -> str:
    for node in graph.nodes():
        outputs = [value.name for value in node.outputs if value.name]
        if node.scope.owner is not None and name in outputs:
            owner = node.scope.owner.label
            return f"{name!r} lies in a body of {owner}; name a tensor before or behind that node"
        if node.scope.owner is None and name == node.name:
            return f"{name!r} is a node; name a tensor, such as its output {outputs[0]!r}"
    return str(unknown(kind, name, known))
