"""Where a node came from, and what became of it."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from optimizer.debug.history.handovers import Handover, handovers
from optimizer.engine.trace import Rewire, Step, Trace
from optimizer.ir.graph import Node


@dataclass(frozen=True)
class Event:
    step: Step
    verb: str  # added, edited, rewired, matched or removed


@dataclass(frozen=True)
class NodeHistory:
    node: Node  # in its last version
    events: tuple[Event, ...]
    is_original: bool
    survives: bool
    origins: tuple[Node, ...]  # nodes of the file that it stands for, other than itself
    heirs: tuple[Node, ...]  # nodes of the final model that do its work, if it was removed
    fate: str  # what became of it, as a sentence


class History:
    """An index over a finished trace. A node is known by its `key`, which edits do not change."""

    def __init__(self, trace: Trace) -> None:
        self._originals = {node.key: node for node in trace.first_nodes}
        self._latest = dict(self._originals)
        self._events: dict[int, list[Event]] = {}
        self._removed: dict[int, Step] = {}
        self._parents: dict[int, list[int]] = {}
        self._children: dict[int, list[int]] = {}
        self._handovers: dict[int, Handover] = {}
        self._junctions = itertools.count(-1, -1)  # virtual nodes, so that n → m takes n + m edges
        for step in list(trace.steps):
            self._enter(step)

    def __iter__(self) -> Iterator[int]:
        return iter(self._latest)

    def __contains__(self, key: int) -> bool:
        return key in self._latest

    def of(self, key: int, limit: int = sys.maxsize) -> NodeHistory:
        """`limit` bounds the search for relatives, for a caller that asks about every node."""
        origins = [self._originals[k] for k in _walk(key, self._parents, limit) if k in self._originals]
        heirs = [self._latest[k] for k in _walk(key, self._children, limit) if k not in self._removed]
        survives = key not in self._removed
        return NodeHistory(
            self._latest[key],
            tuple(self._events.get(key, ())),
            key in self._originals,
            survives,
            tuple(sorted(origins, key=lambda node: node.position)),
            () if survives else tuple(heirs),
            self._fate(key, heirs),
        )

    def _enter(self, step: Step) -> None:
        verbs = {node.key: "matched" for node in step.matched}
        verbs |= {c.node.key: "rewired" for c in step.changes if isinstance(c, Rewire)}
        verbs |= {node.key: "edited" for node, _ in step.edited}
        verbs |= {node.key: "removed" for node in step.removed}
        verbs |= {node.key: "added" for node in step.added}
        self._latest |= {node.key: node for node in (*step.added, *(new for _, new in step.edited))}
        self._removed |= {node.key: step for node in step.removed}
        for key, verb in verbs.items():
            if key in self._latest:  # not a node that the step made and dropped again
                self._events.setdefault(key, []).append(Event(step, verb))
        for handover in handovers(step):
            self._handovers |= {node.key: handover for node in handover.nodes}
            if handover.takers:
                junction = next(self._junctions)
                self._parents[junction] = [node.key for node in handover.nodes]
                self._children[junction] = [node.key for node in handover.takers]
                for node in handover.takers:
                    self._parents.setdefault(node.key, []).append(junction)
                for node in handover.nodes:
                    self._children[node.key] = [junction]

    def _fate(self, key: int, heirs: list[Node]) -> str:
        if key not in self._removed:
            edits = sum(event.verb == "edited" for event in self._events.get(key, ()))
            how = f"edited {'once' if edits == 1 else f'{edits} times'}" if edits else "unedited"
            return f"It is in the final model, {how}."
        fate = self._removal(key, "it")
        if heirs or not self._handovers[key].takers:
            return fate
        # The nodes that took over were removed too, so follow one of them to its end.
        last = self._handovers[key].takers[0]
        while last.key in self._removed and (takers := self._handovers[last.key].takers):
            last = takers[0]
        return f"{fate} {self._removal(last.key, f'`{last.label}`')}" if last.key in self._removed else fate

    def _removal(self, key: int, subject: str) -> str:
        handover = self._handovers[key]
        names = ", ".join(f"`{node.label}`" for node in handover.takers[:3])
        more = f" and {len(handover.takers) - 3} more" if handover.takers[3:] else ""
        return (
            f"Step {self._removed[key].index} removed {subject}; {f'{handover.words} {names}'.strip()}{more}."
        )


def _walk(start: int, edges: dict[int, list[int]], limit: int) -> list[int]:
    found = {start: None}
    queue = deque([start])
    while queue and len(found) < limit:
        for key in edges.get(queue.popleft(), [])[:limit]:
            if key not in found:
                found[key] = None
                queue.append(key)
    return [key for key in found if key > 0 and key != start]
