"""The options of a run as the page shows them, and running again with others."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from flask import request

from optimizer.engine.guards.skipping import skips_of
from optimizer.engine.options import Options
from optimizer.errors import unknown
from viewer.endpoints import endpoint
from viewer.sessions import Session

# These hold paths or code, which the page may neither see nor set.
_PRIVATE = ("rules", "extra_passes", "inputs")
_PLAIN = [field.name for field in fields(Options) if field.name not in _PRIVATE]


def options_json(session: Session) -> dict[str, Any]:
    options = replace(session.options, skip_step=tuple(skips_of(session.trace)))
    rules = [Path(each if isinstance(each, str | os.PathLike) else each.name).name for each in options.rules]
    return {name: getattr(options, name) for name in _PLAIN} | {"rules": rules}


@endpoint("rerun", method="POST")
def rerun(session: Session) -> dict[str, str]:
    """Takes the options that change. `kept_rules` lists the places of the user's rules that stay."""
    changes = dict(request.get_json())
    given = {field.name: getattr(session.options, field.name) for field in fields(Options)}
    skips = skips_of(session.trace)
    given["skip_step"] = list(skips)
    if (kept := changes.pop("kept_rules", None)) is not None:
        given["rules"] = [each for place, each in enumerate(given["rules"]) if place in kept]
    for name in changes:
        if name not in _PLAIN:
            raise unknown("option", name, _PLAIN)
    options = Options.from_user(**given | changes)
    # A number that names a skipped step here stands for that rewrite, whichever number it gets there.
    meant = tuple(skips.get(k, k) if isinstance(k, int) else k for k in options.skip_step)
    return {"run": session.rerun(replace(options, skip_step=meant)).id}
