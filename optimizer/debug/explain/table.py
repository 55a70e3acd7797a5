"""The remaining Transposes as a table: why each stays, and which option would remove it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optimizer.algorithms import grouped
from optimizer.analysis.forecast import Forecast
from optimizer.analysis.forecast.following import written_bytes
from optimizer.debug.explain.trials import Trial, is_cut_short, run_trials
from optimizer.files.loading import Source
from optimizer.ir.permutation import perm_of
from optimizer.passes.transposes.blockers import Remaining
from optimizer.phrases import byte_size, counted, inert, listed
from optimizer.run.result import Result

MOST_NAMED = 2  # of the repeats of a row


@dataclass(frozen=True)
class Explanation:
    remaining: Sequence[Remaining]
    trials: Sequence[Trial]
    is_cut_short: bool = False
    forecast: Forecast | None = None
    status = 0

    def cures(self, entry: Remaining) -> list[Trial]:
        return [trial for trial in self.trials if entry.node.key in trial.removes]

    def folded(self) -> list[list[Remaining]]:
        """Rows grouped by their reason and by the options that remove them, most bytes first."""
        groups = grouped(self.remaining, lambda row: (kind_of(row), *(each.flag for each in self.cures(row))))
        return sorted(groups.values(), key=lambda group: -sum(entry.bytes for entry in group))

    def lines(self) -> list[str]:
        return [*self._of_transposes(), *(["", *self.forecast.lines()] if self.forecast else [])]

    def _of_transposes(self) -> list[str]:
        where = f" on {self.forecast.target}" if self.forecast else ""
        if not self.remaining:
            return [f"No Transpose remains{where}."]
        moved = byte_size(sum(entry.bytes for entry in self.remaining))
        verb = "remains" if len(self.remaining) == 1 else "remain"
        lines = [f"{counted(len(self.remaining), 'Transpose')} {verb}{where}, moving {moved} a run.", ""]
        for entry, *repeats in self.folded():
            size = byte_size(sum(each.bytes for each in (entry, *repeats)))
            times = f"  × {len(repeats) + 1}" if repeats else ""
            lines.append(f"{size:>9}  {entry.node.label}  {perm_text(entry)}{times}")
            lines.append(f"{'':9}  {entry.reason}")
            if repeats:
                lines.append(f"{'':9}  likewise {_names(repeats)}")
            if cures := self.cures(entry):
                lines.append(f"{'':9}  gone with {' or '.join(trial.flag for trial in cures)}")
            elif not self.is_cut_short:
                lines.append(f"{'':9}  no option that was tried removes {'them' if repeats else 'it'}")
        if self.is_cut_short:
            lines += ["", "The run was cut short, so no option was tried."]
        elif self.trials:
            lines += ["", "Trial runs:", *(f"  {_flags(trial)}: {outcome(trial)}" for trial in self.trials)]
        return lines

    def csv(self, **about: str) -> str:
        """`about` adds columns that hold for every row."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["node", "perm", "bytes", "reason", "removed_by", *about])
        for entry in self.remaining:
            flags = "; ".join(trial.flag.removeprefix("--") for trial in self.cures(entry))
            row = [inert(entry.node.label), perm_text(entry), entry.bytes, inert(entry.reason), flags]
            writer.writerow([*row, *map(inert, about.values())])
        return text.getvalue()


def explain(result: Result, source: Source) -> Explanation:
    """`source` is what the result was made from. The trial runs start from it again."""
    left = left_over(result)
    trials = list(run_trials(result, source)) if left else []
    return Explanation(left, trials, is_cut_short(result), result.forecast)


def left_over(result: Result) -> list[Remaining]:
    """The Transposes that remain: with a target, in its compiled graph. An added one is named by its node."""
    if result.forecast is None:
        return result.remaining
    target, after = result.forecast.target, result.forecast.after
    rows = [
        replace(entry, bytes=0 if entry.node in after.on_cpu else written_bytes(entry.node.output, target))
        for entry in result.remaining
        if entry.node not in after.cancelled
    ]
    for node, is_before, size, reason in after.added:
        where = f"The compiler adds it {'before' if is_before else 'after'} this {node.op_type}"
        rows.append(Remaining(node, size, f"{where}: {reason}.", (), (), ()))
    return sorted(rows, key=lambda entry: -entry.bytes)


def outcome(trial: Trial) -> str:
    if trial.totals is None:
        return f"could not be tried ({trial.failure})"
    if not trial.helps:
        return "no gain"
    if not trial.totals.transposes:
        return "leaves none"
    new = f" ({trial.new} of them new)" if trial.new else ""
    text = f"leaves {trial.totals.transposes}{new}"
    if trial.baseline is None:
        return text
    text += f", moving {byte_size(trial.totals.transpose_bytes)}"
    if "input_shape" in trial.changes:
        text += f", against {byte_size(trial.baseline.transpose_bytes)} now at these sizes"
    return text


def _flags(trial: Trial) -> str:
    """Includes --skip-step, since the option can renumber the skipped steps."""
    return " ".join([trial.flag, *(f"--skip-step {k}" for k in trial.skips)])


def kind_of(entry: Remaining) -> str:
    """A row's text without names and sizes, which is equal for its repeats in other layers."""
    nameless = re.sub(r"`[^`]*`", "", entry.reason)
    return perm_text(entry) + re.sub(r"\[[^\]]*\]", lambda shape: f"[{shape[0].count(',')}]", nameless)


def _names(entries: Sequence[Remaining]) -> str:
    names = [entry.node.label for entry in entries]
    return listed(names if len(names) <= MOST_NAMED else [names[0], f"{len(names) - 1} more"])


def perm_text(entry: Remaining) -> str:
    if entry.node.op != "Transpose":
        return "added"
    perm = perm_of(entry.node)
    return "reversed" if perm is None else f"[{','.join(map(str, perm))}]"
