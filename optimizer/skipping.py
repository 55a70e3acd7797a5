"""`--skip-step`: leaves a step out, and keeps its rule from making up for it later."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from optimizer.graph import Node
from optimizer.trace import Change, Presence, Rebind


class Skips:
    def __init__(self, ordinals: Collection[int]) -> None:
        self.ordinals = ordinals
        self.count = 0
        self._banned: dict[str, set[Hashable]] = {}

    def bans(self, rule: str, root: Node | None, changes: Sequence[Change]) -> bool:
        """Whether these changes repeat a skipped step, perhaps from another root or on edited nodes."""
        return rule in self._banned and not self._banned[rule].isdisjoint(_targets(root, changes))

    def skip(self, rule: str, root: Node | None, changes: Sequence[Change]) -> None:
        self.count += 1
        self._banned.setdefault(rule, set()).update(_targets(root, changes))


def _targets(root: Node | None, changes: Sequence[Change]) -> set[Hashable]:
    """What a step is about: its root and the nodes that it removes, or else the places that it rewires."""
    targets: set[Hashable] = {c.node.key for c in changes if isinstance(c, Presence) and not c.added}
    if root is not None:
        targets.add(root.key)
    return targets or {
        (c.scope, c.is_input, c.slot) if isinstance(c, Rebind) else (c.node.key, c.slot)
        for c in changes
        if not isinstance(c, Presence)
    }
