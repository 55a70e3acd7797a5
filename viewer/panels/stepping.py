"""The trace on its way to the page, while the passes run and once they are done."""

from __future__ import annotations

from contextlib import suppress
from itertools import accumulate
from typing import Any

from flask import request

from optimizer.engine.trace import Totals
from optimizer.errors import InputError
from optimizer.passes.layout.regions import Layouts
from optimizer.run.pipeline import all_passes
from optimizer.run.summary import sizes_phrase
from optimizer.targets import BUILT_IN
from viewer.panels.options import changed_labels, options_json, own_targets
from viewer.panels.target import measurement_json
from viewer.payloads.deployments import forecast_json
from viewer.payloads.feed import is_drawn
from viewer.runs.samples import lesson_of
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

STEPS_PER_REPLY = 1500
PATIENCE = 0.6  # seconds that a reply waits for more steps
FIRST_PATIENCE = 2.0  # so that all but large models arrive in one piece


@endpoint("feed")
def feed(session: Session) -> dict[str, Any]:
    """The entries from `start` on. The page asks again until it is told `finished`."""
    id, start = session.id, max(request.args.get("start", 0, int), 0)
    if session.wait_for_graph(PATIENCE) and _has_placed_skips(session):
        if start > 0:
            session.seen.set()
            session.finished.wait(PATIENCE)
        elif not session.is_large:
            session.finished.wait(FIRST_PATIENCE)
        reply = _reply(session, start, STEPS_PER_REPLY)
        if session.id == id:  # or a tab has cancelled it meanwhile, and it is no longer the run asked for
            return reply
    return {"id": id, "attempt": session.attempt, "activity": session.activity, "entries": []}


def write_ahead(session: Session) -> None:
    """Writes the entries of the first reply, while the browser is still loading the page."""
    with suppress(InputError):  # the page hears of it when it asks
        if not session.is_large:
            session.finished.wait(FIRST_PATIENCE)
        session.feed.entries(0, min(len(session.trace.steps) + 1, STEPS_PER_REPLY))


def _has_placed_skips(session: Session) -> bool:
    """The page is told the numbers of the skipped steps, which are known once the run has come to them."""
    skips = session.trace.skips
    if skips is None or not skips.awaited:
        return True
    session.seen.set()
    return session.finished.wait(PATIENCE) or not skips.awaited


def whole_feed(session: Session) -> dict[str, Any]:
    if session.options.target:
        _forecast(session)
    return _reply(session, 0, len(session.result().steps) + 1)


def _reply(session: Session, start: int, most: int) -> dict[str, Any]:
    if done := session.finished.is_set():
        session.result()  # raises what ended the run
    known = len(session.trace.steps) + 1
    stop = min(known, start + most)
    is_whole = done and stop == known
    if is_whole and session.options.target and session.memory.forecast is None:
        is_whole = start > 0  # the first picture does not wait for the forecast
    reply: dict[str, Any] = {
        "id": session.id,
        "attempt": session.attempt,
        "activity": _last_work(session, stop == known) if done else session.activity,
        "entries": session.feed.entries(start, stop),
        "totals": _totals(session)[:stop],
        "finished": is_whole,
    }
    if start == 0:
        reply["about"] = _about(session)
    if reply["finished"]:
        reply["cancelled"] = session.cancelled
        reply["shapes"] = session.feed.later_shapes()
        reply["layouts"] = _layouts(session)
        if session.options.target:
            forecast = _forecast(session)
            reply["totals"] = forecast["totals"]
            reply["target"] = {
                "marks": forecast["marks"],
                **measurement_json(session),
                "subject": forecast["subject"],
                "isNpu": session.options.back_end.has_compiler,
                "format": session.options.back_end.file_format,
            }
    return reply


def _last_work(session: Session, has_all_steps: bool) -> str:
    return "forecasting" if has_all_steps and session.options.target else "loading the steps"


def _forecast(session: Session) -> dict[str, Any]:
    session.memory.forecast = session.memory.forecast or forecast_json(session.result())
    return session.memory.forecast


def _totals(session: Session) -> list[Totals]:
    """A comparison aligns no Constant nodes, so it counts them on neither side."""
    trace = session.trace
    totals = trace.totals()
    if not session.is_foreign:
        return totals
    changes = (sum(map(is_drawn, step.added)) - sum(map(is_drawn, step.removed)) for step in trace.steps)
    counts = accumulate(changes, initial=sum(map(is_drawn, trace.first_nodes)))
    return [row._replace(nodes=count) for row, count in zip(totals, counts, strict=True)]


def _about(session: Session) -> dict[str, Any]:
    trace, original = session.trace, session.recipe.original
    passes = [] if session.is_foreign else all_passes(session.options)
    return {
        "name": session.name,
        "lesson": lesson_of(original.given) if original else "",
        "outdated": bool(original and original.is_outdated),
        "check": session.recipe.check,
        "foreign": session.is_foreign,
        "sizes": sizes_phrase(trace.graph),
        "opset": trace.first_opset,
        "producer": f"{trace.graph.proto.producer_name} {trace.graph.proto.producer_version}".strip(),
        "passes": [
            {"name": p.name, "description": p.description, "on": p.name in trace.passes} for p in passes
        ],
        "options": options_json(session),
        "targets": [*BUILT_IN.items(), *((name, each.label) for name, each in own_targets(session).items())],
        "changed": changed_labels(session),
    }


def _layouts(session: Session) -> dict[str, Any]:
    """The layout that each node runs in and each tensor is made in, where operators tell."""
    layouts = Layouts.of_trace(session.trace)
    values = session.feed.values
    nodes = dict.fromkeys(value.producer for value in values.values() if value.producer and not value.const)
    runs = ((node.id, layouts.runs_in(node), layouts.conversion(node)) for node in nodes)
    made = ((id, layouts.made_in(value)) for id, value in values.items() if not value.const)
    return {"nodes": [row for row in runs if any(row[1:])], "values": [row for row in made if row[1]]}
