"""Judges a TFLite file against an ONNX model. The file runs in LiteRT, with XNNPACK off and then on."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from optimizer.analysis.samples.ports import Port, outputs, required_inputs
from optimizer.debug.verify.pairing import Pairing, narrowed, pair_ports, permuted
from optimizer.debug.verify.precision import FLOAT16, Precision
from optimizer.debug.verify.reference import Reference
from optimizer.debug.verify.verdict import Status, Verdict
from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot, Trace
from optimizer.errors import InputError
from optimizer.files.formats import require_tflite_file
from optimizer.ir.graph import Graph
from optimizer.ir.tensor import numpy_type
from optimizer.run.result import Result
from optimizer.run.tflite import written
from optimizer.runtimes.lite_runtime import LiteProgram, LiteRuntime, require_litert
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds, Io, Outputs, Program, Runtime, program_of
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.inputs import checked_pins
from optimizer.shapes.spellings import DYNAMIC

_TITLE = "the TFLite file"


@contextmanager
def exported_to_litert(
    result: Result, cancel: threading.Event | None = None
) -> Iterator[tuple[LiteRuntime, LiteProgram]]:
    """The final model, written as it would be for the user. Raises `CannotRun` where it cannot be."""
    try:
        with (
            written(result.trace.at(len(result.steps)), result.options) as path,
            LiteRuntime(cancel) as runtime,
        ):
            yield runtime, replace(runtime.open(_TITLE, path), io=result.io)
    except InputError as error:
        raise CannotRun(str(error)) from None


def judged_in_litert(reference: Reference, runtime: LiteRuntime, program: LiteProgram) -> Verdict:
    verdicts, reference.ties_may_differ = [], True
    for state in ("off", "on"):
        verdict = reference.judge(replace(program, optimized=state == "on"), runtime=runtime)
        if verdict.status is not Status.SAME:
            verdict = replace(verdict, reason=f"in LiteRT with XNNPACK {state}, {verdict.reason}")
        if verdict.status is Status.DIFFERENT:
            return verdict
        verdicts.append(verdict)
    graver = max(verdicts, key=lambda each: each.status)
    pairs = zip(*(each.outputs for each in verdicts), strict=True)
    checks = tuple(max(pair, key=lambda each: (each.status, each.error)) for pair in pairs)
    return replace(graver, outputs=checks, notes=(*graver.notes, "Run in LiteRT with XNNPACK off and on."))


class _ForAnyFile(Reference):
    """Another converter may have renamed the ports, or narrowed them to 32 bits."""

    def __init__(
        self, runtime: Runtime, original: Program, model: Snapshot, options: Options, pairing: Pairing
    ) -> None:
        self._pairing = pairing
        super().__init__(runtime, original, model, options, [])
        self.precisions = {name: self.precisions[name] for name in pairing.output_names}

    def _clash(self, program: Program) -> None:
        """`Pairing.fault` was asked before anything ran."""

    def _answer(self, runtime: Runtime, program: Program, feeds: Feeds) -> Outputs:
        if not isinstance(program, LiteProgram):
            return runtime.run(program, feeds)
        answer = runtime.run(program, self._pairing.feeds(feeds))
        return {ours.name: _as_declared(answer[theirs.name], ours) for ours, theirs in self._pairing.outputs}


def _as_declared(array: np.ndarray, port: Port) -> np.ndarray:
    """Another width is no difference, but a fraction for an integer is."""
    wanted = numpy_type(port.dtype) if port.dtype else array.dtype
    return array.astype(wanted) if array.dtype.kind == wanted.kind else array


def verify_tflite(graph: Graph, path: Path, options: Options, io: Io) -> Verdict:
    """`io` names the ports that the file has in another layout. Without it, they are found."""
    require_litert()
    require_tflite_file(path)
    infer_graph(graph)
    original, pins = program_of("the ONNX model", graph), checked_pins(graph, options.input_shape)
    try:
        with OnnxRuntime() as runtime, LiteRuntime() as lite:
            program = lite.open(_TITLE, path)
            io = io or _layouts(original.proto, program)
            pairing = pair_ports(original.proto, program.proto, io)
            if reason := pairing.fault(io):
                return Verdict(Status.DIFFERENT, reason)
            fixed = narrowed(pairing, io)
            for name in pins.keys() & fixed.keys():
                if any(a not in (DYNAMIC, b) for a, b in zip(pins[name], fixed[name], strict=False)):
                    raise InputError(
                        f"{path.name} takes `{name}` only as {list(fixed[name])}; leave --input-shape out"
                    )
            options = replace(options, input_shape=pins | fixed)
            reference = _ForAnyFile(runtime, original, Trace(graph).at(0), options, pairing)
            if program.has_float16:
                reference.allow(Precision(FLOAT16))
            names = pairing.input_names | pairing.output_names
            program = replace(program, io={names[name]: perm for name, perm in io.items() if name in names})
            verdict = judged_in_litert(reference, lite, program)
    except CannotRun as error:
        return Verdict(Status.UNKNOWN, str(error))
    notes = [
        *pairing.notes(),
        *(f"The TFLite file has `{name}` as transpose(old, {list(perm)})." for name, perm in io.items()),
        *(f"The TFLite file takes `{name}` at one size only." for name in fixed),
    ]
    return replace(verdict, notes=(*notes, *verdict.notes), left_out=sum(map(len, pairing.lone_outputs)))


def _layouts(model: onnx.ModelProto, program: LiteProgram) -> Io:
    """Those that the file records. Else channels-last or channels-first, where only that fits the shapes."""
    found = {}
    for ports_of in (required_inputs, outputs):
        theirs = ports_of(program.proto)
        for name, port in ports_of(model).items():
            rank, partners = len(port.dims or ()), [theirs[name]] if name in theirs else theirs.values()
            usual = [[0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]] if rank > 2 else []
            for perm in (*filter(None, [program.io.get(name)]), [], *usual):
                dims = permuted(port, {name: perm}).dims
                if dims is None or any(other.accepts(dims) for other in partners):
                    found[name] = perm
                    break
    return {name: perm for name, perm in found.items() if perm}
