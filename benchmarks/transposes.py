"""The Transposes, bytes moved and nodes that passlens and other optimizers leave of each model.

Inputs come from NAME.npz beside NAME.onnx where there is one, and are otherwise those of `--verify`.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
import onnxruntime as ort

import passlens
from benchmarks import measuring
from benchmarks.peers import PEERS
from optimizer.debug.verify.comparison import reference_of
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import Feeds

CHAINS = [["onnxruntime"], ["onnxslim"], ["onnxsim"], ["onnxsim", "onnxruntime"]]
TOOLS = ["original", "passlens", "--aggressive", *(", then ".join(chain) for chain in CHAINS)]


class Left(NamedTuple):
    transposes: int
    moved: int
    nodes: int


def nodes_of(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g.node)


def left_in(path: Path, feeds: Feeds, scratch: Path) -> Left:
    """Bytes are what the Transposes write in one run, by onnxruntime's profiler."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
    runs = (event.get("args", {}) for event in events)
    moved = sum(int(run.get("output_size", 0)) for run in runs if run.get("op_name") == "Transpose")
    kinds = Counter(node.op_type for node in nodes_of(onnx.load(path, load_external_data=False).graph.node))
    return Left(kinds["Transpose"], moved, kinds.total() - kinds["Constant"])


def left_by_peers(chain: list[str], path: Path, feeds: Feeds, scratch: Path) -> Left | None:
    """None where a peer fails, or writes a model that does not run."""
    try:
        for peer in chain:
            source, path = path, scratch / f"{peer}.onnx"
            program = f"import sys; source, target = sys.argv[1:]; {PEERS[peer]}"
            subprocess.run([sys.executable, "-c", program, source, path], check=True, capture_output=True)
        return left_in(path, feeds, scratch)
    except Exception:  # onnxruntime's errors share no narrower base
        return None


def row_of(path: Path) -> list[Left | None]:
    given = path.with_suffix(".npz")
    result = passlens.optimize(path, inputs=given if given.exists() else None)
    with OnnxRuntime() as runtime:
        feeds = reference_of(result, runtime, result.options).samples[0].feeds
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        row: list[Left | None] = [left_in(path, feeds, scratch)]
        for each in (result, passlens.optimize(path, aggressive=True)):
            row.append(left_in(each.save(scratch / "passlens.onnx")[0], feeds, scratch))
        return row + [left_by_peers(chain, path, feeds, scratch) for chain in CHAINS]


def main() -> None:
    models = measuring.chosen_models(measuring.folder_parser(__doc__).parse_args())
    ort.set_default_logger_severity(4)
    measuring.print_header("model", *TOOLS)
    counted: list[list[Left]] = []
    for path in models:
        row = row_of(path)
        cells = (f"{left.transposes} ({left.moved / 1e3:,.0f})" if left else "failed" for left in row)
        measuring.print_row(f"`{path.stem}`", *cells)
        assert row[0]
        counted.append([left or row[0] for left in row])
    totals = [Left(*map(sum, zip(*column, strict=True))) for column in zip(*counted, strict=True)]
    measuring.print_row("**all**", *(f"**{t.transposes:,} ({t.moved / 1e3:,.0f})**" for t in totals))
    measuring.print_row("**nodes in all**", *(f"{t.nodes:,}" for t in totals))
    print("\nTransposes, with the kB that they move in brackets. A failure counts as the original.")
    measuring.print_machine(*PEERS)


if __name__ == "__main__":
    main()
