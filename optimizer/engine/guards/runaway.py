"""Detects rewriting that does not terminate: rules that undo each other, or keep growing the graph."""

from __future__ import annotations

from optimizer import limits
from optimizer.engine.trace import Remark, RemarkKind, Step, Trace
from optimizer.errors import InputError
from optimizer.phrases import listed


class RunawayGuard:
    """Limits the work per node and the rounds of the passes. Rules that terminate stay far below."""

    def __init__(self, trace: Trace, user_passes: frozenset[str]) -> None:
        self.stopped: set[str] = set()  # built-in rules that may not be tried again
        self._trace = trace
        self._user_passes = user_passes
        self._allowance = limits.SPARE_WORK + limits.WORK_PER_NODE * len(trace.first_nodes)
        self._work = 0
        self._round_starts: list[int] = []
        self._halfway = 0  # rules that terminate are assumed to have finished by this step

    def allow(self, nodes: int) -> None:
        """Make room for the work on nodes that a rule writes out once, as for the steps of a loop."""
        self._allowance += limits.WORK_PER_NODE * nodes

    def count_step(self, step: Step) -> None:
        self._work += 1 + len(step.added) + len(step.edited)
        if 2 * self._work <= self._allowance:
            self._halfway = step.index
        elif self._work > self._allowance:
            self._stop(self._halfway)

    def count_round(self) -> None:
        self._round_starts.append(len(self._trace.steps))
        if len(self._round_starts) > limits.ROUNDS:
            self._stop(self._round_starts[limits.ROUNDS // 2])

    def _stop(self, since: int) -> None:
        steps = self._trace.steps[since:]
        names = list(dict.fromkeys(step.rule for step in steps))
        if len(names) == 1:
            message = f"the rule {names[0]} keeps rewriting its own results"
        else:
            message = f"the rules {listed(names)} undo or feed each other without end"
        if any(step.pass_name in self._user_passes for step in steps):
            raise InputError(
                f"{message}; make a rule match only what it improves, or add --skip-rule {names[-1]}"
            )
        # The fault is ours, and each step so far is valid, so the user still gets a result.
        self.stopped.update(names)
        self._work, self._halfway, self._round_starts = 0, len(self._trace.steps), []
        reason = f"{message}; the run went on without {'it' if len(names) == 1 else 'them'}"
        remark = Remark(steps[-1].pass_name, names[-1], reason, (), self._halfway, True, RemarkKind.RUNAWAY)
        self._trace.remarks.append(remark)
