"""Finds a pattern in a graph, in time linear in the graph.

Each sink of the pattern is matched backwards, from consumer to producer, which needs no search. These
cones are indexed by the values that they share with the other cones, and joined by looking them up.
So nothing walks the users of a value, however many it has.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from optimizer.ir.calls import AXIS_ATTRIBUTES, fingerprint, identity
from optimizer.ir.graph import Graph, Node
from optimizer.passes.rules.binding import Match, escape, place
from optimizer.passes.rules.pattern import Pattern, PatternNode, Ref

# A pattern of many commutative nodes has exponentially many orders of operands.
_PLACEMENTS_PER_CONE = 5000
# Partners that fit and are then refused could make the search quadratic, so they have a budget.
_FIRST_TRIES = 2000
_TRIES_PER_NODE = 2


class _Link(NamedTuple):
    """A cone, and the names that it shares with the cones matched before it."""

    sink: PatternNode
    values: tuple[str, ...]
    attrs: tuple[str, ...]


class Matcher:
    """Visits the nodes one by one, and finds each match at the last of its sinks.

    The graph may change in between: an indexed cone is matched again before it is used.
    """

    def __init__(self, pattern: Pattern, graph: Graph) -> None:
        self.pattern = pattern
        self.graph = graph
        self.gave_up = False  # a limit cut a search short
        self._plans = {sink: _plan(pattern, sink) for sink in pattern.cones}
        self._links = list(dict.fromkeys(link for plan in self._plans.values() for link in plan))
        self._sound: dict[Hashable, list[Node]] = {}
        self._filed: set[tuple[Hashable, Node]] = set()
        self._latest: dict[Hashable, deque[Node]] = {}  # sound or not: partners for near misses
        self._tries = _FIRST_TRIES

    def matches(self, node: Node) -> Iterator[Match]:
        """Matches and near misses that have `node` as a sink, and no sink that is yet to be seen."""
        self._tries += _TRIES_PER_NODE * (len(self._plans) - 1)
        cones = [(sink, cone) for sink in self._plans for cone in self._extend(Match(), sink, node)]
        for sink, cone in cones:
            self._file(sink, cone)
        for sink, cone in cones:
            yield from self._join(cone, self._plans[sink])

    def _extend(self, start: Match, sink: PatternNode, node: Node) -> Iterator[Match]:
        """`start`, with the cone of `sink` placed at `node`."""
        cone = [wanted for wanted in self.pattern.cones[sink] if wanted not in start.placed]
        stack = [place(start, self.pattern, sink, node, self.graph)]
        for _ in range(_PLACEMENTS_PER_CONE):
            while stack and (match := next(stack[-1], None)) is None:
                stack.pop()
            if not stack or match is None:
                return
            if len(stack) == len(cone):
                yield match
                continue
            wanted = cone[len(stack)]
            value = next((match[name] for name in wanted.outputs if name in match.values), None)
            if value and value.producer and value.producer.op == wanted.op:
                stack.append(place(match, self.pattern, wanted, value.producer, self.graph))
            elif value and len(match.placed) >= max(2, len(self.pattern.nodes) / 2):
                origin = f"comes from {value.producer.op}" if value.producer else "comes from no node"
                match.differs(f"{value.name} {origin}, and the rule needs {wanted.op}")
                yield match
        self.gave_up = True

    def _is_sound(self, match: Match) -> bool:
        return not match.flaw and not (self._links and escape(match, self.pattern))

    def _file(self, sink: PatternNode, cone: Match) -> None:
        node = cone.placed[sink]
        for link in self._links:
            if link.sink is sink:
                loose, exact = _keys(link, cone)
                if node not in (latest := self._latest.setdefault(loose, deque(maxlen=2))):
                    latest.append(node)
                if (exact, node) not in self._filed and self._is_sound(cone):
                    self._filed.add((exact, node))
                    self._sound.setdefault(exact, []).append(node)

    def _join(self, match: Match, plan: list[_Link]) -> Iterator[Match]:
        if not plan:
            yield match
            return
        for partner in self._partners(match, plan[0]):
            for extended in self._extend(match, plan[0].sink, partner):
                yield from self._join(extended, plan[1:])

    def _partners(self, match: Match, link: _Link) -> Iterator[Node]:
        """The nearest first."""
        loose, exact = _keys(link, match)
        is_sound = self._is_sound(match)
        sound = self._sound.get(exact, []) if is_sound else []
        for index in reversed(range(len(sound))):
            if not sound[index].alive:
                del sound[index]
            elif sound[index] not in match.placed.values():
                if self._tries <= 0:
                    self.gave_up = True
                    return
                self._tries -= 1
                yield sound[index]
        others = [n for n in self._latest.get(loose, ()) if n.alive and n not in match.placed.values()]
        yield from [node for node in others if not is_sound or (exact, node) not in self._filed][-1:]


def _keys(link: _Link, match: Match) -> tuple[Hashable, Hashable]:
    """What a partner must share with the match: without the attributes, and with them."""
    scope = next(iter(match.placed.values())).scope
    loose = (link, scope, *(identity(match.values.get(name)) for name in link.values))
    return loose, (loose, *(fingerprint(match.attrs.get(name)) for name in link.attrs))


def _plan(pattern: Pattern, first: PatternNode) -> list[_Link]:
    """The other cones, each next one sharing as many values as it can with those before it."""
    names = {sink: _names(pattern, cone) for sink, cone in pattern.cones.items()}
    values, attrs = names.pop(first)
    plan = []
    while names:
        sink = max(names, key=lambda sink: len(names[sink][0] & values))
        more_values, more_attrs = names.pop(sink)
        plan.append(_Link(sink, tuple(sorted(values & more_values)), tuple(sorted(attrs & more_attrs))))
        values, attrs = values | more_values, attrs | more_attrs
    return plan


def _names(pattern: Pattern, cone: list[PatternNode]) -> tuple[set[str], set[str]]:
    """The values and attributes that a cone binds. Axes are left out, since one has two spellings."""
    values = {name for node in cone for name in (*node.inputs, *node.outputs) if name}
    constants = [node for name, node in pattern.constants.items() if name in values]
    refs = [(k, v.name) for node in cone + constants for k, v in node.attrs.items() if isinstance(v, Ref)]
    attrs = {ref for _, ref in refs} - {ref for key, ref in refs if key in AXIS_ATTRIBUTES}
    return values - set(pattern.constants), attrs
