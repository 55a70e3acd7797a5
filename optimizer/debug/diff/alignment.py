"""Matches the items of two outlines. Matches spread to neighbours, from the most reliable evidence on."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter

from optimizer.algorithms import grouped
from optimizer.debug.diff.outline import Item, Outline

Pair = tuple[Item, Item]
Key = Callable[[Item], Hashable]

# A search across nodes that only one model has is bounded, which keeps the whole linear.
_FARTHEST = 8
_MOST_VISITED = 48


class Aligner:
    def __init__(self, a: Outline, b: Outline) -> None:
        self.a, self.b = a, b
        self.partner: dict[Item, Item] = {}
        self.above: deque[Pair] = deque()
        self.below: deque[Pair] = deque()
        self.searches: list[tuple[Key, deque[Pair]]] = [
            (attrgetter(key), deque()) for key in ("exact", "similar", "kind")
        ]

    def run(self, interface: Iterable[Pair]) -> dict[Item, Item]:
        """The counterpart of each item that has one, in both directions."""
        for pair in interface:
            self.pair(*pair)
        self.spread()
        self.anchor(attrgetter("upstream"))
        self.pair_loose_ends("upstream")
        self.anchor(lambda item: item.exact if _has_weight(item) else None)
        # Names count only once the structure has shown that they were kept.
        pairs = [(x, self.partner[x]) for x in self.a.items if x.node and x in self.partner]
        for name in (_node_name, _value_name):
            if 2 * sum(name(x) is not None and name(x) == name(y) for x, y in pairs) >= len(pairs):
                self.anchor(name)
        self.anchor(attrgetter("downstream"))
        if _depth(self.a) == _depth(self.b):
            self.anchor(lambda item: (item.similar, item.depth) if item.is_layer else None)
            self.anchor(lambda item: (item.kind, item.depth) if item.is_layer else None)
        self.search()
        self.pair_loose_ends("skeleton")
        self.part_strays()
        return self.partner

    def pair_loose_ends(self, key: str) -> None:
        """Dead nodes cannot be reached from the outputs, so matching starts from their sinks."""
        ours, theirs = (
            [item for item in self.free(each.items) if not item.users] for each in (self.a, self.b)
        )
        for pair in _zipped(ours, theirs, attrgetter(key)):
            self.pair(*pair)
            self.spread()

    def part_strays(self) -> None:
        """Items in bodies are counterparts only if the owners are. An owner comes after its body."""
        for x in reversed(self.a.items):
            if (y := self.partner.get(x)) and x.owner and y.owner:
                owners = self.a.of_node[x.owner], self.b.of_node[y.owner]
                if self.partner.get(owners[0]) is not owners[1]:
                    del self.partner[x], self.partner[y]

    def free(self, items: Iterable[Item]) -> list[Item]:
        return [item for item in items if item not in self.partner]

    def pair(self, x: Item, y: Item) -> None:
        if x not in self.partner and y not in self.partner:
            self.partner[x], self.partner[y] = y, x
            for queue in (self.above, self.below, *(queue for _, queue in self.searches)):
                queue.append((x, y))

    def anchor(self, key: Key) -> None:
        """Pair the items whose key is unique on both sides."""
        ours, theirs = grouped(self.free(self.a.items), key), grouped(self.free(self.b.items), key)
        for shared, items in ours.items():
            if shared is not None and len(items) == 1 == len(theirs.get(shared, ())):
                self.pair(items[0], theirs[shared][0])
        self.spread()

    def spread(self) -> None:
        """Pair equal neighbours. Operands go first, since they are ordered and users are not."""
        while self.above or self.below:
            if self.above:
                x, y = self.above.popleft()
                for ours, theirs in zip(x.sources, y.sources, strict=False):
                    if ours and theirs and _are_alike(ours[0], theirs[0]):
                        self.pair(ours[0], theirs[0])
            else:
                self.pair_users(*self.below.popleft())

    def pair_users(self, x: Item, y: Item) -> None:
        def users(item: Item) -> dict[Hashable, list[Item]]:
            found: dict[Hashable, list[Item]] = {}
            for user, slot, output in item.users:
                if user not in self.partner:
                    found.setdefault((user.exact, slot, output), []).append(user)
            return found

        theirs = users(y)
        for key, ours in users(x).items():
            if len(ours) == 1 == len(theirs.get(key, ())) and not self.contradicts(ours[0], theirs[key][0]):
                self.pair(ours[0], theirs[key][0])

    def contradicts(self, x: Item, y: Item) -> bool:
        """Whether they read items that are already paired, but not with each other."""
        return any(
            p[0] in self.partner and q[0] in self.partner and self.partner[p[0]] is not q[0]
            for p, q in zip(x.sources[:_MOST_VISITED], y.sources, strict=False)
            if p and q
        )

    def search(self) -> None:
        """Around each pair, pair the nearest free items that agree; loosen the key only when stuck."""
        while work := next(((key, queue) for key, queue in self.searches if queue), None):
            key, queue = work
            x, y = queue.popleft()
            for step in (Item.producers, _users):
                if found := _nearest(self.reach(x, step), self.reach(y, step), key):
                    for pair in found:
                        self.pair(*pair)
                    queue.append((x, y))
                    self.spread()
                    break

    def reach(self, start: Item, step: Callable[[Item], Iterator[Item]]) -> dict[Item, int]:
        """Free items in one direction, by their distance."""
        found = dict.fromkeys(self.free(step(start)), 1)
        frontier = deque(itertools.islice(found, _MOST_VISITED))
        while frontier and len(found) < _MOST_VISITED:
            item = frontier.popleft()
            for other in self.free(itertools.islice(step(item), _MOST_VISITED)):
                if other not in found and found[item] < _FARTHEST:
                    found[other] = found[item] + 1
                    frontier.append(other)
        return found


def _nearest(ours: dict[Item, int], theirs: dict[Item, int], key: Key) -> list[Pair]:
    # A tool removes or inserts a run of nodes on one side. A match that is distant on both is chance.
    pairs = [(x, y) for x, y in _zipped(ours, theirs, key) if min(ours[x], theirs[y]) <= 2]
    least = min((ours[x] + theirs[y] for x, y in pairs), default=0)
    return [(x, y) for x, y in pairs if ours[x] + theirs[y] == least]


def _zipped(ours: Iterable[Item], theirs: Iterable[Item], key: Key) -> Iterator[Pair]:
    others = grouped(theirs, key)
    for shared, items in grouped(ours, key).items():
        yield from zip(items, others.get(shared, ()), strict=False)


def _users(item: Item) -> Iterator[Item]:
    return (user for user, _, _ in item.users)


def _depth(outline: Outline) -> int:
    return max((item.depth for item in outline.items), default=0)


def _are_alike(x: Item, y: Item) -> bool:
    return x.exact == y.exact or x.skeleton == y.skeleton


def _has_weight(item: Item) -> bool:
    return any(value is not None and value.const and value.const.size > 8 for value in item.operands)


def _node_name(item: Item) -> Hashable:
    return (item.kind, item.node.name) if item.node and item.node.name else None


def _value_name(item: Item) -> Hashable:
    return (item.kind, item.node.output.name) if item.node and item.node.outputs else None
