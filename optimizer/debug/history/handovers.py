"""What one step did with the work of each node that it removed.

Rules do not record this. It is inferred from the edges, and from which value replaced which.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from onnx import TensorProto

from optimizer.algorithms import reachable
from optimizer.engine.trace import Presence, Rewire, Step
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.traits import REARRANGING, SIZE_READERS

_UNNEEDED = "nothing needed its result any more"


@dataclass(frozen=True)
class Handover:
    """Nodes that were removed together, with the nodes that took over or else what happened to them."""

    nodes: Sequence[Node]
    takers: Sequence[Node] = ()
    words: str = "its work went to"  # the takers' names follow, if there are any


def handovers(step: Step) -> Iterator[Handover]:
    """Each removed node is in exactly one."""
    return (each for each in _Attribution(step).read() if each.nodes)


class _Attribution:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.equal = dict(step.replaced)
        self.pending = dict.fromkeys(step.removed)  # removed nodes that are not yet attributed
        self.crossers: set[Node] = set()  # see `crossings`
        self.matched = set(step.matched)
        self.former = {new: old for old, new in step.edited}
        self.added = set(step.added)
        self.fresh = {*self.added, *self.former}
        self.rewires = [change for change in step.changes if isinstance(change, Rewire)]
        # Old nodes as they were wired before the step, and new ones as they are after it.
        self.inputs = {c.node: list(c.inputs) for c in step.changes if isinstance(c, Presence)}
        for change in reversed(self.rewires):
            if change.node in self.inputs and change.node not in self.fresh:
                self.inputs[change.node][change.slot] = change.old
        for change in self.rewires:
            if change.node in self.fresh:
                self.inputs[change.node][change.slot] = change.new

    def read(self) -> Iterator[Handover]:
        yield Handover(
            self.take(n for n in self.pending if n.op == "Constant"), words="it is stored as a constant"
        )
        yield from self.branches()
        yield from self.crossings()
        for old, new in self.step.replaced:
            yield from self.replacement(old, self.latest(new))
        for before, after in self.step.edited:
            yield from self.operands(before, after)
        for change in self.rewires:
            if change.old and change.new:
                yield from self.replacement(change.old, change.new)
        yield Handover(list(self.pending), words=_UNNEEDED)

    def branches(self) -> Iterator[Handover]:
        for owner in [node for node in self.pending if node.bodies and node.output in self.equal]:
            dropped = self.take(
                n for n in self.pending if any(body.encloses(n.scope) for body in owner.bodies)
            )
            yield Handover(dropped, words=f"it was in a branch of `{owner.label}` that is not taken")
            makers = _producers(self.equal.get(value) for value in owner.outputs)
            takers = [node for node in makers if node in self.fresh]
            words = f"one of its branches took its place{', ending in' if takers else ''}"
            yield Handover(self.take([owner]), takers, words)

    def crossings(self) -> Iterator[Handover]:
        """Transposes or Reshapes that moved across operators. The crossed operators took over no work."""
        edited = self.step.edited
        passes = any(self.reads_other(*pair) and self.writes_other(*pair) for pair in edited)
        if not (passes or "region" in self.step.details):
            return
        data = {node for node in self.pending if _moves_data(node, self.inputs[node])}
        movers = {node for node in data if node.op in REARRANGING}
        crossed = [*(old for old, _ in edited), *(n for n in self.pending if n in data and n not in movers)]
        entries = self.upstream((v for node in crossed for v in self.inputs[node]), movers.__contains__)
        exits = [node for node in self.pending if node in movers and node not in entries]
        gone = self.take([*entries, *exits])
        self.crossers = set(gone)
        takers = [n for n in self.step.added if n.op in REARRANGING and _moves_data(n, self.inputs[n])]
        if not (entries and exits):  # it may have ended in an operator, such as a MatMul's weights
            is_passed = self.writes_other if entries else self.reads_other
            ends = [new for old, new in edited if not is_passed(old, new) and self.is_altered(new)]
            if takers or ends:
                yield Handover(gone, takers + ends)
                return
        if len(takers) >= len(gone):
            yield Handover(gone, takers)
        else:
            yield Handover(gone, takers, _cancelled(gone) + (", but for" if takers else ""))

    def replacement(self, old: Value, new: Value) -> Iterator[Handover]:
        """The nodes that were removed upstream of a replaced value."""
        while old.producer and old.producer in self.crossers:
            old = present(self.inputs[old.producer])[0]
        top = old.producer
        if top is None or top not in self.pending:
            return
        group = self.upstream([old], lambda n: n is top or (n in self.pending and n.output not in self.equal))
        if new.const:
            yield from self.folded(group, new)
        elif new.producer and new.producer in self.fresh:
            makers = self.upstream([new], (self.added if self.crossers else self.fresh).__contains__)
            yield Handover(self.take(group), [n for n in makers if self.is_altered(n)] or [new.producer])
        elif len(between := self.between(new, group)) > 1:
            yield Handover(self.take(between), words=_cancelled(between))
        elif (twin := new.made_by(top.op)) in self.matched and twin and not between:
            yield Handover(self.take([top]), [twin])
        else:
            source = new.producer.label if new.producer else new.name
            yield Handover(self.take([top]), words=f"its users read `{source}` instead")

    def operands(self, old: Node, new: Node) -> Iterator[Handover]:
        """The nodes that were removed upstream of an edited node."""
        ours, theirs = self.inputs[old], self.inputs[new]
        if len(ours) != len(theirs):
            if not set(present(theirs)) <= set(ours):  # or else it has only dropped some
                yield Handover(self.take(self.upstream(ours, self.pending.__contains__)), [new])
            return
        if sum(map(_is_constant, theirs)) <= sum(map(_is_constant, ours)):  # they may have changed places
            ours, theirs = (sorted(values, key=_is_constant) for values in (ours, theirs))
        for before, after in zip(ours, theirs, strict=True):
            if after and (group := self.upstream([before], self.pending.__contains__)):
                if after.const and after not in ours:
                    yield from self.folded(group, after)
                else:
                    yield Handover(self.take(group), self.upstream([after], self.added.__contains__) or [new])

    def folded(self, group: list[Node], constant: Value) -> Iterator[Handover]:
        yield Handover(self.take(group[:1]), words="its result became a constant")
        yield Handover(self.take(group[1:]), words=f"it was folded into the constant `{constant.name}`")

    def take(self, nodes: Iterable[Node]) -> list[Node]:
        taken = [node for node in dict.fromkeys(nodes) if node in self.pending]
        for node in taken:
            del self.pending[node]
        return taken

    def upstream(self, values: Iterable[Value | None], is_member: Callable[[Node], bool]) -> list[Node]:
        """The members that make these values, then those that feed them, and so on."""
        starts = filter(is_member, _producers(values))
        return list(reachable(starts, lambda node: filter(is_member, _producers(self.inputs[node]))))

    def between(self, source: Value, group: list[Node]) -> list[Node]:
        """The nodes of a group that lie downstream of `source`."""
        reached, found = {source}, []
        for node in reversed(group):
            inputs = present(self.inputs[node])
            if node.op not in SIZE_READERS and not reached.isdisjoint([*inputs, *map(self.latest, inputs)]):
                reached.update(node.outputs)
                found.append(node)
        if found or group[0].op not in REARRANGING:
            return found
        # The first of a chain stays where others read it too.
        members = {node for node in group if node.op in REARRANGING and _moves_data(node, self.inputs[node])}
        return self.upstream(group[0].outputs, members.__contains__)

    def latest(self, value: Value) -> Value:
        """What stands for a value at the end of the step."""
        for _ in self.equal:
            if value not in self.equal or value.producer in self.fresh:
                break
            value = self.equal[value]
        return value

    def reads_other(self, old: Node, new: Node) -> bool:
        same = {each for value in present(self.inputs[old]) for each in (value, self.latest(value))}
        return any(not value.const and value not in same for value in present(self.inputs[new]))

    def writes_other(self, old: Node, new: Node) -> bool:
        return not any(self.equal.get(a) is b for a, b in zip(old.outputs, new.outputs, strict=False))

    def is_altered(self, node: Node) -> bool:
        """Whether it is new, or differs in more than the tensors that it reads."""
        if (old := self.former.get(node)) is None:
            return True
        ours, theirs = ([v.const for v in present(self.inputs[n]) if v.const] for n in (old, node))
        return (old.op, old.attrs, ours) != (node.op, node.attrs, theirs)


def _producers(values: Iterable[Value | None]) -> Collection[Node]:
    return dict.fromkeys(value.producer for value in present(values) if value.producer)


def _is_constant(value: Value | None) -> bool:
    return value is not None and value.const is not None


def _moves_data(node: Node, inputs: Sequence[Value | None]) -> bool:
    """Whether it works on activations, and not on weights or sizes."""
    holds_sizes = node.output.dtype in (TensorProto.INT64, TensorProto.INT32) and node.output.rank in (0, 1)
    return not holds_sizes and not all(value.const for value in present(inputs))


def _cancelled(nodes: Sequence[Node]) -> str:
    if len(nodes) == 2:
        return f"`{nodes[0].label}` and `{nodes[1].label}` cancelled out"
    return f"it and {len(nodes) - 1} others cancelled out" if nodes[1:] else "it cancelled out"
