"""Compares two models of which neither is the original.

Each is judged against the other, on the inputs that suit it, and the graver verdict holds. So the order in
which they are given does not matter. The exceptions keep an optimized model from being blamed for
working where its original does not: see `_is_own_limit` and `verify_peers`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from optimizer.analysis.closeness import Distance, mutual_distance
from optimizer.analysis.samples.feeds import FromFile, read_npz
from optimizer.analysis.samples.ports import outputs, required_inputs
from optimizer.debug.verify.overflow import with_cause
from optimizer.debug.verify.pairing import Pairing, inverse, narrowed, pair_ports
from optimizer.debug.verify.precision import grid_steps, output_precisions
from optimizer.debug.verify.reference import Reference
from optimizer.debug.verify.verdict import Status, Verdict
from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot, Trace
from optimizer.errors import InputError
from optimizer.ir.graph import Graph
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds, Io, Outputs, Program, Runtime, program_of, transposed
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.inputs import Pins, checked_pins
from optimizer.shapes.spellings import DYNAMIC


@dataclass(frozen=True)
class _Side:
    program: Program
    model: Snapshot

    @staticmethod
    def of(title: str, graph: Graph) -> _Side:
        infer_graph(graph)
        return _Side(program_of(title, graph), Trace(graph).at(0))

    def is_larger(self, other: _Side) -> bool:
        """As an original is than its optimized form."""
        return len(self.model.nodes) > len(other.model.nodes)


class _Trial(NamedTuple):
    """One model judged on the inputs that suit the other."""

    verdict: Verdict
    judged: _Side
    shapes: list[list[tuple[int, ...]]]  # of the inputs of each run

    @property
    def is_failure(self) -> bool:
        """The judged model rejects one of the inputs."""
        verdict = self.verdict
        return verdict.status is Status.DIFFERENT and not verdict.outputs and not verdict.optimized

    @property
    def varied_axes(self) -> int:
        axes = zip(*(itertools.chain(*run) for run in self.shapes[:2]), strict=False)
        return sum(len(set(sizes)) > 1 for sizes in axes)


@dataclass(frozen=True)
class _Direction:
    """From the model that is the reference to the one that is judged."""

    own: _Side
    other: _Side
    pairing: Pairing
    io: Io  # by the names in `own`

    @property
    def reversed(self) -> _Direction:
        names = self.pairing.input_names | self.pairing.output_names
        return _Direction(self.other, self.own, self.pairing.reversed, inverse(self.io, names))

    def pins(self, pins: Pins) -> dict[str, tuple[int, ...]]:
        """In the other model's names and layout."""
        moved = {
            name: tuple(sizes[axis] for axis in self.io.get(name, range(len(sizes))))
            for name, sizes in pins.items()
        }
        return {self.pairing.input_names[name]: sizes for name, sizes in moved.items()}

    def sample(self, arrays: Mapping[str, Any]) -> FromFile:
        """In the other model's names and layout."""
        names = self.pairing.input_names
        moved = transposed({name: np.asarray(array) for name, array in arrays.items()}, self.io)
        sample = FromFile({names.get(name, name): array for name, array in moved.items()})
        sample.file = getattr(arrays, "file", "")
        return sample


class _Peer(Reference):
    """Compares the outputs that both models have, at the tolerance of the coarser."""

    def __init__(self, runtime: Runtime, way: _Direction, options: Options) -> None:
        self._way = way
        other = way.other.program.proto
        overridable = [info.name for info in other.graph.input] if other.ir_version >= 4 else []
        super().__init__(runtime, way.own.program, way.own.model, options, overridable)
        names = way.pairing.output_names
        precisions, steps = output_precisions(way.other.model), grid_steps(way.other.model)
        self.precisions = {a: self.precisions[a].against(precisions[b]) for a, b in names.items()}
        self.grid_steps = {a: max(self.grid_steps.get(a, 0), steps.get(b, 0)) for a, b in names.items()}

    def _clash(self, program: Program) -> None:
        """`Pairing.fault` was asked before anything ran."""

    def _answer(self, runtime: Runtime, program: Program, feeds: Feeds) -> Outputs:
        if program.title == self.original.title:
            return runtime.run(program, feeds)
        pairing = self._way.pairing
        answer = runtime.run(program, pairing.feeds(feeds))
        return {ours: answer[theirs] for ours, theirs in pairing.output_names.items()}

    def _from_unrounded(self, name: str, answers: list[Outputs]) -> float:
        """Neither model is an improvement of the other, so each counts as it really computes."""
        return math.inf

    def _distance(self, expected: Any, actual: Any, is_quantized: bool) -> Distance:
        return mutual_distance(expected, actual, is_quantized)


