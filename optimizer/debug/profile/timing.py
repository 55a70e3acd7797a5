"""Times the original and the result in turns, each in a child process, and then each of their nodes."""

from __future__ import annotations

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np

from optimizer.analysis.samples.edited import pins_of
from optimizer.analysis.samples.sampler import Sample, Sampler
from optimizer.debug.profile.figures import Comparison, NodeTime, Profile, Spread, Timing
from optimizer.debug.profile.loops import split_at_loops
from optimizer.debug.verify.comparison import exported
from optimizer.debug.verify.lite import exported_to_litert
from optimizer.errors import InputError
from optimizer.export.schedule import written_order
from optimizer.export.value_info import graphs_in
from optimizer.ir.graph import Node
from optimizer.run.result import Result
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds, Program, Runtime, program_at
from optimizer.shapes.inputs import open_inputs
from optimizer.targets.litert.xnnpack import in_file_order

_SESSIONS = 3  # where a session's memory lies can shift its time by a few percent
_LEAST_ROUNDS, _ROUNDS_SECONDS = 6, 0.4  # for each pair of sessions
_TURN_SECONDS = 0.01  # a shorter run is repeated within one turn
_LEAST_RUNS, _MOST_RUNS = 3, 15  # for the time of a node
_MOST_EVENTS = 100_000  # in onnxruntime's profile of one model
_TAG = re.compile(r"~(inner)?(\d+)~")


def profile(
    result: Result, cancel: threading.Event | None = None, on_progress: Callable[[str], None] = lambda _: None
) -> Profile:
    """Raises `InputError` where a model cannot be run."""
    in_litert = result.options.back_end.file_format == "tflite"
    switch = "XNNPACK" if in_litert else "onnxruntime's optimizer"
    try:
        with OnnxRuntime(cancel) as first, _loaded_export(result, cancel, in_litert) as (second, export):
            model = result.trace.at(result.trace.edits)
            original = program_at("the original", model)
            sample = _sample(first, original, result)
            main = result.trace.graph.main
            in_order = written_order(model) if model.position else sorted(model.nodes, key=lambda n: n.id)
            in_file = [node for node in in_order if node.scope is main]
            before = _OnnxSide(first, original, sample.feeds, in_file)
            if in_litert:
                final = result.trace.at(len(result.steps))
                after = _Side(second, export, sample.feeds, in_file_order(final.sorted_nodes(), final.view()))
            else:
                in_export = [node for node in result.costs[1].nodes if node.scope is main]
                after = _OnnxSide(second, export, sample.feeds, in_export)
            comparisons = []
            for optimized in (False, True):
                on_progress(f"timing with {switch} {'on' if optimized else 'off'}")
                comparisons.append(_compare(before, after, optimized))
    except CannotRun as error:
        raise InputError(str(error)) from error
    as_written, with_optimizer = comparisons
    return Profile(result, sample.describe(), sample.shapes, as_written, with_optimizer, in_litert)


@contextmanager
def _loaded_export(
    result: Result, cancel: threading.Event | None, in_litert: bool
) -> Iterator[tuple[Runtime, Program]]:
    if in_litert:
        with exported_to_litert(result, cancel) as pair:
            yield pair
    else:
        with OnnxRuntime(cancel) as runtime, exported(result, len(result.steps)) as export:
            yield runtime, export


def _sample(runtime: Runtime, original: Program, result: Result) -> Sample:
    """Inputs of the sizes at which the costs were counted, if the model accepts those."""
    graph, model, options = result.trace.graph, result.trace.at(result.trace.edits), result.options
    pins = dict(pins_of(model, options))
    if options.inputs is not None:
        return Sampler(runtime, original, model, pins).given(options.inputs[:1])[0]
    if usual := {name: tuple(dims) for name, dims in open_inputs(graph).items() if dims}:
        with suppress(CannotRun):
            return Sampler(runtime, original, model, pins | usual).drawn([])[0]
    return Sampler(runtime, original, model, pins).drawn([])[0]


