"""The peak memory of `passlens bisect A B`, all its processes together, on two large models."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks import measuring

_WIDTH = 512
_WEIGHT_BYTES = 4 * _WIDTH * _WIDTH
_POLL_SECONDS = 0.2


def write_models(first: Path, second: Path, layers: int, tokens: int) -> None:
    """Residual layers of four tensors each. In the second model the middle one has a scaled weight."""
    x = helper.make_tensor_value_info("h0", TensorProto.FLOAT, [1, tokens, _WIDTH])
    y = helper.make_tensor_value_info(f"h{layers}", TensorProto.FLOAT, [1, tokens, _WIDTH])
    graph = helper.make_graph(
        [], "large", [x], [y], [numpy_helper.from_array(np.array(0.03, np.float32), "k")]
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    elements = np.random.default_rng(0).standard_normal((_WIDTH, _WIDTH), np.float32) / 23
    for i in range(layers):
        model.graph.initializer.append(numpy_helper.from_array(np.roll(elements, 37 * i), f"w{i}"))
        model.graph.node.extend(
            [
                helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"m{i}"]),
                helper.make_node("Tanh", [f"m{i}"], [f"t{i}"]),
                helper.make_node("Mul", [f"t{i}", "k"], [f"s{i}"]),
                helper.make_node("Add", [f"h{i}", f"s{i}"], [f"h{i + 1}"]),
            ]
        )
    onnx.save(model, first)
    weight = model.graph.initializer[1 + layers // 2]
    weight.raw_data = (numpy_helper.to_array(weight) * 1.5).tobytes()
    onnx.save(model, second)


def resident_bytes(root: int) -> int:
    """Of a process and its children. Pages that they share count once for each."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
    rows = [tuple(map(int, line.split())) for line in table.splitlines()]
    return 1024 * sum(kilobytes for pid, parent, kilobytes in rows if root in (pid, parent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1, help="four times this is written to the disk")
    parser.add_argument("--tokens", type=int, default=128, help="each tensor has 2 kB for each")
    arguments = parser.parse_args()
    layers = int(arguments.gigabytes * 1e9 // _WEIGHT_BYTES) + 1
    with tempfile.TemporaryDirectory() as folder:
        first, second, report = (Path(folder, name) for name in ("a.onnx", "b.onnx", "report.json"))
        with ProcessPoolExecutor(1) as elsewhere:
            elsewhere.submit(write_models, first, second, layers, arguments.tokens).result()
        start, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "passlens", "bisect", str(first), str(second), "--json", str(report)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, resident_bytes(process.pid))
                time.sleep(_POLL_SECONDS)
        seconds, size = time.perf_counter() - start, first.stat().st_size
        found = json.loads(report.read_text(encoding="utf-8"))
    if found["first"]["a"] != f"m{layers // 2}":
        sys.exit(f"it named {found['first']['a']}, where m{layers // 2} was changed")
    measuring.print_header("each model", "pairs of tensors", "time", "peak memory", "times the model")
    figures = f"{len(found['tensors']):,}", f"{seconds:.0f} s", f"{peak / 1e9:.2f} GB", f"{peak / size:.2f}"
    measuring.print_row(f"{size / 1e9:.2f} GB", *figures)
    measuring.print_machine("onnxruntime")


if __name__ == "__main__":
    main()
