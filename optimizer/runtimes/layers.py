"""Reads the compiled graph from what each vendor's compiler leaves behind."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx

CPU = 0
# ID, OpType, DataType, Target, InputShape, OutputShape, Cycles, RW(KB), FullName
_ROCKCHIP_ROW = re.compile(r"\] +\d+ +(\S+) +\S+ +([NCG]PU) +\S+ +(\S+) +[\d/]+ +(\d+) +(?:\w+:)?(.*)")


class Layer(NamedTuple):
    """One operator of the compiled graph."""

    op: str
    piece: int  # from 1, or CPU
    names: Sequence[str]  # its own, and those of the nodes that it came from
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    written: int = 0  # bytes
    traffic: int = 0
    reason: str = ""  # why it is on the CPU


def qualcomm_layers(folder: Path, model: Path) -> Iterator[Layer]:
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
                written = sum(_qualcomm_bytes(graph["tensors"][each]) for each in op["output_names"])
                names, traffic = [*sources.get((name, own), ()), own], written * (op["type"] != "Reshape")
                yield Layer(op["type"], piece, names, op["input_names"], op["output_names"], written, traffic)
        elif node.op_type != "Constant":
            reason = reasons.get(node.name, "")
            yield Layer(node.op_type, CPU, [node.name], node.input, node.output, reason=reason)


def _qualcomm_bytes(tensor: dict[str, Any]) -> int:
    """A type's last byte is its width in bits, as two decimal digits. The NPU halves what has 32."""
    tens, ones = divmod(tensor["data_type"] & 0xFF, 16)
    bits = 10 * tens + ones
    return math.prod(tensor["dims"]) * ((16 if bits == 32 else bits) // 8)


def rockchip_layers(folder: Path, model: Path) -> Iterator[Layer]:
    """Its table has no tensors, so each row is taken to read the one above."""
    log = (folder / "stdout.txt").read_text(encoding="utf-8", errors="replace")
    if not (rows := _ROCKCHIP_ROW.findall(log)):
        raise ValueError("it lists no layer")
    piece, was_on_npu = 0, False
    for row, (op, device, shape, kilobytes, name) in enumerate(rows):
        if op not in ("InputOperator", "OutputOperator"):
            is_on_npu = device == "NPU"
            piece += is_on_npu and not was_on_npu
            was_on_npu = is_on_npu
            written = 2 * math.prod(map(int, re.findall(r"\d+", shape)))
            ends = [f"\0{row}"], [f"\0{row + 1}"]
            yield Layer(op, piece * is_on_npu, [name.strip()], *ends, written, 1024 * int(kilobytes))
