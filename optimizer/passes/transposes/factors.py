"""Sizes as products of atomic factors: the arithmetic that takes a Transpose through a Reshape."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from optimizer.ir.dims import Dim, Shape, exact_quotient, product
from optimizer.ir.permutation import Perm, identity, inverse, permuted

Axes = tuple[int, ...]


@lru_cache(maxsize=1024)
def groups(before: Shape, after: Shape) -> tuple[tuple[Axes, Axes], ...]:
    """The smallest runs of axes that a Reshape turns into each other. Axes of size 1 are in none."""
    left = tuple(axis for axis, size in enumerate(before) if size != 1)
    right = tuple(axis for axis, size in enumerate(after) if size != 1)

    def borders(sizes: Shape, others: Shape) -> list[tuple[int, int]]:
        ends = {product(others[:j]): j for j in range(len(others) + 1)}
        found = ((i, ends.get(product(sizes[:i]))) for i in range(len(sizes) + 1))
        return [(i, j) for i, j in found if j is not None]

    # Both sides hold as many elements, so equal sizes after a border show it as well as those before.
    sizes, others = permuted(before, left), permuted(after, right)
    from_end = [(len(left) - i, len(right) - j) for i, j in borders(sizes[::-1], others[::-1])]
    cuts = sorted({*borders(sizes, others), *from_end})
    steps = list(zip(cuts, cuts[1:], strict=False))
    if 0 in before or 0 in after or any(start[1] > end[1] for start, end in steps):
        return ((left, right),)
    runs = ((left[i:i_end], right[j:j_end]) for (i, j), (i_end, j_end) in steps)
    return tuple(run for run in runs if all(run))


@lru_cache(maxsize=1024)
def carry(before: Shape, after: Shape, perm: Perm) -> Perm | None:
    """The permutation of a Reshape's output that corresponds to `perm` on its input."""
    runs = groups(before, after)
    if not all(all(run) for run in runs):
        return None
    grouped = {axis for axes, _ in runs for axis in axes}
    order = [axis for axis in perm if axis in grouped]
    moved = sorted(runs, key=lambda run: order.index(run[0][0]))
    if [axis for axes, _ in moved for axis in axes] != order:
        return None
    # An axis of size 1 travels with the axis before it.
    result = [axis for _, axes in moved for axis in axes]
    for axis in range(len(after)):
        if axis not in result:
            result.insert(result.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(result)


def _refine(first: Shape, second: Shape) -> tuple[list[list[int]], list[list[int]], Shape] | None:
    """The common factors of two shapes without 1s, and which of them make up each axis of either."""
    atoms: list[Dim] = []
    parts: tuple[list[list[int]], list[list[int]]] = ([[] for _ in first], [[] for _ in second])
    rests = list(first), list(second)
    at = [0, 0]
    while at[0] < len(first) and at[1] < len(second):
        left: tuple[Dim, Dim]
        a, b = rests[0][at[0]], rests[1][at[1]]
        if (quotient := exact_quotient(a, b)) is not None:
            atom, left = b, (quotient, 1)
        elif (quotient := exact_quotient(b, a)) is not None:
            atom, left = a, (1, quotient)
        else:
            return None
        for side in (0, 1):
            parts[side][at[side]].append(len(atoms))
            rests[side][at[side]] = left[side]
            at[side] += left[side] == 1
        atoms.append(atom)
    return (*parts, tuple(atoms)) if at == [len(first), len(second)] else None


class Shuffle(NamedTuple):
    """An order of elements: reshape to `atoms`, then transpose by `perm`. Always of the lowest rank."""

    atoms: Shape
    perm: Perm

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(shape: Shape, perm: Perm) -> Shuffle:
        """Axes of size 1 are dropped, and those that travel together are merged."""
        kept = [axis for axis in range(len(shape)) if shape[axis] != 1]
        runs: list[list[int]] = []
        for place in (kept.index(axis) for axis in perm if axis in kept):
            if runs and runs[-1][-1] == place - 1:
                runs[-1].append(place)
            else:
                runs.append([place])
        ordered = sorted(runs)
        atoms = tuple(product(shape[kept[place]] for place in run) for run in ordered)
        return Shuffle(atoms, tuple(ordered.index(run) for run in runs))

    @property
    def moves_data(self) -> bool:
        return len(self.perm) > 1

    def then(self, other: Shuffle) -> Shuffle | None:
        """Both in a row, where their sizes share one factorisation."""
        if not (self.moves_data and other.moves_data):
            return self if self.moves_data else other
        refined = _refine(permuted(self.atoms, self.perm), other.atoms)
        if refined is None:
            return None
        mine, theirs, atoms = refined
        source = [atom for parts in permuted(mine, inverse(self.perm)) for atom in parts]
        result = [atom for parts in permuted(theirs, other.perm) for atom in parts]
        return Shuffle.of(permuted(atoms, tuple(source)), tuple(source.index(atom) for atom in result))

    def on_input(self, shape: Shape) -> Perm | None:
        """The Transpose of a tensor of this shape that gives this order, if one does."""
        if not self.moves_data:
            return identity(len(shape))
        perm = carry(self.atoms, shape, self.perm)
        return perm if perm is not None and Shuffle.of(shape, perm) == self else None

    def on_output(self, shape: Shape) -> Perm | None:
        """The Transpose that gives this order and ends in this shape, if one does."""
        back = Shuffle(permuted(self.atoms, self.perm), inverse(self.perm)).on_input(shape)
        return None if back is None else inverse(back)
