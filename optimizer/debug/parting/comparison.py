"""From two models to the figures of their paired tensors."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from optimizer.algorithms import grouped
from optimizer.analysis.samples.sampler import Sampler
from optimizer.debug.parting.findings import Parting
from optimizer.debug.parting.flow import Flow, Point
from optimizer.debug.parting.isolation import Isolation
from optimizer.debug.parting.layouts import Shape
from optimizer.debug.parting.matching import Matcher
from optimizer.debug.parting.measuring import ISOLATED_SAMPLES, Gauge, measure
from optimizer.debug.parting.pairs import Pair, linked
from optimizer.debug.parting.ports import Inlet, first_feeds, inlets, paired_outputs, second_feeds
from optimizer.debug.parting.sketches import Sketch
from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot, Trace
from optimizer.errors import InputError
from optimizer.files.loading import Source, load
from optimizer.files.saving import check_spares_data
from optimizer.ir.graph import Graph
from optimizer.passes import edits
from optimizer.run.editing import edited_graph
from optimizer.runtimes.float16 import truly_float16, uses_float16
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.randomness import seeded
from optimizer.runtimes.runtime import CannotRun, Feeds, Io, Program, Rejected
from optimizer.runtimes.stages import StagedRuntime, Stages, on_disk
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.inputs import checked_pins

Tell = Callable[[str], object]


def compare_files(
    a: Source,
    b: Source,
    options: Options,
    io: Io | None = None,
    tell: Tell = str,
    written: Sequence[str] = (),
) -> Parting:
    """`written` are the files that the caller will write, which must hold no weights of these models."""
    cut = Options(cut_from=options.cut_from, cut_to=options.cut_to, input_shape=options.input_shape)

    def read(source: Source, part: Options) -> Graph:
        graph = load(source, part)
        for path in written:
            check_spares_data(path, graph)
        return graph

    def opened(graph: Graph) -> Snapshot:
        infer_graph(graph)
        return Trace(graph).at(0)

    if not edits.are_wanted(options):
        return compare(lambda: opened(read(a, cut)), lambda: opened(read(b, cut)), options, io, tell)
    with edited_graph(read(a, cut), options) as (first, plain):  # `b` has the edits already
        return compare(lambda: opened(first), lambda: opened(read(b, Options())), plain, io, tell)


def compare(
    first: Callable[[], Snapshot],
    second: Callable[[], Snapshot],
    options: Options,
    io: Io | None = None,
    tell: Tell = str,
    cancel: threading.Event | None = None,
) -> Parting:
    """The models are asked for one after the other, so that the weights of only one need be in memory.

    Of `options` it takes the inputs, their sizes and the tolerance. `tell` hears of the progress.
    """
    try:
        with ExitStack() as stack:
            tell("reading the second model")
            b = stack.enter_context(on_disk("the second model", second()))
            _free_graphs()
            tell("reading the first model")
            model = first()
            a = stack.enter_context(on_disk("the first model", model))
            io = io or b.io
            joined = inlets(a.proto, b.proto, io)
            tell("finding inputs")
            runtimes = [stack.enter_context(StagedRuntime(cancel)) for _ in (a, b)]
            ours = _samples(runtimes[0], a, model, joined, options)
            del model
            _free_graphs()
            theirs = [second_feeds(feeds, joined, b.proto) for feeds in ours]
            one = _Side(runtimes[0], seeded(a, a.proto), ours)
            other = _Side(runtimes[1], seeded(b, a.proto), theirs)
            return _compared(one, other, joined, io, options, tell)
    except Rejected as error:
        raise InputError(f"a model fails on a later sample: {error}; give other --inputs") from None
    except CannotRun as error:
        raise InputError(str(error)) from None


def _free_graphs() -> None:
    """A graph has cycles. What inference keeps of it becomes garbage only once the graph is gone."""
    gc.collect()
    gc.collect()


def _samples(
    runtime: OnnxRuntime, program: Program, model: Snapshot, joined: list[Inlet], options: Options
) -> list[Feeds]:
    names = {inlet.theirs.name: inlet.ours.name for inlet in joined}  # an edit may have renamed one
    pins = {
        names.get(name, name): sizes for name, sizes in checked_pins(model.graph, options.input_shape).items()
    }
    for inlet in joined:
        if narrowed := inlet.narrowed(pins.get(inlet.ours.name)):
            pins[inlet.ours.name] = narrowed
    sampler = Sampler(runtime, replace(program, io={}), model, pins)
    if options.inputs is not None:
        return sampler.read([first_feeds(each, joined) for each in options.inputs])
    return [sample.feeds for sample in sampler.drawn([])]


class _Side:
    """One of the two models, ready to run."""

    def __init__(self, runtime: OnnxRuntime, program: Program, samples: list[Feeds]) -> None:
        self.runtime, self.samples = runtime, samples
        self.flow = Flow(program.proto)
        self.is_lossy = self.flow.quantizes or uses_float16(program.proto)
        self.program = replace(truly_float16(program), io={})
        self.program.proto.graph.node.extend(self.flow.probes)

    def stages(self, points: Iterable[Point]) -> Stages:
        return Stages(self.runtime, self.program, (point.shown for point in points))

    def sketches(self, others: Mapping[int, list[Shape]], tell: Tell) -> dict[Point, Sketch]:
        """On the first sample. `others` has the shapes of the other model's tensors, by their size."""
        points = {point.shown: point for point in self.flow.points.values() if point.shown}
        stages, found = self.stages(points.values()), {}
        try:
            for _, name, array in stages.together(self.samples[:1]):
                found[points[name]] = Sketch(array, others.get(array.size, ()))
                tell(f"pairing the tensors of {self.program.title}: {stages.progress:.0%}")
        except Rejected as error:
            raise CannotRun(
                f"{self.program.title} fails on the inputs: {error}; give other --inputs"
            ) from None
        # An index or a truth value flips at a near tie, which says nothing of how far the models are apart.
        inexact: set[Point] = set()
        for point in self.flow.points.values():
            is_float = point in found and found[point].dtype.kind == "f"
            if is_float or not inexact.isdisjoint(point.sources):
                inexact.add(point)
                if not (is_float or point.is_output):
                    found.pop(point, None)
        return found


