"""The latency of each model in onnxruntime or OpenVINO, before and after passlens.

Inputs come from NAME.npz beside NAME.onnx where there is one, and are otherwise those of `--verify`.
"""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime as ort

import passlens
from benchmarks import measuring
from optimizer.debug.verify.comparison import reference_of
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds

Session = Callable[[Feeds], object]


def in_onnxruntime(path: Path, level: ort.GraphOptimizationLevel) -> Session:
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return partial(ort.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run, None)


def in_openvino(path: Path) -> Session:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    try:
        session: Session = openvino.Core().compile_model(path, "CPU", settings).create_infer_request().infer
    except RuntimeError as error:
        raise CannotRun("OpenVINO does not compile it") from error
    return session


# The columns of each runtime.
RUNTIMES: dict[str, dict[str, Callable[[Path], Session]]] = {
    "onnxruntime": {
        "as written": partial(in_onnxruntime, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL),
        "runtime's optimizer on": partial(in_onnxruntime, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL),
    },
    "openvino": {"compiled": in_openvino},
}


def in_turns(
    sessions: Sequence[Session],
    feeds: Feeds,
    seconds: float,
    least_rounds: int = 8,
    clock: Callable[[], float] = time.perf_counter,
) -> list[list[float]]:
    """The time of each session in each round. A round goes there and back, so that a drift cancels."""

    def seconds_of(session: Session) -> float:
        start = clock()
        session(feeds)
        return clock() - start

    rounds: list[list[float]] = []
    deadline = clock() + seconds
    while len(rounds) < least_rounds or clock() < deadline:
        there, back = [list(map(seconds_of, order)) for order in (sessions, sessions[::-1])]
        rounds.append([(a + b) / 2 for a, b in zip(there, back[::-1], strict=True)])
    return rounds


def compared(before: Session, after: Session, feeds: Feeds, seconds: float) -> list[str]:
    for session in (before, after) * 2:
        session(feeds)
    rounds = in_turns([before, after], feeds, seconds)
    low, middle, high = statistics.quantiles(new / old for old, new in rounds)
    old, new = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    return [f"{old:.2f} → {new:.2f}", f"{middle:.2f} ({low:.2f}–{high:.2f})"]


def cells_of(path: Path, runtime_name: str, seconds: float, **options: Any) -> list[str]:
    given = path.with_suffix(".npz")
    result = passlens.optimize(path, inputs=given if given.exists() else None, **options)
    with OnnxRuntime() as runtime:
        feeds = reference_of(result, runtime, result.options).samples[0].feeds
    totals = result.trace.totals()
    cells = [f"{totals[0].transposes} → {totals[-1].transposes}"]
    with tempfile.TemporaryDirectory() as folder:
        optimized = result.save(Path(folder, "out.onnx"))[0]
        for start in RUNTIMES[runtime_name].values():
            cells += compared(start(path), start(optimized), feeds, seconds)
    return cells


def main() -> None:
    parser = measuring.folder_parser(__doc__)
    parser.add_argument("--runtime", choices=RUNTIMES, default="onnxruntime")
    parser.add_argument("--target", help="to optimize for")
    parser.add_argument("--aggressive", action="store_true")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each comparison")
    arguments = parser.parse_args()
    models = measuring.chosen_models(arguments)
    ort.set_default_logger_severity(4)
    titles = (title for name in RUNTIMES[arguments.runtime] for title in (f"{name} (ms)", "after / before"))
    measuring.print_header("model", "Transposes", *titles)
    options = {"aggressive": arguments.aggressive, "target": arguments.target}
    for path in models:
        try:
            cells = cells_of(path, arguments.runtime, arguments.seconds, **options)
        except (CannotRun, passlens.InputError) as error:
            cells = [f"not run: {error}"]
        measuring.print_row(f"`{path.stem}`", *cells)
    print("\nOne thread. Medians, with the quartiles of the ratio in brackets.")
    measuring.print_machine(arguments.runtime)


if __name__ == "__main__":
    main()
