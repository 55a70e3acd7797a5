"""Compares the open model with any other, and shows the differences as steps."""

from __future__ import annotations

import weakref
from typing import Any

import flask

from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot, Trace
from optimizer.ir.external import TensorSource
from optimizer.ir.from_proto import read_model
from optimizer.ir.graph import Graph
from optimizer.run.result import Result
from viewer.runs.originals import Original
from viewer.runs.recipes import Recipe
from viewer.runs.sessions import Session
from viewer.runs.uploads import chosen_model
from viewer.serving.endpoints import endpoint


class Comparison(Result):
    """Its steps lead from the first model to the second."""

    def __init__(self, trace: Trace, overview: dict[str, Any], models: tuple[Snapshot, Snapshot]) -> None:
        super().__init__(trace, Options())
        self.overview = overview
        self.models = models  # to run; those after the steps only serve the picture


@endpoint("compare", method="POST")
def compare(session: Session) -> dict[str, str]:
    from optimizer.debug.diff import Diff
    from optimizer.debug.diff.replay import replay

    first = session.original
    second = Original(chosen_model(session.sessions.uploads, flask.request.get_json()))
    names = [session.name, second.name]
    # The recipe outlives the run, and must not keep its weights in memory.
    opened = weakref.ref(session.trace.graph)
    is_cut = bool(session.options.cut_from or session.options.cut_to)

    def build() -> Comparison:
        graphs = _again(None if is_cut else opened()) or first.load(Options()), second.load(Options())
        models = Trace(graphs[0]).at(0), Trace(graphs[1]).at(0)
        diff = Diff(*graphs, hides_weights=True)
        overview = {
            "names": names,
            "headline": diff.headline,
            "model": diff.model_edits,
            "changed": [{"key": change.before.key, "edits": change.edits} for change in diff.changed],
        }
        return Comparison(replay(diff), overview, models)

    options = Options(inputs=session.options.inputs, tolerance=session.options.tolerance)
    recipe = Recipe(" → ".join(names), None, options, build, inputs_name=session.recipe.inputs_name)
    return {"run": session.sessions.start(recipe).id}


def _again(graph: Graph | None) -> Graph | None:
    """A fresh graph that shares the large weights of this one, where those are in memory."""
    if graph is None or graph.data_files or not graph.aside:
        return None
    return read_model(graph.proto, tensors=TensorSource(aside=graph.aside))


@endpoint("differences", offline=True)
def differences(session: Session) -> dict[str, Any]:
    result = session.result()
    return result.overview if isinstance(result, Comparison) else {}
