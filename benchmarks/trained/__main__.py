"""passlens beside the original, onnxsim and onnxslim, on trained models from Hugging Face.

Models, exports and figures stay in FOLDER, so a run goes on where the last one ended. FOLDER/trained.csv
holds all that was measured there.
"""

from __future__ import annotations

import argparse
import csv
import shutil
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks import measuring
from benchmarks.trained import cells, litert, quantizing, sources
from benchmarks.trained.cells import Cell, kept
from benchmarks.trained.exports import NO_TARGET, TOOLS, Exports
from benchmarks.trained.sources import SOURCES
from optimizer.engine.options import Options
from optimizer.errors import InputError
from optimizer.runtimes.compilers import VENDORS, Compiler, find_compiler
from optimizer.runtimes.lite_runtime import require_litert
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import Runtime

QUANTIZED = "qnn-a16w8"  # each export for Qualcomm, quantized
TARGETS = (NO_TARGET, "qnn", QUANTIZED, *cells.STARTERS, "rknn", litert.TARGET)
COLUMNS = (
    *("model", "target", "tool", "nodes", "outputs", "error", "note"),
    *("runtime_error", "ms", "ratio", "low", "high"),
    *("on_cpu", "pieces", "transposes", "traffic", "sqnr", "failed"),
)


def quantized_rows(exports: Exports, arguments: argparse.Namespace) -> Iterator[Cell]:
    """Every third sample is kept from the calibration, and judged against the float original."""
    judged, calibration = exports.samples[::3], [each for i, each in enumerate(exports.samples) if i % 3]
    original = exports.of("original", "qnn")
    expected = cache(partial(quantizing.first_outputs, original, judged))

    def accuracy(path: Path) -> Cell:
        return {"sqnr": f"{quantizing.sqnr(expected(), quantizing.first_outputs(path, judged)):.1f}"}

    compiler = _compiler("qnn", arguments)
    for tool in TOOLS:
        path = quantizing.quantized(exports.of(tool, "qnn"), calibration)
        figures = kept("qnn", [path], partial(cells.compiled, compiler, path) if compiler else None)
        yield {"tool": tool} | kept("sqnr", [original, path], partial(accuracy, path)) | (figures or {})


def _compiler(target: str, arguments: argparse.Namespace) -> Compiler | None:
    if arguments.verify_only:
        return None
    return find_compiler(Options.from_user(target=target).back_end, time_limit=arguments.time_limit)


def rows_of(exports: Exports, target: str, runtime: Runtime, arguments: argparse.Namespace) -> Iterator[Cell]:
    if target == QUANTIZED:
        yield from quantized_rows(exports, arguments) if exports.name in sources.QUANTIZED else ()
        return
    if target == litert.TARGET:
        if not shutil.which(arguments.onnx2tf):
            raise InputError(f"there is no program {arguments.onnx2tf}; name it with --onnx2tf")
        require_litert()
        yield from litert.rows_of(
            exports, arguments.onnx2tf, None if arguments.verify_only else arguments.seconds
        )
        return
    original = exports.of("original", target)
    verifier = cells.Verifier(runtime, original, exports.inputs)
    files: dict[str, Path] = {}
    for tool in TOOLS:
        try:
            files[tool] = exports.of(tool, target)
        except measuring.Failed as error:
            yield {"tool": tool, "failed": f"no export: {error}"}
    verified = {
        tool: kept("verify", [original, path], partial(verifier.cell, path)) for tool, path in files.items()
    }
    runtime.close()
    figures: dict[str, Cell] = {}
    if target in VENDORS:
        compiler = _compiler(target, arguments)
        for tool, path in files.items():
            build = partial(cells.compiled, compiler, path) if compiler else None
            figures[tool] = kept(target, [path], build) or {}
    elif target in cells.STARTERS:
        measure = partial(cells.timed, target, files, exports.feeds, arguments.seconds)
        figures = kept(target, list(files.values()), None if arguments.verify_only else measure) or {}
    for tool in files:
        yield {"tool": tool} | verified[tool] | figures.get(tool, {})


def write_rows(path: Path, new: list[Cell]) -> None:
    """They replace those of the same model, target and tool."""
    old = csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    tools = (litert.PEER, *TOOLS)
    rows = {
        (list(SOURCES).index(row["model"]), TARGETS.index(row["target"]), tools.index(row["tool"])): row
        for row in (*old, *new)
    }
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows[key] for key in sorted(rows))


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.trained", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="needs about 7 GB")
    parser.add_argument("--only", action="append", choices=SOURCES, help="these models (repeatable)")
    parser.add_argument("--target", action="append", choices=TARGETS, help="these back ends (repeatable)")
    parser.add_argument("--verify-only", action="store_true", help="neither time nor compile")
    parser.add_argument(
        "--again", action="store_true", help="export anew with passlens, after a change to it"
    )
    parser.add_argument("--python", default=sys.executable, help="the one that has torch and transformers")
    parser.add_argument(
        "--onnx2tf", default="onnx2tf", help="that program, best in an environment of its own"
    )
    parser.add_argument("--seconds", type=float, default=10, help="to time each model in each runtime")
    parser.add_argument("--time-limit", type=float, help="seconds for each build")
    arguments = parser.parse_args()
    if not shutil.which(arguments.python):
        parser.error(f"there is no Python at {arguments.python}")
    if not all(map(find_spec, ("onnxsim", "onnxslim"))):
        parser.error('the peers are missing; run pip install -e ".[benchmark]"')
    return arguments


def main() -> int:
    arguments = parsed()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    status = 0
    for target in arguments.target or TARGETS:
        if target in cells.STARTERS and not arguments.verify_only and not find_spec(target):
            print(f"{target}: not measured; run pip install {target}", file=sys.stderr)
            continue
        for name in arguments.only or SOURCES:
            stale = f"{name}*-passlens-{'qnn' if target == QUANTIZED else target}.*"
            for path in arguments.folder.glob(stale) if arguments.again else ():
                path.unlink()
            try:
                with OnnxRuntime() as runtime:
                    exports = Exports(arguments.folder, name, arguments.python)
                    rows = list(rows_of(exports, target, runtime, arguments))
            except measuring.Failed as error:
                print(f'{name}: no model: {error}; --python needs the extra "trained"', file=sys.stderr)
                continue
            except InputError as error:
                # Here --python names the exporter, so only the variable names a compiler's.
                print(f"{target}: not measured: {str(error).replace('--python or ', '')}", file=sys.stderr)
                break
            write_rows(
                arguments.folder / "trained.csv", [{"model": name, "target": target} | r for r in rows]
            )
            for row in rows:
                print(
                    name, target, *(f"{key}={value}" for key, value in row.items() if value != ""), flush=True
                )
                if row["tool"] == "passlens" and target != QUANTIZED and row.get("outputs") != "same":
                    status = 1
    measuring.print_machine("onnxruntime", "onnxsim", "onnxslim")
    return status


if __name__ == "__main__":
    sys.exit(main())
