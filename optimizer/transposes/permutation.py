"""Permutations of axes, as Transpose reads them: output axis i is input axis perm[i]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from optimizer.graph import Node
from optimizer.shapes.dims import Shape

Perm = tuple[int, ...]
T = TypeVar("T")


def perm_of(transpose: Node) -> Perm | None:
    """None where the node has no valid perm and the rank of its input is unknown."""
    rank = transpose.input(0).rank
    perm = transpose.attrs.get("perm")
    if perm is None:
        return None if rank is None else tuple(reversed(range(rank)))
    return perm if sorted(perm) == list(range(len(perm) if rank is None else rank)) else None


def identity(rank: int) -> Perm:
    return tuple(range(rank))


def is_identity(perm: Perm) -> bool:
    return perm == identity(len(perm))


def permuted(items: Sequence[T], perm: Perm) -> tuple[T, ...]:
    """The shape after a Transpose. Also the one perm that does `items` and then `perm`."""
    return tuple(items[axis] for axis in perm)


def inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moves_data(shape: Shape | None, perm: Perm) -> bool:
    """False where only axes of size 1 change places, so that a Reshape does the same."""
    order = [axis for axis in perm if shape is None or shape[axis] != 1]
    return order != sorted(order)
