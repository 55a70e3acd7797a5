"""The cache of what the panels have computed about a run."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from optimizer.debug.compilers.compilation import Compilation
    from optimizer.debug.explain.trials import Trial
    from optimizer.debug.history.lineage import History
    from optimizer.debug.profile.figures import Profile
    from optimizer.debug.values import Values
    from optimizer.ir.graph import Graph
    from viewer.runs.background import Job


@dataclass
class Memory:
    jobs: dict[Hashable, Job[Any]] = field(default_factory=dict)
    orders: dict[str, Job[Any]] = field(default_factory=dict)  # the user's latest job of each name
    check_waits: bool | None = None  # whether the check waits for a click, because the model is large
    verdict: dict[str, Any] | None = None
    culprit: dict[str, Any] | None = None
    trials: list[Trial] = field(default_factory=list)
    forecast: dict[str, Any] | None = None  # of each step, as the page gets it
    compilation: Compilation | None = None
    profile: Profile | None = None
    cost_tables: dict[int, tuple[Profile | None, pd.DataFrame]] = field(default_factory=dict)  # by step
    values: dict[bool, Values] = field(default_factory=dict)  # of the model as loaded, and of the final one
    history: History | None = None
    rule_graphs: dict[int, Graph] = field(default_factory=dict)  # the rule editor's own, by step
    rule_lock: threading.Lock = field(default_factory=threading.Lock)
