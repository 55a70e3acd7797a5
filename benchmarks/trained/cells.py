"""What is measured of an export. Figures are kept under the hash of the files, so none goes stale."""

from __future__ import annotations

import hashlib
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from benchmarks import latency
from optimizer.analysis.closeness import distance
from optimizer.debug.verify.reference import Reference
from optimizer.engine.options import Options
from optimizer.engine.trace import Trace
from optimizer.errors import InputError
from optimizer.files.loading import load
from optimizer.runtimes.compilers import BuildFailed, Compiler
from optimizer.runtimes.runtime import CannotRun, Feeds, Runtime, gist, program_of
from optimizer.shapes.inference import infer_graph
from optimizer.targets.compiled import CPU

Cell = dict[str, Any]
STARTERS = {
    "onnxruntime": latency.RUNTIMES["onnxruntime"]["runtime's optimizer on"],
    "openvino": latency.in_openvino,
}
_LEAST_ROUNDS = 4


@cache
def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def kept(kind: str, files: Sequence[Path], measure: Callable[[], Any] | None) -> Any:
    """Without `measure`, None where the figures are not there yet."""
    path = files[0].parent / "cells" / f"{'-'.join([kind, *map(_digest, files)])}.json"
    if not path.exists():
        if measure is None:
            return None
        if "failed" in (figures := measure()):
            return figures  # the next run may have more time or memory
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(figures))
        path.with_suffix(".part").replace(path)
    return json.loads(path.read_text())


class Verifier:
    """Judges exports as `--verify` does, and runs the original once for all of them."""

    def __init__(self, runtime: Runtime, original: Path, inputs: Path) -> None:
        self._runtime, self._original, self._inputs = runtime, original, inputs

    @cached_property
    def _reference(self) -> Reference:
        graph = load(self._original, Options())
        program = program_of("the original", graph)
        infer_graph(graph)
        return Reference(self._runtime, program, Trace(graph).at(0), Options(inputs=(self._inputs,)), [])

    def cell(self, path: Path) -> Cell:
        try:
            program = program_of("the export", load(path, Options()))
            nodes = len(program.proto.graph.node)
            if path == self._original:
                return {"nodes": nodes}
            verdict = self._reference.judge(program)
        except (CannotRun, InputError) as error:
            return {"outputs": "unknown", "note": str(error)}
        worst = max((output.error for output in verdict.outputs), default=float("nan"))
        return {
            "nodes": nodes,
            "outputs": verdict.status.word,
            "error": f"{worst:.1e}",
            "note": verdict.reason,
        }


def compiled(compiler: Compiler, path: Path) -> Cell:
    with tempfile.TemporaryDirectory() as folder:
        try:
            layers = compiler.build(shutil.copyfile(path, Path(folder, "model.onnx")))
        except BuildFailed as failure:
            return {"failed": str(failure)}
    return {
        "on_cpu": sum(layer.piece == CPU for layer in layers),
        "pieces": max((layer.piece for layer in layers), default=0),
        "transposes": sum(layer.op == "Transpose" for layer in layers),
        "traffic": sum(layer.traffic for layer in layers),
    }


def timed(runtime: str, files: Mapping[str, Path], feeds: Feeds, seconds: float) -> dict[str, Cell]:
    """By tool, against the first that runs. CPU time, which other work on the machine disturbs least."""
    cells: dict[str, Cell] = {}
    sessions, answers = {}, []
    for tool, path in files.items():
        try:
            session = STARTERS[runtime](path)
            answer = session(feeds)
        except Exception as error:  # the runtimes' errors share no other base
            cells[tool] = {"failed": gist(str(error))}
            continue
        sessions[tool] = session
        answers.append(list(answer.values()) if isinstance(answer, Mapping) else answer)
    if not sessions:
        return cells
    rounds = latency.in_turns(list(sessions.values()), feeds, seconds, _LEAST_ROUNDS, time.process_time)
    for column, tool in enumerate(sessions):
        quartiles = statistics.quantiles(each[column] / each[0] for each in rounds)
        cells[tool] = {
            "runtime_error": f"{distance(answers[0], answers[column]).error:.1e}",
            "ms": f"{1e3 * statistics.median(each[column] for each in rounds):.1f}",
            **{name: f"{each:.3f}" for name, each in zip(("low", "ratio", "high"), quartiles, strict=True)},
        }
    return cells
