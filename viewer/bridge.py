"""Joins Dash callbacks to the scripts that draw and step. The other end is `assets/js/bridge.js`.

The page publishes its state to the stores `page-run`, `page-step` and `page-selection`, and any callback
can call the functions here to act on the page. A node is named by its `key`.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from dash import Dash, Input, dcc, html, set_props
from flask import current_app

from optimizer.errors import InputError, one_line
from viewer.runs.sessions import Session

STATE = ("run", "step", "selection")
# In the order of their effect.
_COMMANDS = ("open-run", "go-to", "select", "light", "overlay", "work", "reveal", "complain")

_FORWARD = """() => {
    const detail = dash_clientside.callback_context.triggered;
    dispatchEvent(new CustomEvent("dash-commands", { detail }));
}"""
# Dash itself tells only the console of a request that failed.
_RENDERER = """new DashRenderer({
    callback_resolved: (_, { error }) =>
        /did not respond/.test(error?.message) && dispatchEvent(new Event("dash-unanswered")),
});"""


def stores() -> list[Any]:
    names = ["options-asked", *(f"page-{name}" for name in (*STATE, *_COMMANDS))]
    return [*(dcc.Store(id=name) for name in names), html.Div(id="dialog-host")]


def connect(app: Dash) -> None:
    app.renderer = _RENDERER
    commands = [Input(f"page-{command}", "data") for command in _COMMANDS]
    app.clientside_callback(_FORWARD, *commands, prevent_initial_call=True)


def using(run: str) -> AbstractContextManager[Session]:
    """The session of what the store `page-run` holds."""
    return current_app.extensions["sessions"].using(run)


def open_run(session: Session, step: int = 0) -> None:
    """Show another run, as from `session.rerun(options)`."""
    _send("open-run", run=session.id, step=step)


def go_to(step: int) -> None:
    _send("go-to", step=int(step))


def select(key: int | None) -> None:
    """Select a node and show it, at the nearest step that has it."""
    _send("select", key=None if key is None else int(key))


def reveal(keys: Iterable[int]) -> None:
    """Open the groups around these nodes, and move the view to them."""
    _send("reveal", keys=list(keys))


def light(keys: Iterable[int], label: str = "", tone: str = "accent") -> None:
    """Mark nodes, until the next call, run or tab. The tones are accent, good, bad, warn and info."""
    _send("light", keys=list(keys), label=label, tone=tone)


def overlay(
    marks: Mapping[int, str] | Mapping[int, float],
    label: str = "",
    unit: str = "",
    scale: tuple[float, float] | None = None,
) -> None:
    """Colour the graph by a category or a number per node, until the next call, run or tab.

    A folded group shows the count of each category, or the sum of the numbers. With a `scale` from a calm
    number to the worst, as (60, 0) for decibels, it shows the worst of its numbers.
    """
    pairs = [(int(key), mark if isinstance(mark, str) else float(mark)) for key, mark in marks.items()]
    pairs = [pair for pair in pairs if pair[1] == pair[1]]  # no NaN
    _send("overlay", marks=pairs, label=label, unit=unit, scale=scale)


def announce_work(name: str) -> None:
    """The page's scripts hear the event `work` while a slow callback of this name runs."""
    _send("work", name=name)


def complain(error: Exception) -> None:
    """Tell what made a callback fail: in the form that is open, or else over the page."""
    if isinstance(error, InputError):
        _send("complain", text=str(error))
    else:
        logging.getLogger(__name__).error("a callback failed", exc_info=error)
        _send("complain", text=f"passlens failed: {type(error).__name__}: {one_line(error)}")


def _send(command: str, **data: Any) -> None:
    set_props(f"page-{command}", {"data": data})
