"""Makes the edits that a run starts with, and refuses those that leave the model invalid."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx

from optimizer.analysis.costs import is_heavy
from optimizer.analysis.samples.edited import batch_pins, sample_for
from optimizer.analysis.samples.sampler import NoneAccepted, Sampler
from optimizer.engine.options import TABLE, Options
from optimizer.engine.trace import Step, Trace
from optimizer.errors import InputError, one_line
from optimizer.export.writer import write_model
from optimizer.files.loading import load
from optimizer.files.saving import save
from optimizer.ir.graph import Graph
from optimizer.ir.to_proto import store_arguments
from optimizer.passes import edits
from optimizer.passes.edits.driving import make_edits
from optimizer.passes.edits.editor import spelled
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, gist, program_at
from optimizer.shapes.failures import failure_in
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.inputs import describe_inputs
from optimizer.shapes.spellings import DYNAMIC, ONLY_INPUT

_INVALID = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError)

Test = Callable[[int], str | None]  # what is wrong with the model after a step


def infer_and_edit(trace: Trace, options: Options) -> None:
    """Raises `InputError`, which names the edit and the cause."""
    infer_graph(trace.graph, _pins_as_loaded(trace.graph, options), options.trust_dim_names)
    failures = [failure_in(trace.graph.main)]
    failures += (failure_in(trace.graph.main) for step in make_edits(trace, options) if step)
    for step in trace.steps:
        if step.ordinal in options.skip_step:
            raise InputError(f"--skip-step {step.ordinal} is the edit {_command(step)}; leave both out")
    if not trace.edits:
        return
    _require(trace.steps, failures.__getitem__)
    _require(trace.steps, lambda step: _inference_fault(trace, step))
    if not is_heavy(trace):
        _require(trace.steps, lambda step: _checker_fault(trace, step))
        with OnnxRuntime() as runtime:
            _require(trace.steps, lambda step: _runtime_fault(trace, step, runtime, options))


@contextmanager
def edited_graph(graph: Graph, options: Options) -> Iterator[tuple[Graph, Options]]:
    """The model as if it had been loaded with its edits, and options in its terms. For work without a run."""
    if not edits.are_wanted(options):
        yield graph, options
        return
    infer_and_edit(trace := Trace(graph), options)
    model = trace.at(trace.edits)
    inputs = options.inputs and tuple(sample_for(model, each) for each in options.inputs)
    done = {name: TABLE[name].default for name in (*edits.OPTIONS, "cut_from", "cut_to", "input_shape")}
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        path = save(model, Path(folder, "model.onnx")).written[0]
        yield load(path, Options()), replace(options, inputs=inputs, **done)


def _pins_as_loaded(graph: Graph, options: Options) -> dict[str, tuple[int, ...]]:
    """Pins come before the edits, but may use the name and the batch that those will give."""
    fixed = {each["name"]: each["dims"] or () for each in describe_inputs(graph)}
    pins = {}
    for name, sizes in options.input_shape.items():
        if name == ONLY_INPUT and len(fixed) == 1:
            name = next(iter(fixed))
        elif name not in fixed:
            name = next((old for old in fixed if f"{old}={name}" in options.rename), name)
        if sizes[:1] == (options.batch,) and any(isinstance(dim, int) for dim in fixed.get(name, ())[:1]):
            sizes = (DYNAMIC, *sizes[1:])
        pins[name] = sizes
    return pins


def _command(step: Step) -> str:
    return spelled(step.details["edits"])


def _require(steps: Sequence[Step], test: Test) -> None:
    """Only the last edit must pass, since two may need each other. No edit is blamed for an old fault."""
    if (fault := test(len(steps))) is not None and test(0) is None:
        culprit = next(step for step in reversed(steps) if step.index == 1 or test(step.index - 1) is None)
        raise InputError(f"{_command(culprit)} would leave the model invalid: {fault.rstrip('. ')}")


def _inference_fault(trace: Trace, step: int) -> str | None:
    try:
        model = write_model(trace.at(step), store_arguments)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except _INVALID as error:
        return _first_of(error)
    return None


def _checker_fault(trace: Trace, step: int) -> str | None:
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        path = save(trace.at(step), Path(folder, "model.onnx")).written[0]
        try:
            onnx.checker.check_model(path)
        except _INVALID as error:
            return _first_of(error)
    return None


def _first_of(error: Exception) -> str:
    """ONNX lists every node behind the first that fails."""
    text = str(error).replace("Inference error(s): ", "").partition("\n")[0]
    for tag in ("[ShapeInferenceError] ", "[TypeInferenceError] "):
        text = text.replace(tag, "")
    return one_line(ValueError(text))


def _runtime_fault(trace: Trace, step: int, runtime: OnnxRuntime, options: Options) -> str | None:
    """Some kernels check their attributes only when they run."""
    model = trace.at(step)
    program = program_at("the model", model)
    try:
        runtime.load(program)
    except CannotRun as error:
        return gist(str(error))
    if not (options.set or options.bypass or options.batch):
        return None
    try:
        Sampler(runtime, program, model, batch_pins(model) if step else trace.graph.pinned).first()
    except NoneAccepted as refusal:
        return f"onnxruntime cannot run it: {refusal.complaint}"
    except CannotRun:  # no inputs could be made up, which says nothing of the edit
        pass
    return None
