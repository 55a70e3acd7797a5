"""Compares the open model with any other, and shows the differences as steps."""

from __future__ import annotations

from typing import Any

import flask

from optimizer.engine.options import Options
from optimizer.engine.trace import Trace
from optimizer.run.result import Result
from viewer.runs.originals import Original
from viewer.runs.recipes import Recipe
from viewer.runs.sessions import Session
from viewer.runs.uploads import chosen_model
from viewer.serving.endpoints import endpoint


class Comparison(Result):
    """Its steps lead from the first model to the second."""

    def __init__(self, trace: Trace, overview: dict[str, Any]) -> None:
        super().__init__(trace, Options())
        self.overview = overview


@endpoint("compare", method="POST")
def compare(session: Session) -> dict[str, str]:
    from optimizer.debug.diff import Diff
    from optimizer.debug.diff.replay import replay

    first = session.original
    second = Original(chosen_model(session.sessions.uploads, flask.request.get_json()))
    names = [session.name, second.name]

    def build() -> Comparison:
        diff = Diff(first.load(Options()), second.load(Options()), hides_weights=True)
        overview = {
            "names": names,
            "headline": diff.headline,
            "model": diff.model_edits,
            "changed": [{"key": change.before.key, "edits": change.edits} for change in diff.changed],
        }
        return Comparison(replay(diff), overview)

    return {"run": session.sessions.start(Recipe(" → ".join(names), None, Options(), build)).id}


@endpoint("differences", offline=True)
def differences(session: Session) -> dict[str, Any]:
    result = session.result()
    return result.overview if isinstance(result, Comparison) else {}
