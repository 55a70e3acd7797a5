"""Runs the model again with one more option, to see which of the remaining Transposes that removes."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from optimizer.algorithms import grouped
from optimizer.analysis.costs import is_heavy
from optimizer.analysis.samples.ports import required_inputs
from optimizer.debug.diff.outline import LANDMARKS
from optimizer.debug.verify.comparison import reference_of
from optimizer.engine.guards.skipping import skips_of
from optimizer.engine.options import Options
from optimizer.engine.rewriter import Stop
from optimizer.engine.trace import Step, Totals
from optimizer.errors import InputError
from optimizer.files.loading import Source
from optimizer.ir.graph import Node, present
from optimizer.run.result import Result, optimize
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun

_FARTHEST = 40
_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Trial:
    flag: str  # as typed on the command line
    changes: Mapping[str, Any]  # to the fields of `Options`
    totals: Totals | None = None  # None where the run failed
    failure: str = ""
    baseline: Totals | None = None  # without the option at the same sizes, if the bytes are comparable
    skips: tuple[int, ...] = ()  # the numbers that the skipped steps have with the option
    helps: bool = False
    new: int = 0  # Transposes in places that had none
    removes: frozenset[int] = frozenset()  # keys of Transposes that remained without it


def is_cut_short(result: Result) -> bool:
    """Whether --stop-after ended the run. Trials would then credit any option with the missing steps."""
    return len(result.steps) == result.options.stop_after


def run_trials(result: Result, source: Source, cancel: threading.Event | None = None) -> Iterator[Trial]:
    options = result.options
    if not result.remaining or is_cut_short(result):
        return

    def tried(flag: str, **changes: Any) -> Trial:
        return _tried(Trial(flag, changes), result, source, cancel)

    if options.io_layout == "keep":
        yield tried("--io-layout free", io_layout="free")
    if not options.aggressive:
        yield tried("--aggressive", aggressive=True)
    try:
        shapes = _accepted_shapes(result, cancel)
    except CannotRun as error:
        yield Trial("--input-shape", {}, failure=str(error))
        return
    if shapes:
        pins = (shlex.quote(f"{name}={','.join(map(str, shape))}") for name, shape in shapes.items())
        flag = " ".join(f"--input-shape {pin}" for pin in pins)
        yield tried(flag, input_shape={**result.trace.graph.pinned, **shapes})


def _tried(trial: Trial, result: Result, source: Source, cancel: threading.Event | None) -> Trial:
    def on_step(_: Step) -> None:
        if cancel is not None and cancel.is_set():
            raise Stop

    skips = tuple(skips_of(result.trace).values())
    try:
        other = optimize(source, replace(result.options, skip_step=skips, **trial.changes), on_step)
        pins = trial.changes.get("input_shape")
        baseline = _totals_at(result, pins) if pins else result.trace.totals()[-1]
    except InputError as error:
        return replace(trial, failure=str(error))
    if cancel is not None and cancel.is_set():
        return replace(trial, failure="it was cancelled")
    before, after = result.trace.totals()[-1], other.trace.totals()[-1]
    trial = replace(trial, totals=after, baseline=baseline, skips=tuple(skips_of(other.trace)))
    if result.forecast and other.forecast:
        return _on_target(trial, result, other)
    if after.transposes < before.transposes or (
        baseline and after.transpose_bytes < baseline.transpose_bytes
    ):
        gone = _gone(result, other)
        new = after.transposes - (before.transposes - len(gone))
        return replace(trial, helps=True, new=new, removes=gone)
    return trial


def _on_target(trial: Trial, result: Result, other: Result) -> Trial:
    """Judges by the compiled graph. An option that moves more nodes to the CPU never helps."""
    assert result.forecast and other.forecast and trial.totals
    old, new = result.forecast.after.figures, other.forecast.after.figures
    totals = trial.totals._replace(transposes=new.transposes, transpose_bytes=new.transpose_bytes)
    helps = new.on_cpu <= old.on_cpu and new.transposes < old.transposes
    beside = [{added.node.key for added in each.after.added} for each in (result.forecast, other.forecast)]
    spared = (beside[0] - beside[1]) & {node.key for node in result.trace.first_nodes}
    removes = _gone(result, other) | spared if helps else frozenset()
    return replace(trial, totals=totals, baseline=None, helps=helps, removes=removes)


def _totals_at(result: Result, shapes: Mapping[str, tuple[int, ...]]) -> Totals | None:
    """The figures of the result as it is, at these sizes. None where some would still be nominal."""
    renamed = result.trace.renamed()
    shapes = {renamed.get(name, name): shape for name, shape in shapes.items()}
    moved = {
        name: tuple(shape[axis] for axis in result.io.get(name, range(len(shape))))
        for name, shape in shapes.items()
    }
    model = result.model_at(len(result.steps))
    trace = optimize(model, Options(input_shape=moved, stop_after=0)).trace
    sizes = [node.output.static_shape for node in trace.first_nodes if node.op == "Transpose"]
    return None if None in sizes else trace.totals()[0]


def _accepted_shapes(result: Result, cancel: threading.Event | None) -> dict[str, tuple[int, ...]]:
    """Sizes for the dynamic inputs with which the model really runs."""
    ports = required_inputs(result.trace.graph.proto)
    pinned = result.trace.graph.pinned
    dynamic = [name for name in ports if not ports[name].is_static and -1 in pinned.get(name, (-1,))]
    if not dynamic:
        return {}
    if is_heavy(result.trace):
        raise CannotRun("the model is too large to search for sizes that it accepts")
    with OnnxRuntime(cancel, _PATIENCE_SECONDS) as runtime:
        shapes = reference_of(result, runtime, result.options).usual_shapes
    renamed = result.trace.renamed()
    return {name: shapes[renamed.get(name, name)] for name in dynamic}


def _gone(result: Result, other: Result) -> frozenset[int]:
    """The Transposes of one run that have no counterpart in another.

    New nodes are numbered differently in each run, so a Transpose is known by the file's nodes
    around it. One that merely moved between the same two layers has a counterpart.
    """
    originals = {node.key for node in result.trace.first_nodes}

    def is_original(node: Node) -> bool:
        return node.key in originals and node.op != "Transpose"

    def is_layer(node: Node) -> bool:
        return node.key in originals and node.op_type in LANDMARKS

    marks: list[Callable[[Node], Hashable]] = [
        lambda node: node.key if node.key in originals else None,
        lambda node: (_above(node, is_original), _below(node, is_original)),
        lambda node: (_above(node, is_layer), _below(node, is_layer)),
        lambda node: _above(node, is_layer),
        lambda node: _below(node, is_layer),
    ]
    ours = [entry.node for entry in result.remaining]
    theirs = [node for node in other.trace.graph.sorted_nodes() if node.op == "Transpose"]
    for mark in marks:
        ours, theirs = _unpaired(ours, theirs, mark)
    return frozenset(node.key for node in ours)


def _unpaired(
    ours: list[Node], theirs: list[Node], mark: Callable[[Node], Hashable]
) -> tuple[list[Node], list[Node]]:
    offered, lone = grouped(theirs, mark), []
    for node in ours:
        if (key := mark(node)) is not None and offered.get(key):
            offered[key].pop()
        else:
            lone.append(node)
    return lone, [node for nodes in offered.values() for node in nodes]


def _above(node: Node, wanted: Callable[[Node], bool]) -> Hashable:
    for _ in range(_FARTHEST):
        value = next((value for value in present(node.inputs) if not value.const), None)
        if value is None or value.producer is None:
            return value and value.name
        node = value.producer
        if wanted(node):
            return node.key
    return None


def _below(node: Node, wanted: Callable[[Node], bool]) -> Hashable:
    for _ in range(_FARTHEST):
        users = [user for value in node.outputs for user in value.consumers]
        if not users:
            return next((("output", slot) for value in node.outputs for _, slot in value.exits), None)
        node = min(users, key=lambda user: user.position)
        if wanted(node):
            return node.key
    return None
