"""Finds the nodes that edits name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optimizer.algorithms import grouped
from optimizer.errors import InputError, unknown
from optimizer.ir.graph import Graph, Node
from optimizer.ir.lookup import names_in
from optimizer.phrases import listed


class NodeNames:
    """A node goes by its name, by its label where it has none, and by the name of any of its outputs.

    The nodes are those of the model as loaded. `live` gives the version that edits have left of one.
    """

    def __init__(self, nodes: Sequence[Node], is_cut: bool = False) -> None:
        self.nodes, self._is_cut = nodes, is_cut
        by_output = grouped([v for node in nodes for v in node.outputs if v.name], lambda value: value.name)
        self._found: dict[str, list[Node]] = {
            **{node.label: [node] for node in nodes},
            **{name: [v.producer for v in values if v.producer] for name, values in by_output.items()},
            **grouped([node for node in nodes if node.name], lambda node: node.name),
        }

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def one(self, flag: str, name: str) -> Node:
        if name not in self._found:
            raise self.missing(flag, name)
        first, *others = self._found[name]
        if others:
            choices = listed((repr(self.of(node)) for node in (first, *others)), 4)
            raise InputError(f"{flag}: {len(others) + 1} nodes go by {name!r}; choose from {choices}")
        return first

    def several(self, flag: str, texts: Sequence[str]) -> list[Node]:
        """Producers first, so that no edit removes a node before its own turn."""
        chosen = {self.one(flag, name) for name in names_in(texts, self._found)}
        return [node for node in self.nodes if node in chosen]

    def missing(self, flag: str, name: str) -> InputError:
        known = [node.name or self.of(node) for node in self.nodes if node.op != "Constant" or node.name]
        where = " in the cut" * self._is_cut
        return InputError(f"{flag}: {unknown(f'node{where}', name, known)}")

    def of(self, node: Node) -> str:
        """A name for this node alone. Labels come last, since they change with a cut."""
        return next((name for name in _names_of(node) if self._found.get(name) == [node]), node.label)

    def live(self, graph: Graph, flag: str, node: Node) -> Node:
        for each in graph.nodes():
            if each.key == node.key:
                return each
        raise InputError(f"{flag}: no output needs {self.of(node)!r} any more; leave this edit out")


def _names_of(node: Node) -> Iterator[str]:
    return filter(None, (node.name, *(value.name for value in node.outputs)))
