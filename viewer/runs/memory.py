"""What the panels have worked out about a run. All of it can be worked out again."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optimizer.debug.compilers.compilation import Compilation
    from optimizer.debug.explain.trials import Trial
    from optimizer.debug.history.lineage import History
    from optimizer.debug.profile.figures import Profile
    from optimizer.ir.graph import Graph
    from viewer.runs.background import Job


@dataclass
class Memory:
    jobs: dict[Hashable, Job[Any]] = field(default_factory=dict)
    orders: dict[str, Job[Any]] = field(default_factory=dict)  # the last that the user started of each kind
    check_waits: bool | None = None  # for a click, because the model is large
    verdict: dict[str, Any] | None = None
    culprit: dict[str, Any] | None = None
    trials: list[Trial] = field(default_factory=list)
    forecast: dict[str, Any] | None = None  # of each step, as the page gets it
    compilation: Compilation | None = None
    profile: Profile | None = None
    history: History | None = None
    rule_graphs: dict[int, Graph] = field(default_factory=dict)  # the rule editor's own, by step
    rule_lock: threading.Lock = field(default_factory=threading.Lock)
