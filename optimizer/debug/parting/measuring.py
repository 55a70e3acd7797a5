"""Runs both models side by side, and holds a tensor only until its partner has come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optimizer.algorithms import grouped
from optimizer.debug.parting.layouts import STRAIGHT, Layout, Shape
from optimizer.debug.parting.matching import Match
from optimizer.debug.parting.sketches import likely_layouts
from optimizer.debug.parting.tally import Tally, tally, top1_agreement
from optimizer.ir.tensor import Array
from optimizer.runtimes.runtime import Feeds
from optimizer.runtimes.stages import Stages, in_groups

ISOLATED_SAMPLES = 4  # on so many, each layer is also run alone


@dataclass(eq=False)
class Gauge:
    """The figures of one match."""

    match: Match
    perm: Sequence[int] | None = None  # for an output, the order of the first model's axes in the second
    total: Tally = field(default_factory=Tally)
    top1: tuple[int, int] = (0, 0)
    is_half: bool = False  # either is float16
    is_float: bool = True
    runs: int = 0
    is_rearranged: bool = True  # in each sample, the second held as many numbers as the first
    _layouts: dict[tuple[Shape, Shape], Layout] = field(default_factory=dict)
    _forms: dict[int, tuple[Layout, Shape, np.dtype[Any]]] = field(default_factory=dict)  # the second's

    @property
    def is_output(self) -> bool:
        return self.match.a.is_output and self.match.b.is_output

    def add(self, number: int, a: Array, b: Array) -> None:
        self.runs += 1
        self.is_half = np.float16 in (a.dtype, b.dtype)
        self.is_float = a.dtype.kind == "f"
        a = self._turned(a)
        if a.size != b.size or not {a.dtype.kind, b.dtype.kind} <= set("fiub"):
            self.is_rearranged = False
            self.total += Tally(mismatch=_mismatch(a, b))
            return
        layout = self._measure(self._rectified(a), self._rectified(b))
        if number < ISOLATED_SAMPLES:
            self._forms[number] = layout, b.shape, b.dtype
        if self.is_output:
            same, count = top1_agreement(layout.applied(a).reshape(b.shape), b)
            self.top1 = self.top1[0] + same, self.top1[1] + count

    def as_second(self, number: int, a: Array) -> Array:
        """The first model's tensor in the layout, shape and type that the second has in this sample."""
        layout, shape, dtype = self._forms[number]
        with np.errstate(over="ignore", invalid="ignore"):
            return layout.applied(self._turned(a)).reshape(shape).astype(dtype, copy=False)

    def straight(self, a: Array, b: Array) -> Tally:
        if a.size != b.size:
            return Tally(mismatch=_mismatch(a, b))
        return tally(self._rectified(a).ravel(), self._rectified(b).ravel())

    def _turned(self, a: Array) -> Array:
        return a.transpose(self.perm) if self.perm and a.ndim == len(self.perm) else a

    def _rectified(self, array: Array) -> Array:
        return np.maximum(array, 0) if self.match.a.is_rectified or self.match.b.is_rectified else array

    def _measure(self, a: Array, b: Array) -> Layout:
        shapes = a.shape, b.shape
        if a.shape == b.shape and (self.is_output or self.match.is_straight):
            layouts = [STRAIGHT]
        else:
            layouts = [self._layouts[shapes]] if shapes in self._layouts else likely_layouts(a, b)
        tallies = {layout: tally(layout.applied(a), b.ravel()) for layout in layouts}
        best = min(tallies, key=lambda layout: tallies[layout].error)
        if sum(each.error == tallies[best].error for each in tallies.values()) == 1:
            self._layouts[shapes] = best
        self.total += tallies[best]
        return best


def _mismatch(a: Array, b: Array) -> str:
    if a.size != b.size:
        return f"the shape {list(b.shape)} instead of {list(a.shape)}"
    return "" if np.array_equal(a, b) else "other elements"


class _Side:
    def __init__(self, gauges: Sequence[Gauge], name_of: Callable[[Gauge], str]) -> None:
        self.name_of = name_of
        self.gauges = grouped(gauges, name_of)
        self.held: dict[tuple[int, str], Array] = {}
        self.awaited: Counter[tuple[int, str]] = Counter()
        self.bytes = 0

    def hold(self, number: int, name: str, array: Array) -> None:
        self.held[number, name] = array
        self.awaited[number, name] = len(self.gauges[name])
        self.bytes += array.nbytes

    def take(self, number: int, gauge: Gauge) -> Array:
        key = number, self.name_of(gauge)
        array = self.held[key]
        self.awaited[key] -= 1
        if not self.awaited[key]:
            del self.held[key], self.awaited[key]
            self.bytes -= array.nbytes
        return array


def measure(
    gauges: Sequence[Gauge],
    stages: tuple[Stages, Stages],
    samples: tuple[Sequence[Feeds], Sequence[Feeds]],
    on_progress: Callable[[float], object],
) -> None:
    """Fills the gauges. Both `stages` show their tensors in the order of those."""
    total, most_held = len(samples[0]), 0

    def bytes_of_one() -> int:
        return most_held + sum(each.most_carried for each in stages)

    for group in in_groups(total, bytes_of_one):
        sides = _Side(gauges, lambda each: each.match.a.shown), _Side(gauges, lambda each: each.match.b.shown)
        streams = {
            side: staged.together(feeds[group.start : group.stop], group, total)
            for side, staged, feeds in zip(sides, stages, samples, strict=True)
        }
        while streams:
            side = min(streams, key=lambda each: each.bytes)  # the other one is waiting for it
            if (seen := next(streams[side], None)) is None:
                del streams[side]
                continue
            side.hold(*seen)
            most_held = max(most_held, sum(each.bytes for each in sides) // len(group))
            number, name, _ = seen
            for gauge in side.gauges[name]:
                if all((number, each.name_of(gauge)) in each.held for each in sides):
                    gauge.add(group.start + number, *(each.take(number, gauge) for each in sides))
            on_progress(sum(each.progress for each in stages) / 2)
