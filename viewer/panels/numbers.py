"""Where the numbers part: between the two models of a comparison, or between step 0 and a later step."""

from __future__ import annotations

from collections.abc import Container
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import flask

from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError
from viewer.panels.compare import Comparison
from viewer.runs.background import Job, order
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

if TYPE_CHECKING:
    from optimizer.debug.parting.findings import Parting
    from optimizer.debug.parting.pairs import Pair

Reply = dict[str, Any]
_JOB = "numbers"


class _Found(NamedTuple):
    parting: Parting
    reply: Reply


@endpoint("numbers", method="POST")
def numbers(session: Session) -> Reply:
    """With a `step` it starts the work, unless that is done or under way. Then the page asks without one."""
    step, running = flask.request.get_json().get("step"), session.memory.orders.get(_JOB)
    if step is not None:
        last = len(session.result().steps)
        if type(step) is not int or not 0 <= step <= last:
            raise InputError(f"choose a step from 0 to {last}")
        if running is None or running.order != step or running.answer is None:
            running = order(session, _JOB, step, lambda job: _compared(session, step, job))
    found = running.poll() if running else None
    if running is None or (found is None and running.is_set()):
        return {"answer": {"cancelled": True}}
    return {"answer": found and found.reply, "progress": running.progress}


@endpoint("stop-numbers", method="POST")
def stop(session: Session) -> Reply:
    if running := session.memory.orders.get(_JOB):
        running.set()
    return {}


@endpoint("numbers-file", method="POST")
def file(session: Session) -> Reply:
    """All pairs as CSV, or with `top` the list for `nodes_to_exclude`."""
    running, top = session.memory.orders.get(_JOB), flask.request.get_json().get("top")
    if running is None or running.answer is None:
        raise InputError("the server no longer has these figures; compare again")
    parting, stem = running.answer.parting, PurePath(session.name.split(" → ")[0]).stem
    if top is None:
        return {"name": f"{stem}.errors.csv", "text": parting.csv()}
    if type(top) is not int or top < 1:
        raise InputError("give the number of layers as a whole number from 1")
    return {
        "name": f"{stem}.exclude.json",
        "text": parting.exclude_list(top),
        "caution": parting.nameless(top),
    }


def _compared(session: Session, step: int, job: Job[_Found]) -> _Found:
    from optimizer.debug.parting.comparison import compare

    def tell(stage: str) -> None:
        job.progress = stage

    result = session.result()
    before, after = result.trace.at(0), result.trace.at(step)
    first, second = result.models if isinstance(result, Comparison) else (before, after)
    parting = compare(lambda: first, lambda: second, session.options, tell=tell, cancel=job)
    # In a comparison the nodes that both models have keep the first one's names.
    theirs = {node for node in after.nodes if node.pass_name or not isinstance(result, Comparison)}
    return _Found(parting, _reply(parting, _keys(first, first.nodes), _keys(after, theirs)))


def _keys(model: Snapshot, among: Container[Any]) -> dict[str, int]:
    """The node that makes each tensor, by the name that an export gives that."""
    made = [(value, node) for node in model.sorted_nodes() if node in among for value in node.outputs]
    keys = {value.name: node.key for value, node in reversed(made) if node.scope.owner is None}
    keys |= {f"{value.name}_{value.id}": node.key for value, node in made}
    for name, value in zip(model.interface.output_names, model.outputs(model.graph.main), strict=False):
        if value.producer and value.producer in among:
            keys[name] = value.producer.key
    return keys


def _reply(parting: Parting, ours: dict[str, int], theirs: dict[str, int]) -> Reply:
    from optimizer.debug.parting.findings import figures, how_far, row

    keys: dict[Pair, list[int]] = {pair: [] for pair in parting.pairs}
    for pair in parting.pairs:
        for points, known in ((pair.ours, ours), (pair.theirs, theirs)):
            for point in points:
                if point.name in known:
                    keys[pair.standing_for(point)].append(known[point.name])
    places, first = {pair: place for place, pair in enumerate(parting.pairs)}, parting.first
    return {
        "headline": parting.headline,
        "method": parting.method,
        "lossy": parting.is_lossy,
        "rows": [
            row(pair)
            | {
                "key": ours.get(pair.layer.name),
                "keys": keys[pair],
                "before": pair.sqnr_before,
                "figures": figures(pair),
            }
            for pair in parting.pairs
        ],
        "first": first and {"row": places[first], "text": how_far(first)},
        "losers": [places[pair] for pair in parting.losers],
        "outputs": [places[pair] for pair in parting.outputs],
    }
