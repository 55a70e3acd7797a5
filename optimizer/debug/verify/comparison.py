"""Do two models give the same outputs?"""

from __future__ import annotations

import json
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx

from optimizer.analysis.samples.ports import outputs, required_inputs
from optimizer.debug.verify import interface
from optimizer.debug.verify.reference import Reference
from optimizer.debug.verify.verdict import Status, Verdict
from optimizer.engine.options import Options
from optimizer.engine.trace import Trace
from optimizer.errors import InputError
from optimizer.files.loading import Source, load
from optimizer.ir.dims import nominal_bytes
from optimizer.ir.graph import present
from optimizer.run.result import Result
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Io, Program, Runtime, program_of
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.inputs import checked_pins
from optimizer.shapes.spellings import DYNAMIC

_HEAVY_BYTES = 10**9


def verify_result(
    result: Result, options: Options | None = None, cancel: threading.Event | None = None
) -> Verdict:
    """Judge the file that `result.save` would write. `options` replaces those of the run."""
    reference = None
    try:
        with OnnxRuntime(cancel) as runtime:
            reference = reference_of(result, runtime, options or result.options)
            with exported(result, len(result.steps)) as program:
                verdict = reference.judge(program)
            return replace(verdict, shapes=reference.usual_shapes)
    except CannotRun as error:
        return Verdict(Status.UNKNOWN, str(error), only_original_ran=reference is not None)


def verify_files(a: Source, b: Source, options: Options, io: Io | None = None) -> Verdict:
    """Judge `b` against `a`. `io` names the inputs and outputs that `b` has in another layout."""
    io = io or {}
    # To cut a model that is cut already changes nothing.
    cut = Options(cut_from=options.cut_from, cut_to=options.cut_to, input_shape=options.input_shape)
    graph = load(a, cut)
    first, second = program_of("the first model", graph), program_of("the second model", load(b, cut))
    _require_fit(io, first.proto)
    if reason := interface.clash(first.proto, second.proto, io):
        return Verdict(Status.DIFFERENT, reason)
    given, narrowed = checked_pins(graph, options.input_shape), _pinned_by(second.proto, first.proto, io)
    pinned = {name: sizes for name, sizes in narrowed.items() if name not in given}
    for name in given.keys() & narrowed.keys():
        pairs = zip(given[name], narrowed[name], strict=False)
        given[name] = tuple(theirs if ours == DYNAMIC else ours for ours, theirs in pairs)
    options = replace(options, input_shape=pinned | given)
    infer_graph(graph)
    overridable = [info.name for info in second.proto.graph.input] if second.proto.ir_version >= 4 else []
    try:
        with OnnxRuntime() as runtime:
            reference = Reference(runtime, first, Trace(graph).at(0), options, overridable)
            for name, sizes in pinned.items():
                extent = "fewer sizes" if DYNAMIC in sizes else "one size only"
                reference.notes.append(f"The second model takes `{name}` at {extent}.")
            return reference.judge(replace(second, io=io))
    except CannotRun as error:
        return Verdict(Status.UNKNOWN, str(error))


def is_heavy(result: Result) -> bool:
    """Whether running the model takes so much memory that it is done only on request."""
    values = {
        value for node, inputs in result.trace.first_nodes.items() for value in (*inputs, *node.outputs)
    }
    sizes = [(value, nominal_bytes(value.dtype, value.shape)) for value in present(values)]
    weights = sum(size for value, size in sizes if value.producer is None or value.const)
    return weights + max((size for _, size in sizes), default=0) > _HEAVY_BYTES


def reference_of(result: Result, runtime: Runtime, options: Options) -> Reference:
    """Runs the model as the file had it, so that a fault in our reader or writer shows too."""
    graph = result.trace.graph
    overridable = [value.name for value in graph.overridable]
    options = replace(options, input_shape=checked_pins(graph, options.input_shape))
    return Reference(runtime, program_of("the original", graph), result.trace.at(0), options, overridable)


@contextmanager
def exported(result: Result, step: int) -> Iterator[Program]:
    """The model after a step, written as it would be for the user."""
    title = "the optimized model" if step == len(result.steps) else f"the model after step {step}"
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        path = result.save(Path(folder, "model.onnx"), step)[0]
        yield Program(
            title, onnx.load(path, load_external_data=False), path.parent, result.trace.at(step).io()
        )


def read_io(report: str | os.PathLike[str]) -> dict[str, list[int]]:
    """The changed layouts that a report lists."""
    try:
        io = json.loads(Path(report).read_bytes())["io"]
        if all(sorted(perm) == list(range(len(perm))) for perm in io.values()):
            return {name: [int(axis) for axis in perm] for name, perm in io.items()}
    except OSError as error:
        raise InputError(f"cannot read {report}: {error.strerror}; check --io-from") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{report} is no report with a valid `io`; write one with `optimize --report`")


def _require_fit(io: Io, model: onnx.ModelProto) -> None:
    ports = outputs(model) | required_inputs(model)
    for name, perm in io.items():
        if name not in ports or not ports[name].accepts([""] * len(perm)):
            raise InputError(
                f"the report changes the layout of `{name}`, but the first model has no such input or output "
                f"of rank {len(perm)}; give --io-from the report that belongs to these models"
            )


def _pinned_by(second: onnx.ModelProto, first: onnx.ModelProto, io: Io) -> dict[str, tuple[int, ...]]:
    """The shapes of inputs of which the second model fixes a size that is dynamic in the first."""
    ours = required_inputs(first)
    pinned = {}
    for name, port in required_inputs(second).items():
        sizes = [size if isinstance(size, int) else DYNAMIC for size in port.dims or ()]
        places = zip(io.get(name, range(len(sizes))), sizes, strict=False)
        shape, dims = tuple(size for _, size in sorted(places)), ours[name].dims
        if dims is None:
            is_narrower = port.dims is not None
        else:
            is_narrower = any(isinstance(a, str) and b != DYNAMIC for a, b in zip(dims, shape, strict=False))
        if is_narrower:
            pinned[name] = shape
    return pinned
