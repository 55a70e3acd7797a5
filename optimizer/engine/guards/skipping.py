"""`--skip-step`: leaves a step out for the whole run, and finds it again in another."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from optimizer.engine.trace import Change, Presence, Rebind, Trace
from optimizer.ir.graph import Node


class Site(NamedTuple):
    """Where a rule applies, in terms of the file's own nodes, so that it holds in every run."""

    root: Hashable
    nodes: frozenset[Hashable]

    def is_like(self, other: Site) -> bool:
        """Other options can make a step larger or smaller, or start it from its other end."""
        if self.root is None or other.root is None:
            return not self.nodes.isdisjoint(other.nodes)
        return self.root in other.nodes and other.root in self.nodes


@dataclass(frozen=True)
class Rewrite:
    """A skipped step, identified by its rule and site, since its number holds in one run only."""

    ordinal: int
    rule: str
    summary: str
    site: Site
    repeats: int  # the number of earlier steps of this rule at a similar site


class Skips:
    """The skips that one run was asked for, and those that it has made."""

    def __init__(self, wanted: Iterable[int | Rewrite], originals: Iterable[Node]) -> None:
        self.made: list[Rewrite] = []
        self.awaited = list(wanted)
        self._sites: dict[str, list[Site]] = {}  # of the steps so far, by rule
        self._banned: dict[str, set[Hashable]] = {}
        self._originals = {node.key for node in originals} if self.awaited else set()

    def bans(self, rule: str, root: Node | None, changes: Sequence[Change]) -> bool:
        """Whether these changes repeat a skipped step, perhaps from another root or on edited nodes."""
        return rule in self._banned and not self._banned[rule].isdisjoint(_targets(root, changes))

    def skips(
        self, ordinal: int, rule: str, summary: str, root: Node | None, changes: Sequence[Change]
    ) -> bool:
        """Whether this step is to be left out. Call it once for each step."""
        if not self.awaited:
            return False
        site, earlier = self._site(root, changes), self._sites.setdefault(rule, [])

        def is_meant(wish: int | Rewrite) -> bool:
            if isinstance(wish, int):
                return wish == ordinal
            is_like = wish.rule == rule and wish.site.is_like(site)
            return is_like and sum(map(wish.site.is_like, earlier)) == wish.repeats

        others = [wish for wish in self.awaited if not is_meant(wish)]
        if is_skipped := len(others) < len(self.awaited):
            self.made.append(Rewrite(ordinal, rule, summary, site, sum(map(site.is_like, earlier))))
            self.awaited = others
            self._banned.setdefault(rule, set()).update(_targets(root, changes))
        earlier.append(site)
        return is_skipped

    def give_up(self) -> list[str]:
        """A message for each skip that the finished run never reached."""
        unreached, self.awaited = self.awaited, []
        return [
            f"--skip-step {wish} is past the last step"
            if isinstance(wish, int)
            else f"a skip is gone, since `{wish.rule}` does not make this step any more: {wish.summary}"
            for wish in unreached
        ]

    def _site(self, root: Node | None, changes: Sequence[Change]) -> Site:
        went = [c.node for c in changes if isinstance(c, Presence) and not c.added]
        nodes = {self._mark(node) for node in (*went, *([root] if root else []))}
        ports = {(c.is_input, c.slot) for c in changes if isinstance(c, Rebind) and c.scope.owner is None}
        rewired = (self._mark(c.node) for c in changes if not isinstance(c, Presence | Rebind))
        return Site(root and self._mark(root), frozenset(nodes | ports or rewired))

    def _mark(self, node: Node) -> Hashable:
        """New nodes are numbered differently in each run, but take the place of a node of the file."""
        if node.key in self._originals:
            return node.key
        return node.op, node.position if node.position in self._originals else None


def skips_of(trace: Trace) -> dict[int, int | Rewrite]:
    """The `skip_step` values that repeat this run's skips in another, keyed by their numbers here."""
    if trace.skips is None:
        return {}
    found: dict[int, int | Rewrite] = {rewrite.ordinal: rewrite for rewrite in trace.skips.made}
    last = len(trace.steps) + len(found)
    for wish in trace.skips.awaited:  # the run was cut short, so any later number gives the same model
        last = max(last + 1, wish if isinstance(wish, int) else wish.ordinal)
        found[last] = wish
    return found


def _targets(root: Node | None, changes: Sequence[Change]) -> set[Hashable]:
    """Identifies a step by its root and the nodes that it removes, or else by the slots that it rewires."""
    targets: set[Hashable] = {c.node.key for c in changes if isinstance(c, Presence) and not c.added}
    if root is not None:
        targets.add(root.key)
    return targets or {
        (c.scope, c.is_input, c.slot) if isinstance(c, Rebind) else (c.node.key, c.slot)
        for c in changes
        if not isinstance(c, Presence)
    }
