"""The time of `passlens optimize` beside other optimizers, as whole processes with default options."""

from __future__ import annotations

import math
import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import onnx

from benchmarks import measuring
from benchmarks.measuring import print_row

# The shortest program that takes each peer from one file to another. The basic level of onnxruntime
# holds its Transpose optimizer, and still writes standard ONNX.
PEERS = {
    "onnxslim": "from onnxslim import slim; slim(source, target)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], target)",
    "onnxruntime": (
        "import onnxruntime as ort; options = ort.SessionOptions(); "
        "options.optimized_model_filepath = target; "
        "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC; "
        "ort.InferenceSession(source, options, providers=['CPUExecutionProvider'])"
    ),
}


def command_of(tool: str, source: Path, target: Path) -> list[str | Path]:
    if tool not in PEERS:
        return measuring.optimize_command(source, target)
    return [sys.executable, "-c", f"import sys; source, target = sys.argv[1:]; {PEERS[tool]}", source, target]


def seconds_of(tool: str, source: Path, cpu: bool) -> float:
    """NaN where the tool fails."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            cost = measuring.measure(command_of(tool, source, Path(folder, "out.onnx")))
            return cost.cpu_seconds if cpu else cost.seconds
        except measuring.Failed as error:
            print(f"{tool} fails on {source.name}: {error}", file=sys.stderr)
            return math.nan


def print_times(title: str, nodes: int, seconds: list[float]) -> None:
    """Ours come first, and onnxruntime's last."""
    figures = [*seconds, seconds[0] / seconds[-1]]
    print_row(title, f"{nodes:,}", *("failed" if math.isnan(each) else f"{each:.2f}" for each in figures))


def main() -> None:
    parser = measuring.folder_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs per tool and model; the median counts")
    parser.add_argument("--cpu", action="store_true", help="CPU time and not wall time, for a busy machine")
    parser.add_argument(
        "--peer", action="append", choices=PEERS, help="only this one, and always onnxruntime (repeatable)"
    )
    arguments = parser.parse_args()
    peers = [peer for peer in PEERS if peer in (*(arguments.peer or PEERS), "onnxruntime")]
    models = measuring.chosen_models(arguments)
    if not all(map(find_spec, peers)):
        sys.exit('the peers are missing; run pip install -e ".[benchmark]"')
    measuring.compile_packages(*peers, "sympy")
    tools = ["passlens", *peers]
    measuring.print_header("model", "nodes", *(f"{tool} (s)" for tool in tools), "passlens / onnxruntime")
    complete: list[tuple[int, list[float]]] = []
    for path in models:
        # The tools take turns, so that a change in the machine's load hits them alike.
        rounds = [[seconds_of(tool, path, arguments.cpu) for tool in tools] for _ in range(arguments.repeats)]
        runs = zip(*rounds, strict=True)
        seconds = [math.nan if math.isnan(sum(each)) else statistics.median(each) for each in runs]
        nodes = len(onnx.load(path, load_external_data=False).graph.node)
        print_times(f"`{path.stem}`", nodes, seconds)
        if not math.isnan(sum(seconds)):
            complete.append((nodes, seconds))
    if complete:
        totals = [sum(seconds[column] for _, seconds in complete) for column in range(len(tools))]
        print_times(f"**the {len(complete)} that all finish**", sum(nodes for nodes, _ in complete), totals)
    measuring.print_machine(*peers)


if __name__ == "__main__":
    main()
