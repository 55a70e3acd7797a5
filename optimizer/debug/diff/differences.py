"""The outcome of a comparison: what was removed, added and changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from optimizer.algorithms import grouped
from optimizer.analysis.samples.ports import Port
from optimizer.debug.diff.alignment import Aligner
from optimizer.debug.diff.edits import Edits, described
from optimizer.debug.diff.fingerprints import Fingerprints
from optimizer.debug.diff.outline import Item, Outline
from optimizer.engine.options import Options
from optimizer.files.loading import Source, load
from optimizer.ir.external import TensorSource
from optimizer.ir.graph import Graph, Node
from optimizer.ir.tensor import Tensor


@dataclass(frozen=True)
class Changed:
    before: Node
    after: Node
    edits: tuple[str, ...]


class Diff:
    def __init__(self, first: Graph, second: Graph, hides_weights: bool = False) -> None:
        """With `hides_weights` no text spells out a weight, so that it can go into a shared file."""
        prints = Fingerprints()
        ours, theirs = _keys(*([value.name for value in graph.fed_inputs()] for graph in (first, second)))
        self.a, self.b = a, b = Outline(first, prints, ours), Outline(second, prints, theirs)
        self.inputs, self.outputs = _paired(a.inputs, b.inputs), _paired(a.outputs, b.outputs)
        self.partner = Aligner(a, b).run([*self.outputs, *self.inputs])
        self.removed = [node for node, item in a.of_node.items() if item not in self.partner]
        self.added = [node for node, item in b.of_node.items() if item not in self.partner]
        edits = Edits(a, b, self.partner, hides_weights)
        self.changed = [
            Changed(node, other.node, tuple(found))
            for node, item in a.of_node.items()
            if (other := self.partner.get(item)) and other.node and (found := edits.between(item, other))
        ]
        self.same = len(a.of_node) - len(self.removed) - len(self.changed)
        self.model_edits = [
            *(f"the output `{x.label}`: {edit}" for x, y in self.outputs for edit in edits.between(x, y)),
            *self._port_edits("input", self.inputs, a.inputs, b.inputs),
            *self._port_edits("output", self.outputs, a.outputs, b.outputs),
            *_opset_edits(first, second),
            *_unused_edits(first, second),
        ]

    @property
    def status(self) -> int:
        return int(bool(self.removed or self.added or self.changed or self.model_edits))

    @property
    def headline(self) -> str:
        if not self.status:
            return f"The models are the same, names and order aside: {self.same:,} nodes and their weights."
        counts = f"{len(self.removed):,} removed, {len(self.added):,} added, {len(self.changed):,} changed"
        return f"The models differ. Nodes: {counts}, {self.same:,} the same."

    def lines(self) -> list[str]:
        def cause(change: Changed) -> Hashable:
            """A weight that many nodes share is one change."""
            is_weight = all(edit.startswith("the constant `") for edit in change.edits)
            return change.edits if is_weight else change.before

        changed = [
            f"~ {titled(group[0].before)}{f' and {len(group) - 1} more' if group[1:] else ''}: "
            + "; ".join(group[0].edits)
            for group in grouped(self.changed, cause).values()
        ]
        tallied = {"Removed": self.removed, "Added": self.added, "Changed": [c.before for c in self.changed]}
        return [
            *(f"- {titled(node)}" for node in self.removed),
            *(f"+ {titled(node)}" for node in self.added),
            *changed,
            *(f"~ {edit}" for edit in self.model_edits),
            *(f"{title}: {tally(nodes)}" for title, nodes in tallied.items() if len(nodes) > 5),
            self.headline,
        ]

    def _port_edits(
        self, kind: str, pairs: list[tuple[Item, Item]], ours: list[Item], theirs: list[Item]
    ) -> Iterator[str]:
        paired = {item for pair in pairs for item in pair}
        yield from (f"the {kind} `{item.label}` is gone" for item in ours if item not in paired)
        yield from (f"the {kind} `{item.label}` is new" for item in theirs if item not in paired)
        if [y for _, y in pairs] != [item for item in theirs if item in paired]:
            yield f"the {kind}s are in another order"
        old, new = ({i.name: Port.of(i) for i in getattr(o.graph.main.proto, kind)} for o in (self.a, self.b))
        for x, y in pairs:
            if _form(old[x.label]) != _form(new[y.label]):
                yield f"the {kind} `{x.label}` {old[x.label]} → {new[y.label]}"


def diff_files(a: Source, b: Source) -> Diff:
    return Diff(load(a, Options()), load(b, Options()))


def tally(nodes: list[Node]) -> str:
    return ", ".join(f"{count} {op}" for op, count in Counter(n.op_type for n in nodes).most_common())


def _keys(ours: list[str], theirs: list[str]) -> tuple[dict[str, Hashable], dict[str, Hashable]]:
    """What identifies an input or output: its name where both models use it, or else its place."""
    shared = set(ours) & set(theirs)
    if len(ours) == len(theirs) and len(shared) < len(set(ours)):
        shared = set()  # renamed, and some of the new names happen to be old ones

    def keys(names: list[str]) -> dict[str, Hashable]:
        places = {name: place for place, name in enumerate(name for name in names if name not in shared)}
        return {name: places.get(name, name) for name in names}

    return keys(ours), keys(theirs)


def _paired(ours: list[Item], theirs: list[Item]) -> list[tuple[Item, Item]]:
    old, new = _keys([item.label for item in ours], [item.label for item in theirs])
    others = grouped(reversed(theirs), lambda item: new[item.label])
    return [(item, others[old[item.label]].pop()) for item in ours if others.get(old[item.label])]


def _form(port: Port) -> Hashable:
    sizes = None if port.dims is None else tuple(size if isinstance(size, int) else "" for size in port.dims)
    return port.dtype, sizes


def _opset_edits(first: Graph, second: Graph) -> Iterator[str]:
    used = [{node.domain for node in graph.nodes()} | {""} for graph in (first, second)]
    for domain in sorted(used[0] & used[1]):
        if (old := first.opsets.get(domain)) != (new := second.opsets.get(domain)):
            yield f"the opset {f'of {domain} ' if domain else ''}{old} → {new}"


def _unused_edits(first: Graph, second: Graph) -> Iterator[str]:
    ours, theirs = _unused(first), _unused(second)
    for here, there, fate in ((ours, theirs, "gone"), (theirs, ours, "new")):
        lone = [each for key, each in here.items() if key not in there]
        if lone:
            name, tensor = lone[0]
            more = f", and so are {len(lone) - 1} more" if lone[1:] else ""
            yield f"the unused constant `{name}` {described(tensor)} is {fate}{more}"


def _unused(graph: Graph) -> dict[Hashable, tuple[str, Tensor]]:
    values = [node.output for node in graph.nodes() if node.op == "Constant"]
    found = [(value.name, value.const) for value in values if value.const and not value.is_used]
    found += [(value.name, tensor) for value, tensor in graph.overridable.items() if not value.is_used]
    read = {value.name for node in graph.nodes() for value in node.inputs if value}
    read |= {value.name for value in (*graph.main.inputs, *graph.main.outputs)}
    for scope in (body for node in graph.nodes() for body in node.bodies):
        read |= {value.name for value in scope.outputs}
    stored = [t for t in graph.proto.graph.initializer if t.name not in read and not t.external_data]
    source = TensorSource(aside=graph.aside)
    found += [(proto.name, source.tensor(proto, proto.name)) for proto in stored]
    return {tensor.fingerprint(): (name, tensor) for name, tensor in found}


def titled(node: Node) -> str:
    perm = f" {list(node.attrs['perm'])}" if node.op == "Transpose" and "perm" in node.attrs else ""
    return f"{node.op_type}{perm} `{node.label}`"
