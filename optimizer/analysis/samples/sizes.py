"""Sizes to try for dynamic dimensions, the likeliest first. Only a run tells which a model accepts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from optimizer.analysis.samples.ports import Port

Shapes = dict[str, tuple[int, ...]]

# (size, step): the dynamic axes of a tensor get size, size + step … so that a wrong axis shows.
_IMAGE = ((64, 32), (96, 32), (128, 64), (224, 32), (256, 64), (32, 16), (48, 48), (512, 128), (640, 64))
_SEQUENCE = ((12, 5), (7, 2), (32, 16), (64, 32), (128, 64), (256, 64), (512, 64), (8000, 800), (16000, 800))
_RARE = ((3, 1), (1, 0), (4, 4), (28, 14), (80, 20), (299, 1), (384, 32), (768, 64), (1024, 64), (3000, 0))
_MOST_ELEMENTS = 1 << 23
_EARLY = 12  # wholly new sizes to try before one that differs in a single axis


@dataclass(frozen=True)
class _Unknown:
    """One dynamic size, which several inputs may share."""

    name: str
    place: tuple[str, int] | None  # (input, axis), where the name does not identify it


class Sizes:
    def __init__(self, ports: Sequence[Port], hints: Mapping[str, Mapping[int, int]]) -> None:
        """`hints` holds, by input and axis, sizes that the graph dictates."""
        self._dims: dict[str, list[int | _Unknown]] = {}
        self._known: dict[_Unknown, int] = {}
        batches: dict[_Unknown, None] = {}
        self._is_image = False
        for port in ports:
            declared = port.dims or ()
            dims = self._dims[port.name] = [_dimension(port, axis) for axis in range(len(declared))]
            for axis, dim in enumerate(dims):
                if isinstance(dim, _Unknown):
                    hint = hints[port.name].get(axis) or hints[port.name].get(axis - len(dims))
                    if hint:
                        self._known[dim] = hint
                    elif axis == 0 and len(dims) > 1:
                        batches[dim] = None
            self._is_image |= len(dims) >= 4 and sum(isinstance(size, str) for size in declared[1:]) >= 2
        unknowns = dict.fromkeys(d for dims in self._dims.values() for d in dims if isinstance(d, _Unknown))
        self._batches = [each for each in batches if each not in self._known]
        self._others = [each for each in unknowns if each not in batches and each not in self._known]

    @property
    def is_dynamic(self) -> bool:
        return bool(self._batches or self._others)

    def first_choices(self) -> list[Shapes]:
        return self._distinct(self._ladder((2, 1), skip=0), _MOST_ELEMENTS)

    def second_choices(self, first: Shapes) -> list[Shapes]:
        """Shapes that differ from the accepted ones as much as possible; at worst, only in the batch."""
        accepted = {
            dim: size
            for name, dims in self._dims.items()
            for dim, size in zip(dims, first[name], strict=True)
            if isinstance(dim, _Unknown)
        }
        rebatched = [accepted | dict.fromkeys(self._batches, batch) for batch in (1, 3)]
        stretched = [sizes | {each: 2 * sizes[each]} for each in self._others[:4] for sizes in rebatched]
        ladder = [
            sizes
            for sizes in self._ladder((1, 3), skip=1)
            if any(sizes[each] != accepted[each] for each in self._others)
        ]
        # Large inputs can take long to fail, so nothing far larger than the first is tried.
        largest = 16 * max(1, _largest(first))
        found = self._distinct([*ladder[:_EARLY], *stretched, *ladder[_EARLY:], *rebatched], largest)
        return [shapes for shapes in found if shapes != first]

    def _ladder(self, batch_sizes: Sequence[int], skip: int) -> Iterator[dict[_Unknown, int]]:
        """`skip` moves that many of the first sizes to the back."""
        likely = _IMAGE + _SEQUENCE[:2] if self._is_image else _SEQUENCE
        for size, step in likely[skip:] + likely[:skip] + _RARE:
            for batch in batch_sizes:
                yield from self._assignments(batch, size, step)

    def _distinct(self, assignments: Iterable[dict[_Unknown, int]], most_elements: int) -> list[Shapes]:
        """The likeliest may be 8 times too large, and the smallest is taken if all are."""
        found: dict[Hashable, Shapes] = {}
        for assignment in assignments:
            sizes = assignment | self._known
            shapes = {
                name: tuple(sizes[dim] if isinstance(dim, _Unknown) else dim for dim in dims)
                for name, dims in self._dims.items()
            }
            found.setdefault(tuple(shapes.values()), shapes)
        first, *others = found.values()
        fitting = [first] * (_largest(first) <= 8 * most_elements)
        fitting += [shapes for shapes in others if _largest(shapes) <= most_elements]
        return fitting or [min(found.values(), key=_largest)]

    def _assignments(self, batch: int, size: int, step: int) -> Iterator[dict[_Unknown, int]]:
        others, leading = self._others, dict.fromkeys(self._batches, batch)
        distinct = leading | {each: size + step * (i % 4) for i, each in enumerate(others)}
        equal = leading | dict.fromkeys(others, size)
        yield distinct
        yield equal
        # Exporters often give each input's dimensions names of their own, though they must agree.
        yield equal | {
            dim: size + step * (axis % 4)
            for dims in self._dims.values()
            for axis, dim in enumerate(dims)
            if isinstance(dim, _Unknown) and dim not in leading
        }
        # An attention mask is as long as the cache and the new tokens together.
        for total in others[:4]:
            for a, b in itertools.combinations([each for each in others[:4] if each != total], 2):
                yield distinct | {total: distinct[a] + distinct[b]}
            if len(others) > 1:
                yield equal | {total: 2 * size}
                yield equal | {total: size + 1}
        for dims in itertools.islice(self._dims.values(), 4):
            for axis, dim in enumerate(dims):
                if isinstance(dim, _Unknown) and dim in others:
                    if dims[0] not in leading:
                        yield equal | {dim: batch}  # a recurrent state has its batch in the middle
                    if self._is_image and axis in (1, len(dims) - 1) and 3 not in dims:
                        yield equal | {dim: 3}
        yield dict.fromkeys(equal, size)


def _largest(shapes: Shapes) -> int:
    return max(map(math.prod, shapes.values()), default=0)


def _dimension(port: Port, axis: int) -> int | _Unknown:
    assert port.dims is not None
    size = port.dims[axis]
    if isinstance(size, int):
        return size
    # As in the passes, a name that one input repeats does not imply equal sizes.
    is_shared = size and size not in port.dims[:axis]
    return _Unknown(size, None if is_shared else (port.name, axis))
