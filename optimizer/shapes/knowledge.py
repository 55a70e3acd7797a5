"""Merges two inferred descriptions of one value. Both are valid, so the simpler one is kept."""

from __future__ import annotations

from typing import Any

from optimizer.errors import Refusal
from optimizer.ir.dims import Expr, contradict, symbols_of, weight
from optimizer.ir.graph import Value
from optimizer.ir.tensor import Array
from optimizer.shapes.arguments import content_of, objects


def obscurity(dim: Any) -> tuple[int, int, int]:
    """Lower is better: numbers, short formulas over the inputs, older opaque symbols, nothing."""
    if not isinstance(dim, Expr):
        return (3 if dim is None else 0), 0, 0
    newest = max((symbol.key[1] for symbol in symbols_of(dim) if symbol.opaque), default=0)
    return (2 if newest else 1), newest, weight(dim)


def simpler(kept: Any, other: Any) -> Any:
    """Of two equal sizes or elements. `kept` wins a tie."""
    return other if other is not None and kept != other and obscurity(other) < obscurity(kept) else kept


def merged_content(kept: Array | None, other: Array | None) -> Array | None:
    """`kept` itself, unless `other` adds to it."""
    if kept is None or other is None or kept.shape != other.shape:
        return other if kept is None else kept
    best = list(map(simpler, kept.flat, other.flat))
    return kept if best == list(kept.flat) else objects(best, kept.shape)


def share_knowledge(old: Value, new: Value) -> bool:
    """`new` replaces `old`. Refuses a clash, and says whether the users of `old` can learn from it."""
    if old.dtype and new.dtype and old.dtype != new.dtype:
        raise Refusal(f"the replacement of {old.name} has another element type")
    shape = old.shape if new.shape is None else new.shape
    if old.shape is not None and new.shape is not None and old.shape != new.shape:
        if contradict(old.shape, new.shape):
            raise Refusal(f"the replacement of {old.name} has another shape")
        shape = tuple(map(simpler, old.shape, new.shape))
    content = (
        old.content if old.const or (new.rank or 0) > 2 else merged_content(old.content, content_of(new))
    )
    # Do not refine a value that is in use: the other's shape may hold only inside its own branch.
    if new.producer is not None and not new.is_used and not new.const:
        new.dtype, new.type = new.dtype or old.dtype, new.type or old.type
        new.shape, new.content = shape, content
    return shape != old.shape or content is not old.content or new.dtype > old.dtype
