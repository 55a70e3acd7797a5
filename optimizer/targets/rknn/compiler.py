"""Reads the compiled graph from the log of Rockchip's compiler."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path

from optimizer.targets.compiled import Layer, Vendor

# ID, OpType, DataType, Target, InputShape, OutputShape, Cycles, RW(KB), FullName
_ROW = re.compile(r"\] +\d+ +(\S+) +(\S+) +([NCG]PU) +\S+ +(\S+) +[\d/]+ +(\d+) +(?:\w+:)?(.*)")


def _layers(folder: Path, model: Path) -> Iterator[Layer]:
    """Its table has no tensors, so each row is taken to read the one above."""
    log = (folder / "stdout.txt").read_text(encoding="utf-8", errors="replace")
    if not (rows := _ROW.findall(log)):
        raise ValueError("it lists no layer")
    piece, was_on_npu = 0, False
    for row, (op, dtype, device, shape, kilobytes, name) in enumerate(rows):
        if op not in ("InputOperator", "OutputOperator"):
            is_on_npu = device == "NPU"
            piece += is_on_npu and not was_on_npu
            was_on_npu = is_on_npu
            written = (1 if dtype == "INT8" else 2) * math.prod(map(int, re.findall(r"\d+", shape)))
            ends = [f"\0{row}"], [f"\0{row + 1}"]
            yield Layer(op, piece * is_on_npu, [name.strip()], *ends, written, 1024 * int(kilobytes))


ROCKCHIP = Vendor("Rockchip's compiler", "`pip install rknn-toolkit2`", _layers)
