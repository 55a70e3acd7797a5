"""Reads the compiled graph from the files that Qualcomm's compiler leaves behind."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from optimizer.targets.compiled import CPU, Layer, Vendor


def _layers(folder: Path, model: Path) -> Iterator[Layer]:
    trace = json.loads((folder / "qnn_op_trace.json").read_bytes())
    reasons = {each["node_name"]: each["reason"] for each in trace["unsupported_nodes"]}
    sources = {
        (graph["graph_name"], each["dst_name"]): [source["name"] for source in each["sources"]]
        for graph in trace["subgraph_traces"]
        for each in graph["op_mappings"]
    }
    context = folder / "context.onnx"  # missing if the NPU takes nothing
    piece = 0
    for node in onnx.load(context if context.exists() else model, load_external_data=False).graph.node:
        if node.op_type == "EPContext":
            piece += 1
            name = node.name
            graph = json.loads((folder / "graphs" / f"{name}.json").read_bytes())["graph"]
            for own, op in graph["nodes"].items():
                written = sum(_bytes(graph["tensors"][each]) for each in op["output_names"])
                names, traffic = [*sources.get((name, own), ()), own], written * (op["type"] != "Reshape")
                yield Layer(op["type"], piece, names, op["input_names"], op["output_names"], written, traffic)
        elif node.op_type != "Constant":
            reason = reasons.get(node.name, "")
            yield Layer(node.op_type, CPU, [node.name], node.input, node.output, reason=reason)


def _bytes(tensor: dict[str, Any]) -> int:
    """A type's last byte is its width in bits, as two decimal digits. The NPU halves what has 32."""
    tens, ones = divmod(tensor["data_type"] & 0xFF, 16)
    bits = 10 * tens + ones
    return math.prod(tensor["dims"]) * ((16 if bits == 32 else bits) // 8)


_INSTALL = "`pip install onnxruntime-qnn` (the extra `qnn`) on Python 3.11 or later"
QUALCOMM = Vendor("Qualcomm's compiler", _INSTALL, _layers)
