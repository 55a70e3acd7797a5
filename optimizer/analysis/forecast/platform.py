"""The chip and the precision for which a forecast or a build holds."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from optimizer.engine.trace import Snapshot
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.traits import QLINEAR
from optimizer.ir.types import type_name
from optimizer.targets.target import Target


class Platform(NamedTuple):
    chip: str | None  # None for a runtime, which has no one chip
    precision: str  # the type of the activations
    is_quantized: bool = False  # in the model itself, and not by the compiler
    remedy: str = ""  # where the chip lacks that precision

    @staticmethod
    def of(snapshot: Snapshot, target: Target) -> Platform:
        readers = (
            reads for node, reads in snapshot.nodes.items() if node.op in DEQUANTIZE or node.op in QLINEAR
        )
        types = Counter(x.dtype for x, *_ in readers if x is not None and x.dtype and not x.const)
        chip = target.device.name if target.device else target.chip or None
        if types:
            return Platform(chip, type_name(types.most_common(1)[0][0]), is_quantized=True)
        if target.has_float16 or target.computes_in == "int8":
            return Platform(chip, target.computes_in)
        remedy = "compile with --int8" if target.compiler_quantizes else "quantize the model first"
        return Platform(chip, target.computes_in, remedy=remedy)

    def __str__(self) -> str:
        if self.remedy:
            return f"{self.chip}, which has no float16"
        return f"{self.chip}, {self.precision}" if self.chip else self.precision

    def named(self, target: Target) -> str:
        """As in "qnn (Snapdragon 8 Gen 3, float16)"."""
        return f"{target} ({self})" if self.chip or target.computes_in != "float32" else str(target)

    @property
    def advice(self) -> str:
        return self.remedy and f"{self.chip} has no float16, and runs only what is quantized: {self.remedy}."

    def report(self) -> dict[str, str | None]:
        return {"chip": self.chip, "precision": self.precision, "advice": self.advice or None}