class _Side:
    """A model in a runtime whose profile names each node by its place among `nodes`."""

    def __init__(self, runtime: Runtime, program: Program, feeds: Feeds, nodes: list[Node]) -> None:
        self.runtime, self.program, self.feeds, self._nodes = runtime, program, feeds, nodes

    def node_times(self, optimized: bool) -> list[NodeTime]:
        times = self._samples(self.program, self.feeds, optimized, _MOST_RUNS)
        nodes = {name: self._nodes[int(name.strip("~"))] for name, _ in times}
        return [
            NodeTime(nodes[name], name, nodes[name].op_type, Spread.of(each))
            for (name, _), each in times.items()
        ]

    def _samples(
        self, program: Program, feeds: Feeds, optimized: bool, runs: int
    ) -> dict[tuple[str, str], list[float]]:
        """The seconds in each run, by name and operator."""
        times: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * runs)
        for run, name, op, seconds in self.runtime.profile(
            replace(program, optimized=optimized), feeds, runs
        ):
            times[name, op][run] += seconds
        return times


class _OnnxSide(_Side):
    def __init__(self, runtime: Runtime, program: Program, feeds: Feeds, nodes: list[Node]) -> None:
        super().__init__(runtime, program, feeds, nodes)
        # Tag the nodes: their names may be missing or repeated, and fusions keep only a part of one.
        proto = deepcopy(program.proto)
        everywhere = [node for graph in graphs_in(proto.graph) for node in graph.node]
        self._count = len(everywhere)
        for number, node in enumerate(everywhere):
            node.name = f"~inner{number}~"
        for place, node in enumerate(proto.graph.node):
            node.name = f"~{place}~"
        self.program = replace(program, proto=proto)
        self._makers = {name: n for n, p in zip(nodes, proto.graph.node, strict=True) for name in p.output}
        self._rest, self._loops = split_at_loops(runtime, self.program, feeds, nodes)

    def node_times(self, optimized: bool) -> list[NodeTime]:
        found = list(self._profiled(*self._rest, optimized)) if self._rest else []
        for place, (program, feeds) in self._loops.items():
            self.runtime.load(replace(program, optimized=optimized), threads=1)
            times = [self.runtime.time(feeds, 1) for _ in range(1 + _LEAST_RUNS)][1:]
            node = self._nodes[place]
            found.append(NodeTime(node, f"~{place}~", node.op_type, Spread.of(times)))
        places: dict[Node | None, int] = {node: place for place, node in enumerate(self._nodes)}
        return sorted(found, key=lambda each: places.get(each.node, len(places))) if self._loops else found

    def _profiled(self, program: Program, feeds: Feeds, optimized: bool) -> Iterator[NodeTime]:
        runs = min(max(_MOST_EVENTS // (self._count + 1), _LEAST_RUNS), _MOST_RUNS)
        for (name, op), each in self._samples(program, feeds, optimized, runs).items():
            tag = _TAG.search(name)
            if not tag:  # onnxruntime names its NCHWc nodes after a tensor
                yield NodeTime(self._makers.get(name.removesuffix("_nchwc")), name, op, Spread.of(each))
            elif not tag[1]:  # the time of an inner node is in that of its If
                yield NodeTime(self._nodes[int(tag[2])], name, op, Spread.of(each))


def _compare(before: _Side, after: _Side, optimized: bool) -> Comparison:
    sessions = [np.array(list(_rounds(before, after, optimized))) for _ in range(_SESSIONS)]
    rounds = np.concatenate(sessions)
    sides = (
        Timing(Spread.of(rounds[:, column]), side.node_times(optimized))
        for column, side in enumerate((before, after))
    )
    return Comparison(next(sides), next(sides), [each[:, 1] / each[:, 0] for each in sessions])


def _rounds(before: _Side, after: _Side, optimized: bool) -> Iterator[tuple[float, float]]:
    """The seconds of one run of each, in fresh sessions. The order within a round cancels any drift."""
    for side in (before, after):
        side.runtime.load(replace(side.program, optimized=optimized), threads=1)
        side.runtime.time(side.feeds, 1)  # the first run allocates
    runs = max(1, round(_TURN_SECONDS / before.runtime.time(before.feeds, 1)))
    end, count = time.monotonic() + _ROUNDS_SECONDS, 0
    while (count := count + 1) <= _LEAST_ROUNDS or time.monotonic() < end:
        a, b, c, d = (side.runtime.time(side.feeds, runs) for side in (before, after, after, before))
        yield (a + d) / 2, (b + c) / 2
