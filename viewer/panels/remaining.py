"""The Transposes that remain, what holds each, and which option would remove it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from optimizer.ir.graph import Node
from optimizer.run.summary import sizes_phrase
from viewer.runs.background import Job, job
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

if TYPE_CHECKING:
    from optimizer.debug.explain.trials import Trial


@endpoint("remaining", offline=True)
def remaining(session: Session) -> dict[str, Any]:
    from optimizer.debug.explain.table import kind_of, left_over, perm_text

    regions: dict[int, tuple[int, list[int]]] = {}  # many Transposes border on one large region
    kinds: dict[str, int] = {}

    def region(nodes: tuple[Node, ...]) -> int:
        if id(nodes) not in regions:
            regions[id(nodes)] = len(regions), [node.key for node in nodes]
        return regions[id(nodes)][0]

    rows = [
        {
            "key": entry.node.key,
            "label": entry.node.label,
            "perm": perm_text(entry),
            "kind": kinds.setdefault(kind_of(entry), len(kinds)),
            "bytes": entry.bytes,
            "reason": entry.reason,
            "region": region(entry.region),
            "above": _holders(entry.above),
            "below": _holders(entry.below),
        }
        for entry in left_over(session.result())
    ]
    trials = [_trial(trial) for trial in session.memory.trials]
    return {"rows": rows, "regions": [keys for _, keys in regions.values()], "trials": trials}


@endpoint("trials", method="POST")
def trials(session: Session) -> dict[str, Any]:
    running = _trials(session)
    is_done = running.poll() is not None
    found = [_trial(trial) for trial in running.progress or ()]
    return {"answer": found if is_done else None, "progress": found}


@endpoint("remaining-csv", method="POST")
def remaining_csv(session: Session) -> dict[str, Any]:
    from optimizer.debug.explain.table import Explanation, left_over

    if (found := _trials(session).poll()) is None:
        return {"answer": None}
    result = session.result()
    source = f"forecast for {result.forecast.subject}" if result.forecast else "counted"
    sizes = sizes_phrase(result.trace.graph).replace("`", "")
    return {"answer": Explanation(left_over(result), found).csv(run=session.id, source=source, sizes=sizes)}


def _trials(session: Session) -> Job[list[Trial]]:
    from optimizer.debug.explain.trials import run_trials

    def work(running: Job[list[Trial]]) -> list[Trial]:
        running.progress = []
        for trial in run_trials(session.result(), session.source, running):
            session.original.require_unchanged()
            running.progress = [*running.progress, trial]
        if not running.is_set():
            session.memory.trials = running.progress
        return running.progress

    return job(session, "trials", work)


def _trial(trial: Trial) -> dict[str, Any]:
    from optimizer.debug.explain.table import outcome

    return {
        "flag": trial.flag,
        "options": dict(trial.changes),
        "outcome": outcome(trial),
        "helps": trial.helps,
        "removes": sorted(trial.removes),
    }


def _holders(holders: Iterable[Node | str]) -> list[int | str]:
    return [each.key if isinstance(each, Node) else each for each in holders]
