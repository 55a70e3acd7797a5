"""Where a node came from, and what became of it."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from optimizer.graph import Node, Value
from optimizer.trace import Presence, Rewire, Step, Trace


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
        self._stand_ins: dict[int, Value] = {}
        self._junctions = itertools.count(-1, -1)  # between generations, so that n → m costs n + m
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
        for old, new in step.replaced:
            if old.producer is not None and verbs.get(old.producer.key) == "removed":
                self._stand_ins[old.producer.key] = new
        for parents, children in _handovers(step):
            junction = next(self._junctions)
            self._parents[junction] = [node.key for node in parents]
            self._children[junction] = [node.key for node in children]
            for node in children:
                self._parents.setdefault(node.key, []).append(junction)
            for node in parents:
                self._children.setdefault(node.key, []).append(junction)

    def _fate(self, key: int, heirs: list[Node]) -> str:
        if key not in self._removed:
            edits = sum(event.verb == "edited" for event in self._events.get(key, ()))
            how = f"edited {'once' if edits == 1 else f'{edits} times'}" if edits else "unedited"
            return f"It is in the final model, {how}."
        gone = f"Step {self._removed[key].index} removed it"
        stand_in = self._stand_ins.get(key)
        if heirs:
            more = f" and {len(heirs) - 3} more" if heirs[3:] else ""
            return f"{gone}; its work went to {', '.join(f'`{node.label}`' for node in heirs[:3])}{more}."
        if stand_in is None:
            return f"{gone}; nothing needed its result any more."
        if stand_in.const:
            return f"{gone}; its result became a constant."
        source = stand_in.producer.label if stand_in.producer else stand_in.name
        return f"{gone}; its users read `{source}` instead."


def _handovers(step: Step) -> Iterator[tuple[list[Node], list[Node]]]:
    """Groups of (nodes that had some work, nodes that took it over).

    A step says only which value replaced which. So the nodes that it made upstream of a new value
    descend from those that it removed upstream of the old one. Each is claimed by the first such pair,
    which keeps the far ends of a large region apart.
    """
    inputs = {change.node: change.inputs for change in step.changes if isinstance(change, Presence)}
    went, came = dict.fromkeys(step.removed), dict.fromkeys(step.added)

    def claim(value: Value | None, pool: dict[Node, None]) -> list[Node]:
        found: list[Node] = []
        stack = [value]
        while stack:
            node = top.producer if (top := stack.pop()) else None
            if node is not None and node in pool:
                del pool[node]
                found.append(node)
                stack += inputs[node]
        return found

    # Where one node is edited, it has taken in what went. In a region, that has cancelled out.
    absorber = [step.edited[0][1]] if len(step.edited) == 1 else []
    moves = [(change.old, change.new) for change in step.changes if isinstance(change, Rewire)]
    moves += [pair for old, new in step.edited for pair in zip(inputs[old], inputs[new], strict=False)]
    orphans: list[Node] = []
    for old, new in [*step.replaced, *moves]:
        parents, children = claim(old, went), claim(new, came)
        if not parents:
            orphans += children
        elif children or absorber:
            yield parents, children or absorber
        elif new and new.made_by(parents[0].op) and len(parents) == 1 and new not in inputs[parents[0]]:
            yield parents, [cast(Node, new.producer)]  # a duplicate gave way to its twin
    # What is left has moved, like a Transpose to the other end of a region, or is new altogether.
    for op in dict.fromkeys(node.op for node in (*orphans, *came)):
        namesakes = [node for node in step.removed if node.op == op]
        yield namesakes or list(step.matched), [node for node in (*orphans, *came) if node.op == op]


def _walk(start: int, edges: dict[int, list[int]], limit: int) -> list[int]:
    found = {start: None}
    queue = deque([start])
    while queue and len(found) < limit:
        for key in edges.get(queue.popleft(), [])[:limit]:
            if key not in found:
                found[key] = None
                queue.append(key)
    return [key for key in found if key > 0 and key != start]
