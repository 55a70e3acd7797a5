"""passlens beside onnx2tf, as TFLite files in LiteRT. Each may give the inputs and outputs another layout."""

from __future__ import annotations

import math
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import latency, measuring
from benchmarks.trained.cells import Cell, kept
from benchmarks.trained.exports import Exports
from optimizer.debug.verify.comparison import verify_files
from optimizer.engine.options import Options
from optimizer.runtimes.lite_worker import Session, allocated
from optimizer.runtimes.runtime import Feeds

TARGET, PEER = "litert", "onnx2tf"
_MOVING = ("TRANSPOSE", "GATHER", "GATHER_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
_LEAST_ROUNDS = 4


def _by_passlens(exports: Exports) -> Path:
    path = exports.folder / f"{exports.name}-passlens-{TARGET}.tflite"
    if not path.exists():
        measuring.measure([*measuring.optimize_command(exports.fixed, path), "--io-layout", "free"])
    return path


def _by_onnx2tf(exports: Exports, program: str, keeps_inputs: bool) -> Path:
    path = exports.folder / f"{exports.name}-{PEER}{'-kept' * keeps_inputs}.tflite"
    if (failure := path.with_suffix(".failed")).exists():
        raise measuring.Failed(failure.read_text())
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=exports.folder) as folder:
            source = shutil.copyfile(exports.fixed, Path(folder, "model.onnx"))  # it writes over its input
            more = ["-kat", *exports.feeds] * keeps_inputs
            try:
                measuring.measure([program, "-i", source, "-o", folder, "-coion", "-n", *more])
                os.replace(Path(folder, "model_float32.tflite"), path)
            except (measuring.Failed, FileNotFoundError) as error:
                failure.write_text(str(error)[:200])
                raise measuring.Failed(failure.read_text()) from None
    return path


def _judged(exports: Exports, path: Path) -> Cell:
    verdict = verify_files(exports.fixed, path, Options.from_user(inputs=exports.inputs))
    cell = {"outputs": verdict.status.word, "note": verdict.reason}
    if not verdict.outputs:
        return cell
    plain, delegated = (allocated(xnnpack, model_path=str(path)) for xnnpack in (False, True))
    sizes = {
        t["index"]: math.prod(t["shape"].tolist()) * t["dtype"]().itemsize for t in plain.get_tensor_details()
    }
    operators = plain._get_ops_details()
    return cell | {
        "error": f"{max(output.error for output in verdict.outputs):.1e}",
        "nodes": len(operators),
        "pieces": sum(each["op_name"] == "DELEGATE" for each in delegated._get_ops_details()),
        "transposes": sum(each["op_name"] == "TRANSPOSE" for each in operators),
        "traffic": sum(sizes[each["outputs"][0]] for each in operators if each["op_name"] in _MOVING),
    }


def _timed(files: Mapping[str, Path], feeds: Feeds, seconds: float) -> dict[str, Cell]:
    """With XNNPACK on one thread, in CPU time, against the first. A feed need only fit its port."""

    def runner(path: Path) -> Any:
        session = Session(os.fsencode(path), "", True, 1, False)
        own = {n: feeds[n].reshape(port["shape"]).astype(port["dtype"]) for n, port in session.inputs.items()}
        session.invoke(own)
        return lambda _: session.invoke(own)

    rounds = latency.in_turns(
        list(map(runner, files.values())), feeds, seconds, _LEAST_ROUNDS, time.process_time
    )
    cells = {}
    for column, tool in enumerate(files):
        quartiles = statistics.quantiles(each[column] / each[0] for each in rounds)
        cells[tool] = {
            name: f"{each:.3f}" for name, each in zip(("low", "ratio", "high"), quartiles, strict=True)
        }
        cells[tool]["ms"] = f"{1e3 * statistics.median(each[column] for each in rounds):.1f}"
    return cells


def rows_of(exports: Exports, program: str, seconds: float | None) -> Iterator[Cell]:
    """onnx2tf gets a second try with the inputs kept as they are. Without `seconds` nothing is timed."""
    tries = {
        PEER: [partial(_by_onnx2tf, exports, program, keeps) for keeps in (False, True)],
        "passlens": [partial(_by_passlens, exports)],
    }
    rows: dict[str, Cell] = {}
    right: dict[str, Path] = {}
    for tool, makers in tries.items():
        for make in makers:
            try:
                path = make()
            except measuring.Failed as error:
                rows.setdefault(tool, {"failed": f"no export: {error}"})
                continue
            rows[tool] = kept(TARGET, [exports.fixed, path], partial(_judged, exports, path))
            if rows[tool]["outputs"] == "same":
                right[tool] = path
                break
    measure = partial(_timed, right, exports.feeds, seconds) if seconds else None
    times = (kept(f"{TARGET}-time", list(right.values()), measure) if right else None) or {}
    for tool, row in rows.items():
        yield {"tool": tool} | row | times.get(tool, {})
