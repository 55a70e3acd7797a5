"""Casts in a row."""

from __future__ import annotations

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.tensor import numpy_type
from optimizer.ir.types import NUMPY_TYPES, type_name
from optimizer.passes.fusions.matching import holds_sizes


def _is_lossless(source: int, target: int) -> bool:
    narrow, wide = numpy_type(source), numpy_type(target)
    if narrow.kind in "iu" and wide.kind == "f":  # numpy holds int64 to float64 to be safe
        return np.iinfo(narrow).bits <= np.finfo(wide).nmant + 1
    return bool(np.can_cast(narrow, wide))


@rule("Cast")
def merge_casts(node: Node, rewriter: Rewriter) -> Outcome:
    """A Cast that loses nothing can be skipped by the Cast after it."""
    first = node.input(0).made_by("Cast")
    if first is None or holds_sizes(node):
        return None
    source = first.input(0)
    types = (source.dtype, first.attr("to"), node.attr("to"))
    if not NUMPY_TYPES.issuperset(types):
        return None
    start, middle, end = map(type_name, types)
    if not _is_lossless(types[0], types[1]):
        return Refusal(f"{middle} cannot hold every {start}, so {first.label} changes values")
    rewriter.match(first)
    if start == end:
        rewriter.replace(node, source)
        return f"A Cast from {start} to {middle} and back changes nothing, so the original is read instead."
    rewriter.edit(node, [source])
    return f"{middle} holds every {start}, so {node.label} casts from {start} to {end} directly."


@rule("CastLike")
def resolve_cast_like(node: Node, rewriter: Rewriter) -> Outcome:
    """A CastLike whose target type is known is a Cast, which can fold and merge."""
    dtype = node.input(1).dtype
    if dtype not in NUMPY_TYPES:
        return None
    rewriter.replace(node, rewriter.add("Cast", node.input(0), to=dtype))
    return f"{node.label} always casts to {type_name(dtype)}, so it is a plain Cast."


RULES = (merge_casts, resolve_cast_like)
