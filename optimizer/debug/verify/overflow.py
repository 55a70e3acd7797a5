"""Names the node at which float16 first overflows, for a verdict."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace

from optimizer.analysis.values.survey import Row, survey
from optimizer.debug.verify.verdict import Overflow, Status, Verdict
from optimizer.engine.trace import Snapshot
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.runtimes.float16 import uses_float16
from optimizer.runtimes.runtime import CannotRun, Feeds, Program


def with_cause(
    verdict: Verdict,
    program: Program,
    model: Snapshot,
    samples: Sequence[Feeds],
    cancel: threading.Event | None = None,
) -> Verdict:
    """For outputs that differ, looks for a float16 tensor of this model that has overflowed."""
    if verdict.status is not Status.DIFFERENT or verdict.overflow or not uses_float16(program.proto):
        return verdict
    try:
        rows = survey(model, samples, cancel, histograms=False).overflowing
    except CannotRun:
        return verdict
    rows = [row for row in rows if row.dtype == "float16"]
    return replace(verdict, overflow=first_overflow(rows, f"In {program.title}"))


def for_target(
    verdict: Verdict,
    model: Snapshot,
    samples: Sequence[Feeds],
    are_given: bool,
    cancel: threading.Event | None,
) -> Verdict:
    """Looks for what a target that computes floats in float16 could not hold, though the CPU can."""
    try:
        rows = survey(model, samples, cancel, histograms=False).overflowing
    except CannotRun as error:
        return replace(verdict, notes=(*verdict.notes, f"Overflow in float16 was not looked for: {error}."))
    inputs = "these inputs" if are_given else "seeded inputs"
    lead = f"The target computes in float16, and on {inputs}"
    if overflow := first_overflow([row for row in rows if not _is_quantized(row, model)], lead):
        return replace(verdict, overflow=overflow)
    return replace(verdict, notes=(*verdict.notes, f"{lead} no tensor overflows."))


def first_overflow(rows: list[Row], lead: str) -> Overflow | None:
    if not rows:
        return None
    row, node = rows[0], rows[0].node
    return Overflow(
        lead,
        row.name,
        row.kind,
        row.statistics.peak,
        len(rows),
        *((node.label, node.op_type, node.key) if node else ()),
    )


def _is_quantized(row: Row, model: Snapshot) -> bool:
    """Between a Dequantize and a Quantize, an NPU computes in integers."""
    if row.value is None:
        return False
    readers = model.edges.readers(row.value)
    is_dequantized = row.kind == "activation" and row.node is not None and row.node.op in DEQUANTIZE
    return is_dequantized or (bool(readers) and all(node.op in QUANTIZE for node in readers))
