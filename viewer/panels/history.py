"""The past and the fate of a node, for the selection panel."""

from __future__ import annotations

from typing import Any

import flask

from optimizer.debug.history.lineage import History, NodeHistory
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

_SHOWN = 12  # relatives of each kind


@endpoint("history")
def history(session: Session) -> dict[str, Any]:
    key, known = flask.request.args.get("key", 0, type=int), _history(session)
    return {str(key): _entry(known.of(key))} if key in known else {}


@endpoint("histories", offline=True)
def histories(session: Session) -> dict[str, Any]:
    """The history of every node that a step touched, for the offline page."""
    known = _history(session)
    pasts = {key: known.of(key, limit=4 * _SHOWN) for key in known}
    return {str(key): _entry(past) for key, past in pasts.items() if past.events or past.origins}


def _history(session: Session) -> History:
    if session.memory.history is None:
        session.memory.history = History(session.result().trace)
    return session.memory.history


def _entry(past: NodeHistory) -> dict[str, Any]:
    return {
        "original": past.is_original,
        "events": [[event.step.index, event.verb, event.step.rule] for event in past.events],
        "origins": [node.key for node in past.origins[:_SHOWN]],
        "moreOrigins": len(past.origins) > _SHOWN,
        "heirs": [node.key for node in past.heirs[:_SHOWN]],
        "fate": past.fate,
    }
