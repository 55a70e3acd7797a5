"""Dependency tracking: which results a change of the graph makes stale."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from itertools import filterfalse
from typing import Generic, TypeVar, cast

from optimizer.engine.trace import Change, Presence, Rebind
from optimizer.ir.graph import Node, Value
from optimizer.ir.view import Fact, GraphView, Shared

Key = TypeVar("Key", bound=Hashable)


class Tracker(Generic[Key]):
    """Maps facts to the results that were computed from them. `GraphView.record` collects the facts.

    A node and the readers of its output are separate facts. Otherwise a change in one of a thousand readers
    would make all the others stale, since each has looked at that node.
    """

    def __init__(self) -> None:
        self._facts: dict[Key, Collection[Fact]] = {}
        self._dependents: defaultdict[Fact, set[Key]] = defaultdict(set)

    def __contains__(self, key: Key) -> bool:
        return key in self._facts

    def watch(self, key: Key, facts: Collection[Fact]) -> None:
        """From now on `key` depends on these facts and no others. The collection is kept, not copied."""
        self.forget(key)
        self._facts[key] = facts
        for fact in facts:
            self._dependents[fact].add(key)

    def forget(self, key: Key) -> None:
        for fact in self._facts.pop(key, ()):
            self._dependents[fact].discard(key)

    def affected(self, facts: Iterable[Fact]) -> set[Key]:
        """The keys that depend on any of these facts."""
        return set().union(*filter(None, map(self._dependents.get, facts)))


def touched(changes: Iterable[Change], view: GraphView) -> set[Fact]:
    """The facts that these changes may have altered. The view must show the graph after them."""
    facts: set[Fact] = set()
    ends: list[Value | None] = []
    for change in changes:
        if not isinstance(change, Rebind):
            facts.add(change.node)
        ends += change.inputs if isinstance(change, Presence) else (change.old, change.new)
    values = set(filter(None, ends))
    # A `Shared` equals the plain tuple of its value, which `zip` makes several times faster.
    return facts.union(values, cast("Iterable[Shared]", zip(filterfalse(view.is_shared, values))))


def nodes_at(facts: Iterable[Fact]) -> set[Node]:
    """The nodes among these facts, and the producers of the values."""
    found = [fact.producer if type(fact) is Value else fact for fact in facts]
    return {each for each in found if type(each) is Node}
