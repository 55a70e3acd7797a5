"""The latency of each model in onnxruntime, before and after passlens.

Inputs come from NAME.npz beside NAME.onnx where there is one, and are otherwise those of `--verify`.
"""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path

import onnxruntime as ort

import passlens
from benchmarks import measuring
from optimizer.debug.verify.comparison import reference_of
from optimizer.debug.verify.runtime import CannotRun, Feeds, Runtime

LEVELS = {
    "as written": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "runtime's optimizer on": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_LEAST_ROUNDS = 8


def session_of(path: Path, level: ort.GraphOptimizationLevel) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def seconds_of(session: ort.InferenceSession, feeds: Feeds) -> float:
    start = time.perf_counter()
    session.run(None, feeds)
    return time.perf_counter() - start


def compared(
    before: ort.InferenceSession, after: ort.InferenceSession, feeds: Feeds, seconds: float
) -> list[str]:
    """Runs go before, after, after, before, so that a drift in the machine's speed cancels."""
    for session in (before, after) * 2:
        session.run(None, feeds)
    rounds: list[tuple[float, float]] = []
    deadline = time.monotonic() + seconds
    while len(rounds) < _LEAST_ROUNDS or time.monotonic() < deadline:
        a, b, c, d = (seconds_of(session, feeds) for session in (before, after, after, before))
        rounds.append(((a + d) / 2, (b + c) / 2))
    low, middle, high = statistics.quantiles(new / old for old, new in rounds)
    old, new = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    return [f"{old:.2f} → {new:.2f}", f"{middle:.2f} ({low:.2f}–{high:.2f})"]


def cells_of(path: Path, aggressive: bool, seconds: float) -> list[str]:
    given = path.with_suffix(".npz")
    result = passlens.optimize(path, aggressive=aggressive, inputs=given if given.exists() else None)
    with Runtime() as runtime:
        feeds = reference_of(result, runtime, result.options).samples[0].feeds
    totals = result.trace.totals()
    cells = [f"{totals[0].transposes} → {totals[-1].transposes}"]
    with tempfile.TemporaryDirectory() as folder:
        optimized = result.save(Path(folder, "out.onnx"))[0]
        for level in LEVELS.values():
            cells += compared(session_of(path, level), session_of(optimized, level), feeds, seconds)
    return cells


def main() -> None:
    parser = measuring.folder_parser(__doc__)
    parser.add_argument("--aggressive", action="store_true")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each comparison")
    arguments = parser.parse_args()
    models = measuring.chosen_models(arguments)
    ort.set_default_logger_severity(4)
    titles = (title for name in LEVELS for title in (f"{name} (ms)", "after / before"))
    measuring.print_header("model", "Transposes", *titles)
    for path in models:
        try:
            cells = cells_of(path, arguments.aggressive, arguments.seconds)
        except (CannotRun, passlens.InputError) as error:
            cells = [f"not run: {error}"]
        measuring.print_row(f"`{path.stem}`", *cells)
    print("\nOne thread. Medians, with the quartiles of the ratio in brackets.")
    measuring.print_machine("onnxruntime")


if __name__ == "__main__":
    main()
