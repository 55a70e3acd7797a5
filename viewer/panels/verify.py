"""Same outputs? And if not, which step broke them?"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import flask
import numpy as np

from optimizer.errors import InputError
from optimizer.options import Options
from viewer.background import Job, job
from viewer.endpoints import endpoint
from viewer.sessions import Session

if TYPE_CHECKING:
    from optimizer.debug.divergence import Divergence
    from optimizer.debug.verdict import Verdict

Reply = dict[str, Any]
_SCATTERED = 1500  # elements in the plot of after against before
_IN_ORDER = 48  # and in the plot around the largest difference


@endpoint("verify", method="POST")
def verify(session: Session) -> Reply:
    from optimizer.debug.verify import is_heavy, verify_result

    settings, options = _settings(session)
    if "heavy" not in session.memory:
        session.memory["heavy"] = is_heavy(session.result())
    if session.memory["heavy"] and not flask.request.get_json().get("asked"):
        return {
            "answer": {"status": "waiting", "headline": "The model is large, so the check waits for a click."}
        }

    def work(cancel: Job[Reply]) -> Reply:
        return _verdict(verify_result(session.result(), options, cancel))

    answer = job(session, ("verify", settings), work).poll()
    if answer is not None:
        session.memory["verdict"] = answer
    return {"answer": answer}


@endpoint("bisect", method="POST")
def find_step(session: Session) -> Reply:
    from optimizer.debug.bisect import bisect

    settings, options = _settings(session)

    def work(running: Job[Reply]) -> Reply:
        def on_probe(step: int) -> None:
            running.progress = step

        found = bisect(session.result(), on_probe, options, running)
        if (step := found.culprit) is None:
            return {"text": found.lines()[0]}
        return {
            "step": step.index,
            "ordinal": step.ordinal,
            "rule": step.rule,
            "summary": step.summary,
            "runs": len(found.probes),
            "text": found.divergence.sentence() if found.divergence else found.verdict.headline,
            "plot": _plot(found.divergence) if found.divergence else None,
        }

    running = job(session, ("bisect", settings), work)
    if (answer := running.poll()) is not None:
        session.memory["culprit"] = answer
    return {"answer": answer, "progress": running.progress}


@endpoint("checked", offline=True)
def checked(session: Session) -> Reply:
    """What the last check found, for a page that cannot run one."""
    return {key: session.memory.get(key) for key in ("verdict", "culprit")}


def _settings(session: Session) -> tuple[Hashable, Options]:
    """The run's options with the form's tolerance and inputs, and a key for those."""
    form = flask.request.get_json()
    tolerance, upload = form.get("tolerance"), form.get("upload")
    options = session.options
    if tolerance is not None:
        options = replace(options, tolerance=Options.from_user(tolerance=tolerance).tolerance)
    if upload is not None:
        files = sorted(session.sessions.uploads.folder(str(upload)).iterdir())
        if len(files) != 1:
            raise InputError("choose one .npz file, with an array for each input")
        options = replace(options, inputs=files[0])
    return (options.tolerance, str(upload)), options


def _verdict(verdict: Verdict) -> Reply:
    return {
        **verdict.report(),
        "headline": verdict.headline,
        "runs": verdict.runs,
        "notes": verdict.notes,
        "bisectable": verdict.status == 1 or verdict.only_original_ran,
    }


def _plot(divergence: Divergence) -> Reply | None:
    """A sample of the elements. Of tensors with different shapes, those that both have in flat order."""
    if not all(each.dtype.kind in "fiub" and each.size for each in (divergence.before, divergence.after)):
        return None
    size = min(divergence.before.size, divergence.after.size)
    before, after = (
        each.reshape(-1)[:size].astype(np.float64) for each in (divergence.before, divergence.after)
    )
    with np.errstate(all="ignore"):
        gaps = np.where((before == after) | (np.isnan(before) & np.isnan(after)), 0, np.abs(before - after))
    worst = int(np.argmax(gaps))  # a NaN counts as the largest
    start = max(0, min(worst - _IN_ORDER // 2, size - _IN_ORDER))
    window = np.arange(start, min(size, start + _IN_ORDER))
    spread = np.union1d(np.random.default_rng(0).choice(size, min(size, _SCATTERED), replace=False), [worst])

    def picked(places: Any) -> Reply:
        def finite(array: Any) -> list[float | None]:
            return [number if math.isfinite(number) else None for number in array[places].tolist()]

        return {"places": places.tolist(), "before": finite(before), "after": finite(after)}

    return {"window": picked(window), "spread": picked(spread)}
