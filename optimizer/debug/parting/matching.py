"""Finds for each tensor of the second model the one of the first that it stands for.

Pairs spread from the inputs on. Where the numbers still agree they decide, and where they have parted the
structure does. A name is only a hint, since tools reuse names for other values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from optimizer.algorithms import grouped, reachable
from optimizer.debug.parting.flow import Flow, Point
from optimizer.debug.parting.layouts import STRAIGHT
from optimizer.debug.parting.sketches import Sketch

_ROUNDING = 1e-5  # smaller errors are not told apart
_EQUAL = 1e-3  # an error that no two tensors have by chance
_UNRELATED = 0.4  # and one that says little
_QUANTIZED = 0.05  # what one quantizer may add
_MOST_NEAR, _MOST_FAR = 64, 256  # tensors that are looked at from one pair, and where none is near


@dataclass(frozen=True)
class Match:
    a: Point
    b: Point
    error: float = 0.0  # between the sketches
    is_straight: bool = False  # the two must hold their elements in one order
    is_turned: bool = False  # they seem not to


@dataclass
class _Step:
    """How a tensor is computed from paired ones."""

    points: list[Point]
    sources: list[Match]

    @cached_property
    def origins(self) -> set[Point]:
        """The roots of the sources, in the first model."""
        return {source.a.root for source in self.sources}

    @property
    def inherited(self) -> float:
        return max((source.error for source in self.sources), default=0.0)

    @cached_property
    def arithmetic(self) -> list[str]:
        return sorted(op for point in self.points if not point.only_moves for op in point.ops)

    @cached_property
    def layers(self) -> list[str]:
        return sorted(point.ops[0] for point in self.points if point.is_layer)


class Matcher:
    def __init__(self, first: Flow, second: Flow, sketches: Mapping[Point, Sketch]) -> None:
        self._first, self._second, self._sketches = first, second, sketches
        self._of_size = grouped(
            (a for a in first.points.values() if a in sketches), lambda a: sketches[a].size
        )
        self._matches: dict[Point, Match] = {}  # by `b`
        self._taken: dict[Point, Match] = {}  # by the root of `a`
        self._partners: set[Point] = set()
        self._namesakes = 0  # the pairs that share a name, less those that do not

    def run(self, ports: Mapping[Point, Point]) -> list[Match]:
        """`ports` has the first model's input or output for the second's."""
        for b in self._second.points.values():
            if b in ports:
                self._keep(self._port(ports[b], b))
            elif b in self._sketches and (match := self._best(b)):
                self._keep(match)
        return list(self._matches.values())

    def _keep(self, match: Match) -> None:
        self._matches[match.b] = match
        self._taken.setdefault(match.a.root, match)
        self._partners.add(match.a)
        self._namesakes += 1 if match.a.shares_a_name(match.b) else -1

    def _port(self, a: Point, b: Point) -> Match:
        ours, theirs = self._sketches.get(a), self._sketches.get(b)
        if not (ours and theirs and ours.size == theirs.size):
            return Match(a, b)
        error = min(error for error, _ in ours.distances(theirs).values())
        return Match(a, b, error, is_turned=ours.shape != theirs.shape)

    def _best(self, b: Point) -> Match | None:
        points, known = b.behind(self._matches.__contains__)
        step = _Step(points, [self._matches[each] for each in known])
        for candidates in (self._near(b, step), self._far(b, step)):
            judged = (self._judge(a, b, step) for a in dict.fromkeys(candidates) if a in self._sketches)
            if best := min(filter(None, judged), key=lambda each: each[0], default=None):
                self._drop_unfinished(best[1], step)
                return best[1]
        return None

    def _drop_unfinished(self, match: Match, step: _Step) -> None:
        """What was paired with `a` before these nodes, and differed from it, was only on the way there."""
        while step.arithmetic and match.a.root in step.origins:
            earlier = next(each for each in step.sources if each.a.root is match.a.root)
            is_port = earlier.b.is_output or not earlier.b.node
            if is_port or earlier.error <= _EQUAL or abs(earlier.error - match.error) <= _ROUNDING:
                return
            del self._matches[earlier.b]
            self._taken[match.a.root] = match
            known = earlier.b.behind(self._matches.__contains__)[1]
            step = _Step(step.points, [self._matches[each] for each in known])

    def _near(self, b: Point, step: _Step) -> Iterator[Point]:
        """What follows the partners of its sources, with no more layers in between, and its namesake."""
        most = len(step.layers)
        for origin in sorted(step.origins, key=lambda each: each.place):

            def onward(item: tuple[Point, int]) -> Iterator[tuple[Point, int]]:
                deeper = ((reader, item[1] + reader.is_layer) for reader in item[0].readers)
                return (each for each in deeper if each[1] <= most)

            yield from (a for a, _ in islice(reachable([(origin, 0)], onward), _MOST_NEAR))
        yield from (self._first.points[name] for name in b.names if name in self._first.points)

    def _far(self, b: Point, step: _Step) -> Iterator[Point]:
        """For where one model has layers that the other lacks: the next free tensors of its size."""
        if step.arithmetic or not step.origins:
            start = max((origin.place for origin in step.origins), default=0)
            alike = self._of_size.get(self._sketches[b].size, [])
            free = (a for a in alike if a.place > start and a.root not in self._taken)
            yield from islice(free, _MOST_FAR if b.is_layer or len(step.points) > 8 else 8)

    def _judge(self, a: Point, b: Point, step: _Step) -> tuple[float, Match] | None:
        """The cost of a pair, where there is reason to believe in it."""
        ours, theirs = self._sketches[a], self._sketches[b]
        if ours.size != theirs.size or (ours.dtype.kind == "f") != (theirs.dtype.kind == "f"):
            return None
        between, nearest = a.behind(self._partners.__contains__)
        is_next = set(nearest) == {source.a for source in step.sources}
        is_twin = a.maker == b.maker and ours.shape == theirs.shape
        is_namesake = self._namesakes >= 0 and a.shares_a_name(b)
        is_copy = a.root in step.origins and not step.arithmetic
        # The same operator on the same tensors, to the same shape: a difference is no change of layout.
        is_straight = is_twin and is_next and not any(each.is_turned for each in step.sources)
        is_straight &= is_copy or not any(each.ops and each.only_moves for each in (*step.points, *between))
        is_rectified = a.is_rectified or b.is_rectified
        distances = ours.distances(theirs, is_rectified)
        layout = STRAIGHT if is_straight else min(distances, key=lambda each: math.prod(distances[each]))
        error, angle = distances[layout]
        match = Match(a, b, error, is_straight, layout is not STRAIGHT or ours.shape != theirs.shape)
        if is_copy:
            is_same_step = True
            is_credible = _is_copy(match, step) or (is_twin and b.is_quantized and (is_next or is_namesake))
        elif a.root in step.origins:
            is_same_step, is_credible = False, _continues(match, step)
        else:
            own = self._step_of(a, step)
            is_same_step = own.origins == step.origins and own.arithmetic == step.arithmetic
            is_credible = _is_computed_alike(match, own, step, is_namesake)
        if not is_credible:
            return None
        least, most = sorted([ours.negatives, theirs.negatives])
        rival = self._taken.get(a.root)
        evidence = (
            1.2 * (a.users == b.users)
            + 0.4 * (a.outlook == b.outlook)
            + 0.3 * (a.maker == b.maker)
            + 0.3 * is_same_step
            + 0.3 * is_namesake
            + 0.1 * is_next
            + 0.1 * (ours.shape == theirs.shape)
            + 0.05 * (a.op_type == b.op_type)
            + 0.05 * (a not in self._partners)
            + 50 * (is_straight and a.maker == ("Transpose",) and not b.is_quantized)
            - 2 * (least == 0 and most > 0.1 and not is_rectified)  # only one has passed a Relu
            - 0.7 * (rival is not None and rival.b.root is not b.root)
        )
        floor = _ROUNDING + step.inherited / 2
        return math.log((error + floor) * (angle + floor)) / 2 - evidence, match

    def _step_of(self, a: Point, theirs: _Step) -> _Step:
        """A pair that lies after their origins belongs to another branch of the second model."""
        last = max((origin.place for origin in theirs.origins), default=0)
        points, known = a.behind(lambda each: each.root.place <= last and each.root in self._taken)
        return _Step(points, [self._taken[each.root] for each in known])


def _is_copy(match: Match, step: _Step) -> bool:
    """Both only move the elements of a pair. They must arrange them alike."""
    is_as_it_was = any(match.a is each.a for each in step.sources) and not any(p.ops for p in step.points)
    agrees = match.error <= _EQUAL + 2 * step.inherited and (match.error < _UNRELATED or not match.is_turned)
    return match.is_straight or is_as_it_was or agrees


def _continues(match: Match, step: _Step) -> bool:
    """The second model goes on where the first is done, as with a bias or BatchNorm that is not folded."""
    earlier = next(each for each in step.sources if each.a.root is match.a.root)
    is_better_placed = match.a.is_used_like(match.b) and not earlier.a.is_used_like(earlier.b)
    is_closer = match.error < 0.7 * min(earlier.error, _UNRELATED) and not earlier.a.is_used_like(earlier.b)
    return match.error <= _ROUNDING or (len(step.sources) == 1 and (is_better_placed or is_closer))


def _is_computed_alike(match: Match, ours: _Step, theirs: _Step, is_namesake: bool) -> bool:
    a, b = match.a, match.b
    is_placed = ours.origins == theirs.origins and ours.layers == theirs.layers
    is_made_alike, is_used_alike = a.maker == b.maker, a.users == b.users
    if match.error <= _EQUAL:
        return True
    if match.error <= min(3 * theirs.inherited + _QUANTIZED * (a.is_quantized or b.is_quantized), _UNRELATED):
        return is_placed or is_used_alike or is_namesake
    if not is_placed:
        return is_namesake and is_made_alike and is_used_alike
    is_absorbed = b.grid is not None and set(ours.arithmetic) <= {"Relu", "Clip"}
    # Where the readers were fused too, a layer is still that layer, with any BatchNorm that it took in.
    is_whole_layer = a.root.ops in (b.root.ops, b.root.ops[:1], ("BatchNormalization",))
    return (
        (is_made_alike and ours.arithmetic == theirs.arithmetic)
        or (is_used_alike and (bool(theirs.arithmetic) or is_absorbed))
        or (b.root.is_layer and is_whole_layer)
    )
