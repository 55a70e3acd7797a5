"""Minimum cut by Dinic's algorithm. Capacities are Python integers, so costs can be lexicographic."""

from __future__ import annotations

SOURCE, SINK = 0, 1


class Network:
    def __init__(self) -> None:
        self._edges: list[list[int]] = [[], []]
        # Edge e and its reverse e ^ 1 lie side by side.
        self._heads: list[int] = []
        self._room: list[int] = []

    def vertex(self) -> int:
        self._edges.append([])
        return len(self._edges) - 1

    def edge(self, tail: int, head: int, capacity: int) -> None:
        """The cut pays `capacity` if `tail` ends on the source's side and `head` does not."""
        if tail != head:
            self._edges[tail].append(len(self._heads))
            self._edges[head].append(len(self._heads) + 1)
            self._heads += (head, tail)
            self._room += (capacity, 0)

    def source_side(self) -> set[int]:
        """The smallest source side of all minimum cuts."""
        while SINK in (levels := self._levels()):
            self._saturate(levels)
        return set(levels)

    def _levels(self) -> dict[int, int]:
        levels = {SOURCE: 0}
        queue = [SOURCE]
        for vertex in queue:
            for edge in self._edges[vertex]:
                if self._room[edge] and (head := self._heads[edge]) not in levels:
                    levels[head] = levels[vertex] + 1
                    if head != SINK:
                        queue.append(head)
        return levels

    def _saturate(self, levels: dict[int, int]) -> None:
        """Push flow along level paths. The sink counts at any level, which saves a phase per distance."""
        heads, room = self._heads, self._room
        untried = {vertex: list(self._edges[vertex]) for vertex in levels}
        path: list[int] = []
        while True:
            vertex = heads[path[-1]] if path else SOURCE
            if vertex == SINK:
                flow = min(room[edge] for edge in path)
                for edge in path:
                    room[edge] -= flow
                    room[edge ^ 1] += flow
                del path[next(at for at, edge in enumerate(path) if not room[edge]) :]
                continue
            edges, level = untried[vertex], levels[vertex] + 1
            while edges and not (
                room[edges[-1]] and (heads[edges[-1]] == SINK or levels.get(heads[edges[-1]]) == level)
            ):
                edges.pop()
            if edges:
                path.append(edges[-1])
            elif path:
                untried[heads[path.pop() ^ 1]].pop()
            else:
                return
