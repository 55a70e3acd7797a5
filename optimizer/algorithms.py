"""Grouping, union-find and breadth-first search over any hashable items."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def clusters(items: Sequence[T], ties: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """Groups the items that share a tie, directly or through others. Each group keeps the given order."""
    parent = {item: item for item in items}

    def root(item: T) -> T:
        while parent[item] is not item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    holders: dict[Hashable, T] = {}
    for item in items:
        for tie in ties(item):
            parent[root(item)] = root(holders.setdefault(tie, item))
    return list(grouped(items, root).values())


def reachable(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The starts and all that they lead to, each once and breadth first."""
    queue = list(dict.fromkeys(starts))
    seen = set(queue)
    for item in queue:
        yield item
        queue += (fresh := [other for other in dict.fromkeys(successors(item)) if other not in seen])
        seen.update(fresh)
