"""`passlens values`: the range of each tensor on the inputs, in a table and as JSON."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from optimizer.analysis.samples.sampler import feeds_for
from optimizer.analysis.values.bodies import MOST_ITERATIONS
from optimizer.analysis.values.survey import Row, Survey, survey
from optimizer.debug.verify.overflow import first_overflow
from optimizer.errors import InputError
from optimizer.phrases import counted, magnitude
from optimizer.run.result import Result
from optimizer.runtimes.runtime import CannotRun, Feeds, Rejected


@dataclass(frozen=True)
class Values:
    step: int  # after which the model was run
    samples: list[Feeds]
    are_given: bool
    survey: Survey
    status = 0  # an overflow is a finding, and no failure

    @property
    def heading(self) -> str:
        inputs = "your inputs" if self.are_given else "seeded inputs"
        return (
            f"{counted(len(self.survey.rows), 'tensor')} in {counted(len(self.samples), 'run')} on {inputs}."
        )

    def findings(self) -> Iterator[tuple[str, str, Row | None]]:
        """The tone, the sentence, and the first tensor that it is about."""
        rows, overflowing = self.survey.rows, self.survey.overflowing
        fills = [row for row in rows if row.is_fill]
        if overflow := first_overflow(overflowing, "In float16"):
            yield "bad", overflow.sentence, overflowing[0]
        else:
            yield "good", f"No tensor overflows float16{', apart from masks' * bool(fills)}.", None
        # A float16 tensor that overflows is infinite too, and so is all that follows from it.
        spoilt = [row for row in rows if row.statistics.nan or row.statistics.infinite]
        vanishing = [row for row in rows if row.statistics.underflows]
        for tone, found, what in (
            ("warn", spoilt, "NaN or infinity is in"),
            ("", fills, "A mask's fill value beyond float16 is in"),
            ("", vanishing, "float16 would make only zeros of"),
        ):
            if found:
                which = ", first" if found[1:] else ":"
                yield tone, f"{what} {counted(len(found), 'tensor')}{which} `{found[0].name}`.", found[0]

    def notes(self) -> Iterator[str]:
        if not self.are_given:
            yield "Real inputs give other ranges; give --inputs."
        if self.survey.unseen:
            yield (
                f"Left out: {counted(self.survey.unseen, 'tensor')}, of a branch that no run took or of "
                "another kind, such as strings, sequences and bfloat16."
            )
        if self.survey.is_cut_short:
            yield f"Inside a Loop or a Scan, only the first {MOST_ITERATIONS:,} iterations count."

    def lines(self) -> list[str]:
        table = [f"{'min':>11}{'max':>11}  {'type':9}tensor"]
        for row in self.survey.rows:
            least, most = (
                "-" if n is None else magnitude(n) for n in (row.statistics.min, row.statistics.max)
            )
            table.append(
                f"{least:>11}{most:>11}  {row.dtype:8} {row.name}{''.join(f'  [{m}]' for m in _marks(row))}"
            )
        return [*table, "", self.heading, *(sentence for _, sentence, _ in self.findings()), *self.notes()]

    def report(self) -> dict[str, Any]:
        rows = self.survey.rows
        return {
            "inputs": "given" if self.are_given else "seeded",
            "runs": [{name: list(array.shape) for name, array in feeds.items()} for feeds in self.samples],
            "tensors": [described(row) for row in rows],
            "overflow": [row.name for row in rows if row.statistics.overflows],
            "masks": [row.name for row in rows if row.is_fill],
            "underflow": [row.name for row in rows if row.statistics.underflows],
        }


def described(row: Row) -> dict[str, Any]:
    """Every number is finite, so that strict JSON can hold it."""
    each, bins = row.statistics, row.statistics.bins
    width = bins and 2.0**bins.exponent
    return {
        "name": row.name,
        "kind": row.kind,
        "node": row.node and row.node.label,
        "type": row.dtype,
        "shape": list(row.shape),
        "min": each.min,
        "max": each.max,
        "peak": each.peak,
        "nan": each.nan / (each.count or 1),
        "inf": each.infinite / (each.count or 1),
        "histogram": bins and {"first": bins.first, "width": width, "counts": bins.counts.tolist()},
    }


def measure_values(
    result: Result,
    is_final: bool = False,
    cancel: threading.Event | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Values:
    """Of the model before the passes, or after them."""
    trace, options = result.trace, result.options
    step = len(trace.steps) if is_final else trace.edits
    try:
        samples = feeds_for(trace.at(trace.edits), options, cancel)
        found = survey(trace.at(step), samples, cancel, on_progress)
    except Rejected as error:
        raise InputError(f"the model fails on these --inputs: {error}") from error
    except CannotRun as error:
        raise InputError(str(error)) from error
    return Values(step, samples, options.inputs is not None, found)


def _marks(row: Row) -> Iterator[str]:
    each = row.statistics
    if each.overflows:
        yield "mask beyond float16" if row.is_fill else "overflows float16"
    if each.underflows:
        yield "underflows float16"
    for number, what in ((each.nan, "NaN"), (each.infinite, "infinite")):
        if number:
            yield f"{magnitude(100 * number / each.count)}% {what}"
