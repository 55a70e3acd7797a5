"""Follows the batch from the inputs, and plans what each node on its way needs. It changes nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from optimizer.ir.dims import Dim, Shape, exact_quotient, format_shape, product
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.operands import is_random
from optimizer.ir.tensor import Array
from optimizer.ir.traits import INDEXING, RESHAPING_OPS, SIZE_READERS
from optimizer.passes.edits.batch.lookahead import (
    Fit,
    Lookahead,
    branches_of,
    carried_axis,
    data_slots,
    is_along,
)
from optimizer.passes.edits.batch.parallel import COMBINING, Context, Parallel, is_known
from optimizer.passes.edits.batch.places import Obstacle, Place, places_behind
from optimizer.passes.edits.batch.shared import SharedTensors

_MOST_PICKED = 1 << 24


class Change(NamedTuple):
    """What a tensor must become for one reader: the old `goal` shape, with the batch at `wanted`."""

    shape: Shape
    place: Place | None  # None for a shared tensor
    goal: Shape
    wanted: Place
    may_broadcast: bool = False
    sample: Array | None = None  # of a shared tensor that was stored for each of several samples


@dataclass
class Treatment:
    """What one node needs. Without more, it stays as it is."""

    operands: dict[int, Change] = field(default_factory=dict)
    results: dict[tuple[Scope, int], Change] = field(default_factory=dict)  # of its branches
    parallel: Parallel | None = None
    view: Change | None = None  # the node gives way to this change of its first operand
    picks: Array | None = None  # with `view`: these elements of each sample, counted flat
    is_paired: bool = False  # a Gather in which each sample has its own data and indices


class Follower:
    """Raises `Obstacle` where the samples would mix, or the batch cannot be followed."""

    def __init__(
        self, nodes: Sequence[Node], inputs: Mapping[Value, Place], context: Context, ahead: Lookahead
    ) -> None:
        self.batch, self._context, self._ahead = context.old, context, ahead
        self._shared = SharedTensors(context)
        self.places = dict(inputs)
        self.treatments: dict[Node, Treatment] = {}  # producers first
        for node in nodes:
            if node.op in SIZE_READERS and node.input(0) in self.places:
                self.treatments[node] = Treatment()
            elif node in ahead.axes:
                self._follow(node)
            elif is_random(node):
                raise Obstacle(node, "would draw one set of random numbers for all samples")

    def _follow(self, node: Node) -> None:
        places = {slot: self.places[value] for slot, value in data_slots(node) if value in self.places}
        scope = node.scope
        while scope.owner and scope.owner.op == "If":
            scope = scope.owner.scope
        if scope.owner or (node.bodies and node.op != "If"):
            raise Obstacle(scope.owner or node, "has a body, into which the batch cannot be followed")
        if not places and not node.bodies:  # behind an output of an If that no sample bears on
            return
        if not (is_known(node) or node.op in RESHAPING_OPS or node.op == "If"):
            raise Obstacle(node, "is not known to keep samples apart, so the batch cannot be followed")
        if len(branches := branches_of(node)) == 1:
            for value, result in zip(node.outputs, branches[0].outputs, strict=True):
                value.shape = result.shape
        for value in node.outputs:
            if value.is_used and value.shape is None:
                raise Obstacle(node, "has an output of unknown rank; --input-shape may help")
        treatment: Treatment | None
        if node.op == "If":
            treatment = self._branches(node, places)
        elif node.op in RESHAPING_OPS:
            treatment = self._view(node, places)
        else:
            treatment = self._along(node, places) or self._gathering(node, places)
        if treatment is None:
            value, place = next((node.input(slot), place) for slot, place in places.items())
            where = f"axis {place.axis} of `{value.name}`, {format_shape(value.shape)}"
            if node.op_type.startswith("Dynamic"):
                raise Obstacle(node, "would mix the samples: it takes one scale from the whole batch")
            raise Obstacle(node, f"would mix the samples: it works across the batch, on {where}")
        self.treatments[node] = treatment

    def _shape(self, value: Value) -> Shape:
        assert value.shape is not None
        return value.shape

    # Reshapes

    def _view(self, node: Node, places: Mapping[int, Place]) -> Treatment:
        if set(places) != {0}:
            raise Obstacle(node, "takes its sizes from the samples' values, so the batch cannot be followed")
        place, source, shape = places[0], self._shape(node.input(0)), self._shape(node.output)
        is_plain = not place.is_added and (self.batch > 1 or place.is_own(source, 1))
        if is_plain and (axis := carried_axis(node, place.axis)) is not None:
            self.places[node.output] = wanted = replace(place, axis=axis)
            if node.op == "Unsqueeze" or node.optional(1) or "axes" in node.attrs:
                return Treatment()
        elif (found := self._place_in_view(node, place)) is not None:
            self.places[node.output] = wanted = found
        else:
            raise Obstacle(node, f"spreads the batch over several axes of {format_shape(shape)}")
        return Treatment(view=Change(source, place, shape, wanted))

    def _place_in_view(self, node: Node, place: Place) -> Place | None:
        source, shape = self._shape(node.input(0)), self._shape(node.output)
        flat = list(places_behind(place.around(source, self.batch)[0], shape, self.batch))
        if self.batch > 1:
            return next(iter(flat), None)

        def fit(each: Place) -> Fit:
            return self._ahead.fit(node.output, each)

        own = [Place(axis) for axis, size in enumerate(shape) if size == 1]
        added = Place(0, is_added=True)
        if in_order := [each for each in own if each in flat]:
            likely, unlikely = in_order, own
        else:
            # A simplifier writes a Transpose that moves only axes of size 1 as a Reshape.
            is_transpose = len(source) == len(shape) and _without_ones(source) == _without_ones(shape)
            likely = [*own, *flat] if is_transpose else [*flat, *own]
            if node.op == "Squeeze" or place.is_added or not likely:
                likely.insert(0, added)
            unlikely = [*(Place(axis, size) for axis, size in enumerate(shape)), added]
        best = min(likely, key=fit)
        if fit(best) is Fit.BLOCKED:
            best = min([best, *unlikely], key=fit)
        return replace(best, is_guess=place.is_guess or not in_order or len(own) > 1)

    # Nodes with parallel axes

    def _along(self, node: Node, places: Mapping[int, Place]) -> Treatment | None:
        options, faults = self._ahead.covering(node, places), []
        inner, *unequal = {place.inner for place in places.values()}
        choices = [(each, inner) for each in options if not unequal and is_along(node, each, places)]
        if self.batch == 1 and self._may_move(node, places, options):
            # An added axis is given up as soon as one of the model's own is free.
            if all(p.is_added and self._shape(node.input(slot))[:1] == (1,) for slot, p in places.items()):
                choices.clear()
            choices += self._moves(node, places, options)
        for parallel, inner in choices:
            try:
                if treatment := self._treatment(node, places, parallel, inner):
                    return treatment
            except Obstacle as fault:
                faults.append(fault)
        if faults:
            raise faults[0]
        return None

    def _may_move(self, node: Node, places: Mapping[int, Place], options: Sequence[Parallel]) -> bool:
        """Whether the batch may be taken to lie elsewhere. It may not where the model says where it is."""
        if node.op in COMBINING:
            return all(place.is_added for place in places.values())
        if any(place.is_guess or place.is_added for place in places.values()):
            return True
        if node.op in INDEXING:  # exporters index the batch with arange(1); a scalar picks one sample
            return bool(node.input(1).rank)
        return any(
            all(each.inputs[slot] == place.axis for slot, place in places.items())
            or any(node.input(slot).rank != node.output.rank for slot in places)
            for each in options
            if all(slot in each.broadcast for slot in places)
        )

    def _moves(
        self, node: Node, places: Mapping[int, Place], options: Sequence[Parallel]
    ) -> Iterator[tuple[Parallel, Dim]]:
        """The parallel axes that a batch of 1 can be moved to, the best first."""
        slot, output = next((slot, value) for slot, value in enumerate(node.outputs) if value.is_used)

        def size(each: Parallel) -> Dim:
            return 1 if each.is_added else self._shape(output)[each.outputs[slot]]

        def staying(each: Parallel) -> list[Place]:
            return [place for at, place in places.items() if is_along(node, each, {at: place})]

        def cost(each: Parallel) -> tuple[int, ...]:
            is_merged = size(each) != 1 and not staying(each)
            return self._ahead.fit_along(node, each), is_merged, each.is_added, -len(staying(each))

        for each in sorted((each for each in options if each.seams is None), key=cost):
            yield each, next((place.inner for place in staying(each)), size(each))

    def _treatment(
        self, node: Node, places: Mapping[int, Place], parallel: Parallel, inner: Dim
    ) -> Treatment | None:
        if parallel.seams is not None and (
            parallel.inputs.keys() != places.keys()
            or any(exact_quotient(seam, self.batch * inner) is None for seam in parallel.seams)
        ):
            return None
        is_moved = not is_along(node, parallel, places) or any(p.inner != inner for p in places.values())
        is_guess = is_moved or any(place.is_guess for place in places.values())
        results = {
            value: Place(parallel.outputs[slot], inner, parallel.is_added, is_guess)
            for slot, value in enumerate(node.outputs)
            if slot in parallel.outputs and value.shape is not None
        }
        if any(place.outer(self._shape(value), self.batch) is None for value, place in results.items()):
            return None
        treatment = Treatment(parallel=parallel)
        for slot, axis in parallel.inputs.items():
            value, may_broadcast = node.input(slot), slot in parallel.broadcast
            if value.shape is None:
                raise Obstacle(node, f"reads `{value.name}`, whose rank is unknown")
            goal = (1,) * -axis + value.shape
            wanted = Place(max(axis, 0), inner, parallel.is_added)
            is_thin = may_broadcast and wanted.is_own(goal, 1)
            if slot not in places:
                if not is_thin:
                    treatment.operands[slot] = self._repetition(node, value, wanted, may_broadcast)
                continue
            if is_thin and not parallel.is_added:
                full = self._shape(node.output)[parallel.outputs[0]]
                goal = (*goal[: wanted.axis], full, *goal[wanted.axis + 1 :])
            if wanted.outer(goal, self.batch) is None:
                return None
            if (goal, wanted) != (value.shape, places[slot]):
                treatment.operands[slot] = Change(value.shape, places[slot], goal, wanted)
        self.places |= results
        return treatment

    def _repetition(self, node: Node, value: Value, wanted: Place, may_broadcast: bool = False) -> Change:
        """A shared operand that has a part for each sample."""
        shape, sample = self._shape(value), None
        if wanted.outer(shape, self.batch) is None:
            raise Obstacle(node, f"reads `{value.name}`, whose shape {format_shape(shape)} fits no batch")
        if self.batch > 1:
            sample = self._shared.one_sample(value, wanted)
            if sample is None and not self._shared.is_uniform(value, wanted):
                raise Obstacle(
                    node, f"reads `{value.name}`, which may differ between the {self.batch} samples"
                )
        return Change(shape, None, shape, wanted, may_broadcast, sample)

    # Gathers across the batch

    def _gathering(self, node: Node, places: Mapping[int, Place]) -> Treatment | None:
        if node.op not in ("Gather", "GatherND") or node.attr("batch_dims") or 0 not in places:
            return None
        data, shape = self._shape(node.input(0)), self._shape(node.output)
        if self.batch > 1:
            return None if 1 in places else self._picking(node, places[0])
        axis = node.attr("axis", 0) % len(data)
        if node.op != "Gather" or 1 not in places or product(data[:axis]) != 1 or self._context.opset < 12:
            return None
        first, indices = Place(0, is_added=True), self._shape(node.input(1))
        self.places[node.output] = wanted = Place(0, shape[0], is_guess=True) if shape else first
        operands = {
            0: Change(data, places[0], data[axis:], first),
            1: Change(indices, places[1], (*indices, 1), first),
        }
        return Treatment(operands, view=Change(shape, first, shape, wanted), is_paired=True)

    def _picking(self, node: Node, place: Place) -> Treatment | None:
        """Constant indices that count through the batch, and take the same elements of each sample."""
        data, shape, batch = node.input(0).static_shape, node.output.static_shape, self.batch
        indices = self._shared.elements(node.input(1))
        if data is None or shape is None or indices is None or math.prod(data) > _MOST_PICKED:
            return None
        before, behind = place.around(data, batch)
        assert isinstance(before, int) and isinstance(behind, int)
        count = before * behind
        # Number the elements sample by sample, and see where the numbers end up.
        numbers = np.arange(batch * count).reshape(batch, before, behind).transpose(1, 0, 2).reshape(data)
        try:
            is_flat = node.op == "Gather"
            picked = (
                numbers.take(indices, node.attr("axis"))
                if is_flat
                else numbers[tuple(np.moveaxis(indices, -1, 0))]
            )
        except IndexError:
            return None
        changes = np.flatnonzero(np.diff(picked.ravel() // count))
        if not changes.size or picked.size % (batch * (run := int(changes[0]) + 1)):
            return None
        offsets = picked.reshape(-1, batch, run) - count * np.arange(batch)[:, None]
        wanted = next(places_behind(len(offsets), shape, batch), None)
        if (
            wanted is None
            or (offsets != offsets[:, :1]).any()
            or not 0 <= offsets.min() <= offsets.max() < count
        ):
            return None
        self.places[node.output] = wanted
        return Treatment(view=Change(data, place, shape, wanted), picks=offsets[:, 0].ravel())

    # Branches

    def _branches(self, node: Node, places: Mapping[int, Place]) -> Treatment:
        if places:
            raise Obstacle(node, "chooses its branch by the samples' values, and a batch can take only one")
        treatment = Treatment()
        for slot, output in enumerate(node.outputs):
            ends = {body: body.outputs[slot] for body in branches_of(node)}
            if output.is_used and (found := [self.places[v] for v in ends.values() if v in self.places]):
                self.places[output] = wanted = found[0]
                for body, value in ends.items():
                    shape, place = self._shape(value), self.places.get(value)
                    if place is None:
                        treatment.results[body, slot] = self._repetition(node, value, wanted)
                    elif wanted.outer(shape, self.batch) is None or (place != wanted and self.batch > 1):
                        raise Obstacle(node, "has the batch on another axis in each branch")
                    elif place != wanted:
                        treatment.results[body, slot] = Change(shape, place, shape, wanted)
                if wanted.outer(self._shape(output), self.batch) is None:
                    raise Obstacle(node, "gives another size of the batch axis in each branch")
        return treatment


def _without_ones(shape: Shape) -> list[Dim]:
    return [size for size in shape if size != 1]
