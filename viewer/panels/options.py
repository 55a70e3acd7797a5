"""The options of a run as the page shows them, and running again with others."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from flask import request

from optimizer.engine.guards.skipping import skips_of
from optimizer.engine.options import TABLE, Options, flag_of
from optimizer.errors import unknown
from optimizer.run.result import optimize
from optimizer.shapes.inputs import describe_inputs
from optimizer.shapes.spellings import ONLY_INPUT
from optimizer.targets import BUILT_IN
from optimizer.targets.target import Target
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

LABELS = {flag_of(name): option.label for name, option in TABLE.items() if option.label}
_CUT = ("cut_from", "cut_to")
_PLAIN = [name for name, option in TABLE.items() if not option.private]


def options_json(session: Session) -> dict[str, Any]:
    options = replace(session.options, skip_step=tuple(skips_of(session.trace)))
    rules = [Path(each if isinstance(each, str | os.PathLike) else each.name).name for each in options.rules]
    named = {"rules": rules, "target": options.target and options.target.name}
    return {name: getattr(options, name) for name in _PLAIN} | named


def changed_labels(session: Session) -> list[str]:
    """The labels of the options that differ from their default."""
    values = options_json(session) | {"rules": session.options.rules}
    return [row.label for name, row in TABLE.items() if row.kind and values.get(name) != row.default]


def own_targets(session: Session) -> dict[str, Target]:
    """The user's target files that the page may choose, by name."""
    known = (session.sessions.home_options.target, session.options.target)
    return {each.name: each for each in known if each and each.path}


@endpoint("rerun", method="POST")
def rerun(session: Session) -> dict[str, str]:
    return {"run": rerun_with(session, dict(request.get_json())).id}


@endpoint("missing-starts", method="POST")
def list_missing_starts(session: Session) -> dict[str, list[str]]:
    """What a cut needs as further inputs."""
    from optimizer.files.cutting import missing_starts

    asked = request.get_json()
    cut = Options.from_user(**{side: asked.get(side, getattr(session.options, side)) for side in _CUT})
    whole = session.original.load(replace(session.options, cut_from=(), cut_to=()))
    return {"missing": missing_starts(whole, cut)}


def rerun_with(session: Session, changes: dict[str, Any]) -> Session:
    """Takes the options that change. `kept_rules` lists the places of the user's rules that stay."""
    given = {field.name: getattr(session.options, field.name) for field in fields(Options)}
    skips = skips_of(session.trace)
    given |= {"skip_step": list(skips), "distrust_dim_names": None}  # the form has only its opposite
    if (kept := changes.pop("kept_rules", None)) is not None:
        given["rules"] = [each for place, each in enumerate(given["rules"]) if place in kept]
    for name in changes:
        if name not in _PLAIN:
            raise unknown("option", name, _PLAIN)
    if not isinstance(target := changes.get("target"), Target | None) and target not in list(BUILT_IN):
        # The page may not give a path. It refers to the command line's target file by the target's name.
        own = own_targets(session)
        if str(target) not in own:
            raise unknown("target", target, [*BUILT_IN, *own])
        changes["target"] = own[str(target)]
    options = Options.from_user(**given | changes)
    options = replace(options, input_shape=_pins_that_hold(session, options))
    if "input_shape" in changes:
        _require_running(session, options)
    # Steps may be renumbered in the new run, so skips are passed on as rewrites and not as numbers.
    meant = tuple(skips.get(k, k) if isinstance(k, int) else k for k in options.skip_step)
    return session.rerun(replace(options, skip_step=meant))


def _pins_that_hold(session: Session, options: Options) -> dict[str, tuple[int, ...]]:
    """When the cut moves, drops the pinned sizes of tensors that are no longer inputs."""
    graph, pins = session.trace.graph, dict(options.input_shape)
    inputs = [each["name"] for each in describe_inputs(graph)]
    if options.cut_from != session.options.cut_from:
        if ONLY_INPUT in pins and len(inputs) == 1:
            pins[inputs[0]] = pins.pop(ONLY_INPUT)
        if graph.uncut_inputs:
            for name in {*inputs} - {*options.cut_from} - {each["name"] for each in graph.uncut_inputs}:
                pins.pop(name, None)
    return pins


def _require_running(session: Session, options: Options) -> None:
    from optimizer.debug.verify.acceptance import require_accepted

    if options.input_shape and options.input_shape != session.trace.graph.pinned:
        session.original.require_data()
        require_accepted(optimize(session.source, replace(options, stop_after=0)), {})
