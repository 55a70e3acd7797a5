"""What each tensor holds on the inputs. `assets/js/panels/values.js` draws it."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

import flask

from optimizer.errors import InputError
from viewer.runs.background import Job, job, order
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

if TYPE_CHECKING:
    from optimizer.analysis.values.survey import Row
    from optimizer.debug.values import Values
    from optimizer.ir.tensor import Array

Reply = dict[str, Any]
_TILES = 48  # on one sheet
_PIXELS = 2 << 20  # of all tiles on it


@endpoint("values", method="POST")
def values(session: Session) -> Reply:
    """Of the model as loaded, or the `final` one. The `action` is open, start, poll or cancel."""
    from optimizer.analysis.costs import is_heavy
    from optimizer.debug.values import measure_values

    form, memory = flask.request.get_json(), session.memory
    is_final, action = bool(form.get("final")), form.get("action")

    def work(running: Job[Values]) -> Values:
        def on_progress(share: float) -> None:
            running.progress = share

        session.original.require_data()
        memory.values[is_final] = measure_values(session.result(), is_final, running, on_progress)
        return memory.values[is_final]

    if is_final not in memory.values:
        running = memory.orders.get(name := f"values {is_final}")
        # Opening the tab starts the work once, unless that could take much of the machine's memory.
        if action == "start" or (action == "open" and running is None and not is_heavy(session.trace)):
            running = order(session, name, is_final, work)
        if running and action == "cancel":
            running.set()
        if running is None or running.is_set():
            return {"answer": {"idle": "cancelled" if running else "large"}}
        if running.poll() is None:
            return {"answer": None, "progress": running.progress}
    return {"answer": _payload(memory.values[is_final])}


def shared_values(session: Session) -> dict[str, Reply]:
    """For the shared file, on request only: ranges and histograms, and never the elements."""
    found = session.memory.values
    return {"final" if is_final else "loaded": _payload(each) for is_final, each in found.items()}


@endpoint("pictures", method="POST")
def pictures(session: Session) -> Reply:
    """One `sheet` of the channels of a `row`, in a `sample`."""
    from optimizer.analysis.values import pictures
    from optimizer.analysis.values.survey import elements_of

    form = flask.request.get_json()
    try:
        found = session.memory.values[bool(form.get("final"))]
        row, sample, sheet = found.survey.rows[form["row"]], form["sample"], max(0, int(form["sheet"]))
        feeds = found.samples[sample]
    except (LookupError, TypeError, ValueError):
        raise InputError("the server no longer has these values; reload the page") from None

    def work(running: Job[list[Array | None]]) -> list[Array | None]:
        session.original.require_data()
        return [elements_of(session.trace.at(found.step), row.name, feeds, running)]

    # One tensor is kept, so that turning the sheets needs no run.
    key, jobs = ("pictures", found.step, row.name, sample), session.memory.jobs
    for other in [
        each for each in list(jobs) if isinstance(each, tuple) and each[0] == key[0] and each != key
    ]:
        if stale := jobs.pop(other, None):
            stale.set()
    if (answer := job(session, key, work).poll()) is None:
        return {"answer": None}
    if (array := answer[0]) is None:
        raise InputError("this run takes another branch, and does not compute the tensor")
    layouts = [last for last in (False, True) if pictures.planes(array.shape, last)]
    if not layouts:
        raise InputError(f"in this run the tensor has the shape {list(array.shape)}, which is no image")
    is_last = form["last"] if form.get("last") in layouts else pictures.is_channels_last(array.shape)
    channels = pictures.channels_of(array, is_last)
    first = min(sheet, (len(channels) - 1) // _TILES) * _TILES
    planes = list(channels[first : first + _TILES])
    labels: list[int | str] = list(range(first, first + len(planes)))
    if len(channels) == 3:
        planes, labels = [channels.transpose(1, 2, 0), *planes], ["RGB", *labels]
    tiles = [pictures.tile(plane, min(512, int((_PIXELS / len(planes)) ** 0.5))) for plane in planes]
    drawn = [
        {
            "channel": label,
            "shape": tile.levels.shape,
            "levels": base64.b64encode(tile.levels.tobytes()).decode(),
            "min": tile.least,
            "max": tile.most,
        }
        for label, tile in zip(labels, tiles, strict=True)
    ]
    about = {"shape": array.shape, "last": is_last, "layouts": layouts, "sheets": -(-len(channels) // _TILES)}
    return {"answer": about | {"sheet": first // _TILES, "tiles": drawn}}


def _payload(found: Values) -> Reply:
    places = {row: place for place, row in enumerate(found.survey.rows)}
    return {
        "step": found.step,
        "samples": len(found.samples),
        "heading": found.heading,
        "findings": [(tone, text, row and places[row]) for tone, text, row in found.findings()],
        "notes": list(found.notes()),
        "rows": [_row(row) for row in found.survey.rows],
    }


def _row(row: Row) -> Reply:
    from optimizer.analysis.values.pictures import planes
    from optimizer.debug.values import described

    each = row.statistics
    marks = {"mask": row.is_fill, "overflow": each.overflows, "underflow": each.underflows}
    return described(row) | {
        "value": row.value and row.value.id,
        "key": row.node and row.node.key,
        "mark": next((name for name, holds in marks.items() if holds), ""),
        "octaves": sorted(each.octaves.items()),
        "zeros": each.zeros / (each.count or 1),
        "image": row.kind != "weight" and any(planes(row.shape, last) for last in (False, True)),
    }