def verify_peers(a: Graph, b: Graph, options: Options, io: Io) -> Verdict:
    """`io` names the inputs and outputs that `b` has in another layout."""
    first, second = _Side.of("the first model", a), _Side.of("the second model", b)
    _require_fit(io, first.program)
    pairing = pair_ports(first.program.proto, second.program.proto, io)
    if reason := pairing.fault(io):
        return Verdict(Status.DIFFERENT, reason)
    forward = _Direction(first, second, pairing, io)
    options = _for_first(forward, options)
    inputs = options.inputs and tuple(map(forward.sample, options.inputs))
    mirrored = replace(options, inputs=inputs, input_shape=forward.pins(options.input_shape))
    with OnnxRuntime() as runtime:
        there = _judged(runtime, forward, options)
        is_settled = there.verdict.status is Status.DIFFERENT and not there.is_failure
        back = there if is_settled else _judged(runtime, forward.reversed, mirrored)
    verdict = there.verdict
    if _is_own_limit(there, back) or _is_own_limit(back, there):
        failed, passed = (there, back) if there.is_failure else (back, there)
        note = f"{failed.judged.program.title.capitalize()} rejects a size that the other accepts."
        verdict = replace(passed.verdict, notes=(*passed.verdict.notes, note))
    elif back.verdict.optimized and verdict.status is Status.SAME and first.is_larger(second):
        verdict = replace(verdict, notes=(*verdict.notes, "That optimizer breaks the first model only."))
    elif _gravity(back.verdict) > _gravity(verdict):
        note = "Names and shapes are those of the second model, against which the first was judged."
        verdict = replace(back.verdict, notes=(*back.verdict.notes, note))
    notes = [*pairing.notes(), *_narrowings(forward), *_narrowings(forward.reversed)]
    return replace(verdict, notes=(*notes, *verdict.notes), left_out=sum(map(len, pairing.lone_outputs)))


def _is_own_limit(failed: _Trial, passed: _Trial) -> bool:
    """Whether the larger model only rejects a size that it was not made for, and has no size baked in.

    Optimizing may remove the node that fails there.
    """
    return (
        failed.is_failure
        and passed.verdict.status is Status.SAME
        and failed.judged.is_larger(passed.judged)
        and sorted(map(sorted, failed.shapes)) != sorted(map(sorted, passed.shapes))
        and passed.varied_axes >= failed.varied_axes
    )


def _judged(runtime: Runtime, way: _Direction, options: Options) -> _Trial:
    pins = narrowed(way.pairing, way.io)
    for name, sizes in options.input_shape.items():
        pairs = zip(sizes, pins.get(name, sizes), strict=False)
        pins[name] = tuple(theirs if ours == DYNAMIC else ours for ours, theirs in pairs)
    names = way.pairing.input_names | way.pairing.output_names
    io = {names[name]: perm for name, perm in way.io.items() if name in names}
    try:
        reference = _Peer(runtime, way, replace(options, input_shape=pins))
        verdict = reference.judge(replace(way.other.program, io=io))
        ours = [sample.feeds for sample in reference.samples]
        theirs = [way.pairing.feeds(transposed(feeds, way.io)) for feeds in ours]
    except CannotRun as error:
        return _Trial(Verdict(Status.UNKNOWN, str(error)), way.other, [])
    for side, samples in ((way.own, ours), (way.other, theirs)):
        verdict = with_cause(verdict, side.program, side.model, samples)
    return _Trial(verdict, way.other, [[array.shape for array in feeds.values()] for feeds in ours])


def _gravity(verdict: Verdict) -> int:
    """A doubt that figures raise outweighs a pass, which outweighs a check that found no inputs."""
    if verdict.status is Status.UNKNOWN:
        return 2 if any(check.error > check.tolerance for check in verdict.outputs) else 0
    return 3 if verdict.status is Status.DIFFERENT else 1


def _for_first(forward: _Direction, options: Options) -> Options:
    """With pins and samples in the first model's names, which the user may give in those of either."""
    backward = forward.reversed
    try:
        pins = checked_pins(forward.own.model.graph, options.input_shape)
    except InputError as error:
        try:
            pins = backward.pins(checked_pins(forward.other.model.graph, options.input_shape))
        except InputError:
            raise error from None
    names = forward.pairing.input_names
    only_second = set(names.values()) - names.keys()
    samples = [each if isinstance(each, Mapping) else read_npz(each) for each in options.inputs or ()]
    inputs = tuple(each if only_second.isdisjoint(each) else backward.sample(each) for each in samples)
    return replace(options, input_shape=pins, inputs=inputs or None)


def _narrowings(way: _Direction) -> list[str]:
    return [
        f"{way.other.program.title.capitalize()} takes `{way.pairing.input_names[name]}` at "
        f"{'fewer sizes' if DYNAMIC in sizes else 'one size only'}."
        for name, sizes in narrowed(way.pairing, way.io).items()
    ]


def _require_fit(io: Io, first: Program) -> None:
    ports = outputs(first.proto) | required_inputs(first.proto)
    for name, perm in io.items():
        if name not in ports or not ports[name].accepts([""] * len(perm)):
            raise InputError(
                f"the report changes the layout of `{name}`, but the first model has no such input or output "
                f"of rank {len(perm)}; give --io-from the report that belongs to these models"
            )
