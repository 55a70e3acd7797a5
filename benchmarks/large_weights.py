"""The peak memory of `passlens optimize` on a model with gigabytes of weights."""

from __future__ import annotations

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks import measuring

_WIDTH = 4096
_WEIGHT_BYTES = 4 * _WIDTH * _WIDTH


def write_model(path: Path, layers: int, inside: bool) -> None:
    """A stack of MatMuls. Every fourth weight stands behind a Transpose, so it has to be rewritten."""
    nodes, weights, value = [], [], "x"
    elements = np.random.default_rng(0).standard_normal(_WIDTH * _WIDTH, np.float32) / 64
    with path.with_name("weights").open("wb") as file:
        for i in range(layers):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[_WIDTH, _WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            for key, entry in {"location": "weights", "offset": file.tell(), "length": _WEIGHT_BYTES}.items():
                weight.external_data.add(key=key, value=str(entry))
            np.roll(elements, i).tofile(file)
            weights.append(weight)
            if i % 4 == 0:
                nodes.append(helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]))
            nodes.append(helper.make_node("MatMul", [value, f"w{i}" if i % 4 else f"t{i}"], [f"m{i}"]))
            nodes.append(helper.make_node("Tanh", [f"m{i}"], [value := f"h{i}"]))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "n", _WIDTH]) for name in ("x", value))
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), path)
    if inside:
        onnx.save(onnx.load(path), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3, help="twice this much is written to the disk")
    parser.add_argument("--inside", action="store_true", help="in the .onnx file, not as external data")
    arguments = parser.parse_args()
    layers = int(arguments.gigabytes * 1e9 // _WEIGHT_BYTES) + 1
    measuring.compile_packages()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        with ProcessPoolExecutor(1) as elsewhere:  # see `Cost.peak_bytes`
            elsewhere.submit(write_model, path, layers, arguments.inside).result()
        cost = measuring.measure(measuring.optimize_command(path, path))
        (data,) = [path] if arguments.inside else Path(folder).glob("*.data")
        measuring.print_header("weights read", "weights written", "CPU time", "peak memory")
        sizes = (f"{size / 1e9:.2f} GB" for size in (layers * _WEIGHT_BYTES, data.stat().st_size))
        measuring.print_row(*sizes, f"{cost.cpu_seconds:.1f} s", f"{cost.peak_bytes / 1e6:.0f} MB")
    measuring.print_machine()


if __name__ == "__main__":
    main()