def _compared(a: _Side, b: _Side, joined: list[Inlet], io: Io, options: Options, tell: Tell) -> Parting:
    theirs = b.sketches({}, tell)
    shapes = {sketch.shape: sketch.size for sketch in theirs.values()}
    sketches = a.sketches(grouped(shapes, shapes.__getitem__), tell) | theirs
    tell("pairing the tensors")
    outputs = paired_outputs(a.flow, b.flow, sketches)
    inputs = {b.flow.points[each.theirs.name]: a.flow.points[each.ours.name] for each in joined}
    matches = Matcher(a.flow, b.flow, sketches).run(inputs | outputs)
    del sketches
    matches.sort(key=lambda match: (match.a.place, match.b.place))
    perms = {**{b.name: io.get(b.name) for b in outputs}, **{each.theirs.name: each.perm for each in joined}}
    gauges = [Gauge(match, perms.get(match.b.name)) for match in matches]
    measure(
        gauges,
        (a.stages(match.a for match in matches), b.stages(match.b for match in matches)),
        (a.samples, b.samples),
        lambda share: tell(f"comparing the tensors: {share:.0%}"),
    )
    pairs = linked(gauges, options.tolerance)
    if not any(pair.a.node or pair.b.node or pair.gauge.is_output for pair in pairs):
        raise CannotRun("no tensor of the second model has a counterpart in the first; check the two paths")
    is_lossy = a.is_lossy or b.is_lossy
    if is_lossy or any(pair.differs for pair in pairs):
        _isolate(a, b, pairs, tell)
    paired = {point for pair in pairs if pair.gauge.is_output for point in (pair.a, pair.b)}
    return Parting(
        pairs,
        tensors=len(theirs),
        samples=len(a.samples),
        is_seeded=options.inputs is None,
        is_lossy=is_lossy,
        is_second_float=a.flow.quantizes and not b.flow.quantizes,
        lone_outputs=list(
            dict.fromkeys(p.name for p in (*a.flow.outputs, *b.flow.outputs) if p not in paired)
        ),
    )


def _isolate(a: _Side, b: _Side, pairs: list[Pair], tell: Tell) -> None:
    isolation = Isolation(b.runtime, b.program, pairs)
    stages, count = a.stages(pair.a for pair in isolation.pairs), min(len(a.samples), ISOLATED_SAMPLES)
    for number in range(count):
        seen = stages.together([a.samples[number]], range(number, number + 1), count)
        isolation.measure(
            number, seen, b.samples[number], lambda: tell(f"running each layer alone: {stages.progress:.0%}")
        )
