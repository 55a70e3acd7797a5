"""Measured pairs as a graph of their own, in which an error can be followed to where it arises."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from optimizer.debug.parting.flow import Point
from optimizer.debug.parting.measuring import Gauge
from optimizer.debug.parting.tally import MOST_DECIBELS, Tally
from optimizer.debug.verify.precision import FLOAT32, QUANTIZED

_FLOAT16 = 1e-2
_JUMP = 3  # times the error before, which is more than a node makes of what it is given
_WIDEST_REWRITE = 24  # pairs
_AFFINE = ("Mul", "Div", "Add", "Sub", "Neg")
_DILUTING = {"Add", "Sub", "Sum", "Concat"}


@dataclass(eq=False)
class Pair:
    gauge: Gauge
    sources: list[Pair] = field(default_factory=list)  # the nearest that it is computed from
    readers: list[Pair] = field(default_factory=list)
    ours: list[Point] = field(default_factory=list)  # from `a` back to the sources
    theirs: list[Point] = field(default_factory=list)  # and from `b`
    tolerance: float = FLOAT32
    alone: list[Tally] = field(default_factory=list)  # by sample; see `isolation`
    rounding: list[Tally] = field(default_factory=list)  # of `a` on the grid of `b`

    def __post_init__(self) -> None:
        self.a, self.b, self.error = self.gauge.match.a, self.gauge.match.b, self.gauge.total.error

    @property
    def inherited(self) -> float:
        return max((source.error for source in self.sources), default=0.0)

    @property
    def growth(self) -> float:
        return _damped(self.error) - _damped(self.inherited)

    @property
    def differs(self) -> bool:
        return self.error > self.tolerance

    @property
    def jumps(self) -> bool:
        return self.differs and self.error > _JUMP * self.inherited

    @cached_property
    def own(self) -> Tally:
        """What its nodes lose by themselves. Where they were not run alone, what the error grows by."""
        return sum(self.alone, Tally()) if self.alone else Tally(aa=1, noise=max(self.growth, 0) ** 2)

    @property
    def loses_by_rounding(self) -> bool:
        """Whether the quantization of its result costs more than that of its weights."""
        if not self.rounding:
            return self.b.grid is not None and not any(point.is_layer for point in self.theirs)
        return 2 * sum(self.rounding, Tally()).noise > self.own.noise

    @property
    def sqnr(self) -> float:
        return self.gauge.total.sqnr

    @property
    def sqnr_before(self) -> float:
        return min((source.sqnr for source in self.sources), default=MOST_DECIBELS)

    @property
    def top1(self) -> float | None:
        same, count = self.gauge.top1
        return same / count if count else None

    @property
    def weights(self) -> list[str]:
        """What the second model reads on the way, besides tensors that follow from the inputs."""
        points = sorted(self.theirs, key=lambda point: (not point.is_layer, point.only_moves))
        return list(dict.fromkeys(name for point in points for name in point.weights))

    def standing_for(self, point: Point) -> Pair:
        """For one of `ours` or `theirs`: this pair, or the source whose elements it only moves."""
        if point.root in (self.a.root, self.b.root):
            return self
        return next((each for each in self.sources if point.root in (each.a.root, each.b.root)), self)

    @property
    def layer(self) -> Point:
        """What stands for its nodes in the first model: the Conv, and not the Relu after it."""
        points = self.ours or [self.a]
        return min(points, key=lambda p: (not p.is_layer, p.only_moves, p.op_type in ("Relu", "Clip")))


def _damped(error: float) -> float:
    """Beyond 1 it counts ever less, up to 2: all is lost by then, and later nodes only scale the noise."""
    return error if error <= 1 else 2 - 1 / error


def linked(gauges: Iterable[Gauge], tolerance: float | None) -> list[Pair]:
    """In the order of the first model, without the pairs that only a rewrite has made to differ."""
    measured = [each for each in gauges if each.runs and (each.is_output or each.is_rearranged)]
    pairs = _link(measured, tolerance)
    spurious = {each for pair in pairs if pair.jumps for each in _rewritten(pair)}
    # An output that agrees is right, whatever else resembles it.
    agreed = {pair.a for pair in pairs if pair.gauge.is_output and not pair.differs}
    spurious.update(pair for pair in pairs if pair.a in agreed and pair.differs and not pair.gauge.is_output)
    pairs = _link([pair.gauge for pair in pairs if pair not in spurious], tolerance)
    return sorted(pairs, key=lambda pair: (pair.a.place, pair.b.place))


def _link(gauges: Sequence[Gauge], tolerance: float | None) -> list[Pair]:
    pairs = sorted(map(Pair, gauges), key=lambda pair: pair.b.place)
    by_b, partners = {pair.b: pair for pair in pairs}, {pair.a for pair in pairs}
    for pair in pairs:
        pair.theirs, known = pair.b.behind(by_b.__contains__)
        pair.sources = [by_b[each] for each in known]
        if all(source.a is not pair.a for source in pair.sources):
            pair.ours = pair.a.behind(partners.__contains__)[0]
        for source in pair.sources:
            source.readers.append(pair)
        own = QUANTIZED if pair.a.is_quantized or pair.b.is_quantized else _FLOAT16 * pair.gauge.is_half
        usual = max(FLOAT32, own, *(source.tolerance for source in pair.sources))
        pair.tolerance = usual if tolerance is None else tolerance
    return pairs


def _rewritten(start: Pair) -> list[Pair]:
    """The pairs from this one on that hold other values on purpose, and agree again afterwards.

    A tool may move a factor across some nodes, or compute them in another order of the elements.
    """
    region, exits, pending = [start], [], set(start.readers)
    while pending:
        pair = min(pending, key=lambda each: each.b.place)
        pending.remove(pair)
        calm = max([start.inherited, *(each.error for each in pair.sources if each not in region)])
        if pair.error <= max(_JUMP * calm, pair.tolerance) and _JUMP * pair.error < pair.inherited:
            exits.append(pair)
        else:
            region.append(pair)
            pending.update(pair.readers)
        if len(region) > _WIDEST_REWRITE:
            return []
    if not exits or any(pair.gauge.is_output for pair in region) or any(map(_is_diluted, exits)):
        return []
    total = start.gauge.total
    is_as_strong = abs(math.sqrt(total.bb / total.aa) - 1) <= start.inherited + FLOAT32 if total.aa else False
    is_moved = _moves_a_constant(start) and not any(point.is_layer for point in start.theirs)
    is_shuffled = is_as_strong and start.error > 10 * (start.inherited + FLOAT32)
    return region if is_shuffled or is_moved or all(map(_moves_a_constant, exits)) else []


def _is_diluted(pair: Pair) -> bool:
    """An error that is added to a larger tensor has shrunk, and not gone."""
    adds = any(len(point.sources) > 1 and not _DILUTING.isdisjoint(point.ops) for point in pair.theirs)
    return adds and pair.error > FLOAT32 / 10


def _moves_a_constant(pair: Pair) -> bool:
    ours, theirs = (
        Counter(op for point in points for op in point.ops if op in _AFFINE)
        for points in (pair.ours, pair.theirs)
    )
    return ours != theirs
