"""The answer to "same outputs?", in figures and in words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from optimizer.phrases import counted, magnitude

_MOST_RUNS = 5  # that get a line of their own
EDITED = "the edited model"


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
class Overflow:
    """The first tensor that float16 cannot hold."""

    lead: str  # where, as the opening of a sentence
    tensor: str
    kind: str  # input, weight or activation
    peak: float
    count: int  # of all such tensors
    node: str | None = None
    op: str = ""
    key: int | None = None

    @property
    def sentence(self) -> str:
        subject = f"`{self.node}` ({self.op})"
        if self.kind != "activation":
            subject = f"the {self.kind} `{self.tensor}`" + (f" of {subject}" if self.node else "")
        more = f" In all, {self.count:,} tensors do." if self.count > 1 else ""
        return (
            f"{self.lead} {subject} overflows first: it reaches {magnitude(self.peak)}, above 65,504.{more}"
        )

    def report(self) -> dict[str, Any]:
        return {"node": self.node, "tensor": self.tensor, "peak": self.peak, "tensors": self.count}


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
    left_out: int = 0  # outputs that only one of two models has
    overflow: Overflow | None = None
    is_edited: bool = False  # the reference is the model after the user's edits

    @property
    def headline(self) -> str:
        if self.status is Status.SAME:
            apart = f", leaving out {counted(self.left_out, 'output')} that only one model has"
            same = f"Same outputs as {EDITED}" if self.is_edited else "Same outputs"
            return f"{same} in {counted(len(self.runs), 'run')}{apart if self.left_out else ''}."
        opening = "The outputs differ" if self.status is Status.DIFFERENT else "The check could not run"
        if self.is_edited and self.status is Status.DIFFERENT:
            opening += f" from those of {EDITED}"
        if self.optimized:
            opening += " with onnxruntime's optimizer on"
        if self.status is Status.UNKNOWN and self.outputs:
            opening = "The check proves nothing"
        return f"{opening}: {self.reason}."

    def lines(self) -> list[str]:
        runs = [f"run {number}: {inputs}" for number, inputs in enumerate(self.runs, 1)]
        if len(runs) > _MOST_RUNS + 1:
            runs[_MOST_RUNS:] = [f"and {len(runs) - _MOST_RUNS} more runs"]
        details = [*(output.line() for output in self.outputs), *runs, *self.notes]
        return [
            self.headline,
            *(f"  {line}" for line in details),
            *([self.overflow.sentence] if self.overflow else []),
        ]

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
        overflow = self.overflow and self.overflow.report()
        return {"status": self.status.word, "reason": self.reason, "outputs": outputs, "overflow": overflow}


def figure(number: float) -> str:
    if 0 < number < 0.01:
        return f"{number:.1e}".replace("e-0", "e-").replace(".0e", "e")
    return f"{float(f'{number:.2g}'):g}"
