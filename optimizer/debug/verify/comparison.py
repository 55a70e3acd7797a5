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

from optimizer.analysis.samples.edited import batch_step, pins_of
from optimizer.debug.verify.batches import add_batch, with_batch_check
from optimizer.debug.verify.lite import exported_to_litert, judged_in_litert, verify_tflite
from optimizer.debug.verify.overflow import for_target, with_cause
from optimizer.debug.verify.peers import verify_peers
from optimizer.debug.verify.precision import FLOAT16, Precision
from optimizer.debug.verify.reference import Reference
from optimizer.debug.verify.verdict import EDITED, Status, Verdict
from optimizer.engine.options import Options
from optimizer.engine.rule import Fidelity
from optimizer.errors import InputError
from optimizer.files.formats import is_tflite
from optimizer.files.loading import Source, load
from optimizer.run.editing import edited_graph
from optimizer.run.result import Result
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Io, Program, Runtime, program_at


def verify_result(
    result: Result,
    options: Options | None = None,
    cancel: threading.Event | None = None,
    as_tflite: bool | None = None,
) -> Verdict:
    """Judge the file that `result.save` would write, by default in the format of the run's target.

    `options` replaces those of the run.
    """
    options, reference = options or result.options, None
    if options.back_end.file_format == "tflite" if as_tflite is None else as_tflite:
        return _verify_in_litert(result, options, cancel)
    try:
        with OnnxRuntime(cancel) as runtime:
            reference = reference_of(result, runtime, options)
            with exported(result, len(result.steps)) as program:
                verdict = replace(reference.judge(program), shapes=reference.usual_shapes)
            verdict = _with_edits(verdict, reference, result, cancel)
    except CannotRun as error:
        return Verdict(Status.UNKNOWN, str(error), only_original_ran=reference is not None)
    final, samples = result.trace.at(len(result.steps)), [sample.feeds for sample in reference.samples]
    if verdict.status is Status.DIFFERENT:
        return with_cause(verdict, program, final, samples, cancel)
    if options.back_end.computes_in == "float16":
        return for_target(verdict, final, samples, options.inputs is not None, cancel)
    return verdict


def _verify_in_litert(result: Result, options: Options, cancel: threading.Event | None) -> Verdict:
    try:
        with exported_to_litert(result, cancel) as (lite, program), OnnxRuntime(cancel) as runtime:
            reference = reference_of(result, runtime, options)
            verdict = replace(judged_in_litert(reference, lite, program), shapes=reference.usual_shapes)
            return _with_edits(verdict, reference, result, cancel)
    except CannotRun as error:
        return Verdict(Status.UNKNOWN, str(error))


def _with_edits(
    verdict: Verdict, reference: Reference, result: Result, cancel: threading.Event | None
) -> Verdict:
    if not result.trace.edits:
        return verdict
    edited, verdict = result.trace.at(result.trace.edits), replace(verdict, is_edited=True)
    if verdict.status is Status.SAME and (step := batch_step(edited)):
        return with_batch_check(verdict, reference, edited, step, cancel)
    return verdict


def verify_files(a: Source, b: Source, options: Options, io: Io | None = None) -> Verdict:
    """The same in either order. `io` names the inputs and outputs that `b` has in another layout."""
    # To cut a model that is cut already changes nothing.
    cut = Options(cut_from=options.cut_from, cut_to=options.cut_to, input_shape=options.input_shape)
    if is_tflite(a) and is_tflite(b):
        raise InputError("two TFLite files cannot be compared; compare each with the ONNX model")
    a, b = (b, a) if is_tflite(a) else (a, b)
    with edited_graph(load(a, cut), options) as (first, plain):
        is_edited = plain is not options  # then `b` has the edits already, and perhaps other names to cut at
        if is_tflite(b):
            verdict = verify_tflite(first, Path(str(b)), plain, io or {})
        else:
            verdict = verify_peers(first, load(b, Options() if is_edited else cut), plain, io or {})
    return replace(verdict, is_edited=is_edited)


def reference_of(result: Result, runtime: Runtime, options: Options) -> Reference:
    """Runs the model as the file had it, so that a fault in our reader or writer shows too, or as edited."""
    model = result.trace.at(result.trace.edits)
    overridable = [value.name for value in model.inputs if value in model.graph.overridable]
    options = replace(options, input_shape=pins_of(model, options))
    program = program_at(EDITED if model.position else "the original", model)
    reference = Reference(runtime, program, model, options, overridable)
    add_batch(reference, model)
    if any(step.fidelity is Fidelity.LOSSY for step in result.steps):
        reference.allow(Precision(FLOAT16))
    return reference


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
