"""Folds a graph into nested groups: by module path where nodes have one, else by structure.

A group is a stretch of the topological order, so folding it can never make a cycle.
"""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from optimizer.ir.graph import Node, Scope, Value, present

UNGROUPED = 60  # a graph or module of at most this many nodes is legible as it is
SMALLEST_MODULE = 8
MOST_MEMBERS = 72  # a graph with more is cut into parts
MOST_IN_MODULE = 200  # higher, since a module's name says more than that of a part
PART = 24  # members per part, roughly
DEEPEST_PATH = 12


class Group(NamedTuple):
    parent: int  # -1 for the main graph
    name: str
    kind: str  # "graph", "body", "module" or "part"


@dataclass
class _Stretch:
    start: int
    stop: int
    name: str = ""
    kind: str = "node"
    members: Sequence[_Stretch] = ()


def module_path(node: Node) -> tuple[str, ...]:
    """The modules that hold a node, outermost first: from the exporter's metadata, else from its name."""
    for entry in node.proto.metadata_props if node.proto else ():
        if entry.key == "pkg.torch.onnx.name_scopes":
            scopes = re.findall(r"'([^']*)'", entry.value)[:-1]
            steps = (inner.removeprefix(f"{outer}.") for outer, inner in itertools.pairwise(["", *scopes]))
            return tuple(filter(None, steps))[:DEEPEST_PATH]
    return tuple(filter(None, node.name.split(";")[0].split("/")[:-1]))[:DEEPEST_PATH]


def _hosts_of_weights(
    order: Sequence[Node], inputs: Mapping[Node, Sequence[Value | None]]
) -> dict[Node, int]:
    """For each node that only prepares a weight, the place of the first other node that needs it.

    Quantizers and converters write such nodes at the top of the file, far from the module that they serve.
    """
    preparing: set[Node] = set()
    for node in order:
        if all(not v or v.const or v.producer in preparing for v in inputs[node]) and not node.bodies:
            preparing.add(node)
    hosts: dict[Node, int] = {}
    for place, node in reversed(list(enumerate(order))):
        host = hosts.get(node, place)
        for value in inputs[node]:
            if value and value.producer in preparing:
                hosts[value.producer] = min(hosts.get(value.producer, host), host)
    return hosts


class Grouping:
    """The groups of the model as loaded. Each comes after its parent."""

    def __init__(self, main: Scope, order: Sequence[Node], inputs: Mapping[Node, Sequence[Value | None]]):
        self.groups = [Group(-1, "", "graph")]
        self.of_scope = {main: 0}
        self.of_node: dict[Node, int] = {}
        members: dict[Scope, list[Node]] = {}
        hosts = _hosts_of_weights(order, inputs)
        places = {node: place for place, node in enumerate(order)}
        for node in sorted(order, key=lambda node: hosts.get(node, places[node])):
            members.setdefault(node.scope, []).append(node)
        scopes = [main]
        for scope in scopes:
            nodes = members.get(scope, [])
            self._enter(_Cutter(nodes, inputs, hosts).stretches(), nodes, self.of_scope[scope])
            for node in nodes:
                for name, body in node.attrs.items():
                    if isinstance(body, Scope):
                        self.of_scope[body] = self._add(
                            self.of_node[node], f"{node.op_type} · {name}", "body"
                        )
                        scopes.append(body)

    def _add(self, parent: int, name: str, kind: str) -> int:
        self.groups.append(Group(parent, name, kind))
        return len(self.groups) - 1

    def _enter(self, stretches: Sequence[_Stretch], nodes: list[Node], group: int) -> None:
        for each in stretches:
            if each.kind == "node":
                self.of_node[nodes[each.start]] = group
            else:
                self._enter(each.members, nodes, self._add(group, each.name, each.kind))


class _Cutter:
    """Cuts the nodes of one graph or body into stretches."""

    def __init__(
        self, nodes: list[Node], inputs: Mapping[Node, Sequence[Value | None]], guests: Container[Node]
    ) -> None:
        self.nodes = nodes
        self.paths: list[tuple[str, ...]] = []
        for node in nodes:  # exporters leave some nodes unnamed, in the midst of their module
            own = () if node in guests else module_path(node)
            self.paths.append(own or (self.paths[-1] if self.paths else ()))
        for i in reversed(range(len(nodes) - 1)):
            if nodes[i] in guests:  # it stands just before its reader, and joins that one's module
                self.paths[i] = self.paths[i + 1]
        place = {node: i for i, node in enumerate(nodes)}
        last_use = {
            place[value.producer]: i
            for i, node in enumerate(nodes)
            for value in present(inputs[node])
            if value.producer in place
        }
        change = [0] * (len(nodes) + 1)
        for made, used in last_use.items():
            change[made + 1] += 1
            change[used + 1] -= 1
        self.crossing = list(itertools.accumulate(change))  # how many tensors cross a cut before each node

    def stretches(self) -> Sequence[_Stretch]:
        return self._members(0, len(self.nodes), 0, MOST_MEMBERS)

    def _members(self, start: int, stop: int, depth: int, most: int) -> Sequence[_Stretch]:
        if stop - start <= UNGROUPED:
            return [_Stretch(i, i + 1) for i in range(start, stop)]
        members: list[_Stretch] = []
        for name, run in itertools.groupby(range(start, stop), lambda i: self.paths[i][depth : depth + 1]):
            places = list(run)
            if not name or len(places) < SMALLEST_MODULE:
                members += [_Stretch(i, i + 1) for i in places]
            elif len(places) > 0.9 * (stop - start):  # a wrapper, which would be one more click and no help
                members += self._members(places[0], places[-1] + 1, depth + 1, most)
            else:
                inner = self._members(places[0], places[-1] + 1, depth + 1, MOST_IN_MODULE)
                members.append(_Stretch(places[0], places[-1] + 1, name[0], "module", inner))
        if len(members) > most:
            members = self._without_long_runs(members)
        while len(members) > most:
            members = self._parts(members)
        return members

    def _without_long_runs(self, members: list[_Stretch]) -> list[_Stretch]:
        """Gather the loose nodes between modules first, so that the modules may stay in sight."""
        gathered = []
        for is_loose, run in itertools.groupby(members, lambda each: each.kind == "node"):
            stretches = list(run)
            gathered += self._parts(stretches) if is_loose and len(stretches) >= PART // 2 else stretches
        return gathered

    def _parts(self, members: list[_Stretch]) -> list[_Stretch]:
        """Cut where the fewest tensors cross, which is between the blocks of most networks."""
        parts = []
        first = 0
        while first < len(members):
            end = len(members)
            if end - first > PART * 3 // 2:
                choices = range(first + PART // 2, min(first + PART * 3 // 2, end - PART // 3))
                costs = {i: (self.crossing[members[i].start], abs(i - first - PART)) for i in choices}
                end = min(costs, key=costs.__getitem__)
            start, stop = members[first].start, members[end - 1].stop
            parts.append(_Stretch(start, stop, self._part_name(start, stop), "part", members[first:end]))
            first = end
        return parts

    def _part_name(self, start: int, stop: int) -> str:
        paths = self.paths[start:stop]
        shared = len(os.path.commonprefix(paths))
        if names := [path[shared] for path in paths if len(path) > shared]:
            return " … ".join(dict.fromkeys([names[0], names[-1]]))
        commonest = Counter(node.op_type for node in self.nodes[start:stop]).most_common(3)
        return ", ".join(op for op, _ in commonest)
