"""A look inside one constant, on request: the feed itself carries no weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from flask import request

from optimizer.errors import InputError
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

LARGEST_READ = 256 << 20  # bytes


@endpoint("weight")
def weight(session: Session) -> dict[str, Any]:
    session.feed.entries(0, len(session.trace.steps) + 1)  # fills `values` if the run was made again
    value = session.feed.values.get(request.args.get("value", 0, int))
    tensor = value and (value.const or session.trace.graph.overridable.get(value))
    if not tensor:
        raise InputError("that tensor is no constant of this model; reload the page")
    if tensor.nbytes > LARGEST_READ:
        raise InputError(f"at {tensor.nbytes >> 20:,} MiB this weight is too large to look at here")
    if session.recipe.original:
        session.original.require_open_data()
    array = tensor.numpy()
    reply: dict[str, Any] = {
        "bytes": tensor.nbytes,
        "text": np.array2string(array, max_line_width=60, precision=4, threshold=64, edgeitems=2)[:4000],
    }
    if array.size > 1 and array.dtype.kind not in "OSUc":
        numbers = array.astype(np.float32, copy=False)
        with np.errstate(all="ignore"):
            figures = {"min": numbers.min(), "mean": numbers.mean(), "max": numbers.max()}
        reply["figures"] = [(name, f"{figure:.4g}") for name, figure in figures.items()]
    return reply
