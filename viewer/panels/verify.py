"""Same outputs? And if not, which step broke them?"""

from __future__ import annotations

import math
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import flask
import numpy as np

from optimizer.engine.options import Options
from optimizer.errors import InputError
from optimizer.passes import precision
from viewer.runs.background import Job, job
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

if TYPE_CHECKING:
    from optimizer.debug.verify.divergence import Divergence
    from optimizer.debug.verify.verdict import Verdict

Reply = dict[str, Any]
_SCATTERED = 1500  # elements in the plot of after against before
_IN_ORDER = 48  # and in the plot around the largest difference


@endpoint("verify", method="POST")
def verify(session: Session) -> Reply:
    from optimizer.analysis.costs import is_heavy
    from optimizer.debug.verify.comparison import verify_result

    memory = session.memory
    if flask.request.get_json().get("asked"):
        memory.check_waits = False
    elif memory.check_waits is None:
        memory.check_waits = is_heavy(session.result().trace)
    if memory.check_waits:
        return {
            "answer": {"status": "waiting", "headline": "The model is large, so the check waits for a click."}
        }

    def work(cancel: Job[Reply]) -> Reply:
        session.original.require_data()
        verdict = verify_result(session.result(), session.options, cancel)
        session.original.require_data()
        return _verdict(verdict)

    memory.verdict = memory.verdict or job(session, "verify", work).poll()
    return {"answer": memory.verdict}


@endpoint("recheck", method="POST")
def recheck(session: Session) -> Reply:
    """Starts a run that shares these steps, but has another `tolerance` or the inputs of an `upload`."""
    session.result()
    form, recipe = flask.request.get_json(), session.recipe
    if "tolerance" in form:
        tolerance = Options.from_user(tolerance=form["tolerance"]).tolerance
        recipe = replace(recipe, options=replace(recipe.options, tolerance=tolerance))
    if form.get("upload") is not None:
        folder = session.sessions.uploads.folder(str(form["upload"]))
        if not (files := sorted(folder.iterdir())):
            raise InputError("choose .npz files, each with an array for each input")
        try:
            recipe = recipe.with_inputs(files)
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}{os.sep}", "")) from None
    elif "upload" in form:
        recipe = recipe.with_inputs(())
    if precision.is_wanted(recipe.options):  # the inputs and the tolerance decide what is converted
        session.original.require_unchanged()
        return {"other_run": session.sessions.start(recipe.with_options(recipe.options)).id}
    twin = session.sessions.start(recipe, twin=session)
    twin.memory.check_waits, twin.memory.trials = False, session.memory.trials
    twin.memory.compilation = session.memory.compilation
    if recipe.options.inputs is session.options.inputs:
        twin.memory.profile = session.memory.profile
        twin.memory.values = session.memory.values
    return {"run": twin.id, "check": twin.recipe.check}


@endpoint("bisect", method="POST")
def find_step(session: Session) -> Reply:
    from optimizer.debug.verify.bisect import bisect

    def work(running: Job[Reply]) -> Reply:
        def on_probe(step: int) -> None:
            running.progress = step

        session.original.require_data()
        found = bisect(session.result(), on_probe, session.options, running)
        session.original.require_data()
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

    running = job(session, "bisect", work)
    if (answer := running.poll()) is not None:
        session.memory.culprit = answer
    return {"answer": answer, "progress": running.progress}


@endpoint("checked", offline=True)
def checked(session: Session) -> Reply:
    """What the check found, for the shared file: without elements of weights or of the user's inputs."""
    verdict, culprit = session.memory.verdict, session.memory.culprit
    if verdict and verdict["runs"] and session.options.inputs is not None:
        verdict = verdict | {"runs": [f"those of `{session.recipe.check['inputs']}`"], "shapes": {}}
    if verdict and (overflow := verdict["overflow"]):
        sentence = f"`{overflow['node'] or overflow['tensor']}` is the first to overflow float16."
        verdict = verdict | {"overflow": overflow | {"peak": None, "sentence": sentence}}
    return {"verdict": verdict, "culprit": culprit and culprit | {"plot": None}}


def _verdict(verdict: Verdict) -> Reply:
    overflow = verdict.overflow
    return {
        **verdict.report(),
        "headline": verdict.headline,
        "overflow": overflow and overflow.report() | {"sentence": overflow.sentence, "key": overflow.key},
        "runs": verdict.runs,
        "notes": verdict.notes,
        "shapes": dict(verdict.shapes),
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
