"""Permutations of axes, as Transpose reads them: output axis i is input axis perm[i]."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TypeVar

from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node
from optimizer.ir.view import LIVE_VIEW, GraphView

Perm = tuple[int, ...]
T = TypeVar("T")


def perm_of(transpose: Node, view: GraphView = LIVE_VIEW) -> Perm | None:
    """None where the node has no valid perm and the rank of its input is unknown."""
    rank = view.operand(transpose, 0).rank
    perm = transpose.attrs.get("perm")
    if perm is None:
        return None if rank is None else tuple(reversed(range(rank)))
    return perm if tuple(sorted(perm)) == identity(len(perm) if rank is None else rank) else None


@lru_cache(maxsize=64)
def identity(rank: int) -> Perm:
    return tuple(range(rank))


@lru_cache(maxsize=1024)
def is_identity(perm: Perm) -> bool:
    return perm == identity(len(perm))


def permuted(items: Sequence[T], perm: Perm) -> tuple[T, ...]:
    """The shape after a Transpose. If `items` is a perm, the composition of it and then `perm`."""
    return tuple([items[axis] for axis in perm])


def inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


@lru_cache(maxsize=1024)
def moves_data(shape: Shape | None, perm: Perm) -> bool:
    """False where only axes of size 1 change places, so that a Reshape does the same."""
    order = [axis for axis in perm if shape is None or shape[axis] != 1]
    return order != sorted(order)


def moved_axis(axis: int, perm: Perm) -> int:
    """Where an axis, counted from either end, lies after the permutation."""
    if not -len(perm) <= axis < len(perm):
        raise Refusal(f"names the axis {axis}, which its input lacks")
    return perm.index(axis % len(perm))


def without(perm: Perm, axes: Collection[int]) -> Perm:
    """The permutation that is left when these axes are dropped."""
    kept = [axis for axis in perm if axis not in axes]
    return tuple(sorted(kept).index(axis) for axis in kept)


def widened(perm: Perm, new_axes: Collection[int]) -> Perm:
    """The permutation of a tensor that has further axes, which stay in place."""
    rank = len(perm) + len(new_axes)
    old_axes = [axis for axis in range(rank) if axis not in new_axes]
    moved = iter(permuted(old_axes, perm))
    return tuple(axis if axis in new_axes else next(moved) for axis in range(rank))


@lru_cache(maxsize=1024)
def with_units_in_place(shape: Shape, perm: Perm) -> Perm:
    """The same order of elements, with the axes of size 1 left where they are."""
    units = [axis for axis, size in enumerate(shape) if size == 1]
    return widened(without(perm, units), units)
