"""The answer to "same outputs?", in figures and in words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from optimizer.phrases import counted


class Status(IntEnum):
    """Also the exit status."""

    SAME = 0
    DIFFERENT = 1
    UNKNOWN = 2

    @property
    def word(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class OutputCheck:
    name: str
    status: Status
    error: float  # the worst of all runs
    tolerance: float
    note: str = ""

    def line(self) -> str:
        figures = f"error {figure(self.error)}, tolerance {figure(self.tolerance)}"
        parts = [figures if math.isfinite(self.error) else "", self.note]
        return f"`{self.name}`: {self.status.word} ({'; '.join(filter(None, parts))})"


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str = ""  # why it is no pass, and what to do
    outputs: tuple[OutputCheck, ...] = ()
    runs: tuple[str, ...] = ()  # the inputs of each run, in words
    notes: tuple[str, ...] = ()
    only_original_ran: bool = False  # the export failed to run, so a step is at fault
    optimized: bool = False  # the difference shows only with onnxruntime's optimizer on
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of inputs that the original accepts

    @property
    def headline(self) -> str:
        if self.status is Status.SAME:
            return f"Same outputs in {counted(len(self.runs), 'run')}."
        opening = "The outputs differ" if self.status is Status.DIFFERENT else "The check could not run"
        if self.optimized:
            opening += " with onnxruntime's optimizer on"
        if self.status is Status.UNKNOWN and self.outputs:
            opening = "The check proves nothing"
        return f"{opening}: {self.reason}."

    def lines(self) -> list[str]:
        runs = [f"run {number}: {inputs}" for number, inputs in enumerate(self.runs, 1)]
        details = [*(output.line() for output in self.outputs), *runs, *self.notes]
        return [self.headline, *(f"  {line}" for line in details)]

    def report(self) -> dict[str, Any]:
        outputs = [
            {
                "name": output.name,
                "status": output.status.word,
                "error": output.error if math.isfinite(output.error) else None,
                "tolerance": output.tolerance,
                "note": output.note,
            }
            for output in self.outputs
        ]
        return {"status": self.status.word, "reason": self.reason, "outputs": outputs}


def figure(number: float) -> str:
    if 0 < number < 0.01:
        return f"{number:.1e}".replace("e-0", "e-").replace(".0e", "e")
    return f"{float(f'{number:.2g}'):g}"
