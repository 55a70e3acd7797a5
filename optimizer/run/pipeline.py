"""The passes in their order, run until none gives another work."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter, Stop
from optimizer.engine.rule import Pass
from optimizer.engine.trace import Step, Trace
from optimizer.engine.worklist import apply_rules, changed_nodes, reopen_partial_visits
from optimizer.errors import InputError, unknown
from optimizer.ir.graph import Graph, Role
from optimizer.passes import (
    cleanup,
    edits,
    fusions,
    layout,
    legalize,
    litert,
    opset,
    precision,
    rank,
    rules,
    transposes,
)
from optimizer.passes.litert import quantized, weights
from optimizer.passes.precision.probe import probe
from optimizer.passes.shapes import fusion
from optimizer.run.notices import give_notices
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.propagation import Propagation


def all_passes(options: Options) -> list[Pass]:
    """Every pass that these options know of, switched on or not."""
    built_in = [cleanup.PASS, fusion.PASS, opset.PASS, fusions.PASS, quantized.PASS, legalize.PASS]
    built_in += [litert.PASS, weights.PASS, layout.PASS, transposes.PASS, rank.PASS, precision.PASS]
    return [rules.user_pass(options), *options.extra_passes, *built_in]


def chosen_passes(options: Options) -> list[Pass]:
    """The passes that these options switch on. Refuses the name of a pass or rule that does not exist."""
    passes = all_passes(options)
    names = [each.name for each in passes]
    for each in options.extra_passes:
        if names.count(each.name) > 1:
            raise InputError(
                f"two passes share a name, {each.name!r}; give yours one that `passlens passes` does not list"
            )
    for name in options.passes or ():
        if name not in names and name != edits.PASS.name:  # which runs in any case
            raise unknown("pass", name, names)
    if edits.are_wanted(options):
        if edits.PASS.name in names:
            raise InputError(f"two passes share a name, {edits.PASS.name!r}; give yours another")
        for name in set(options.skip_rule).intersection(edits.RULES):
            raise InputError(f"--skip-rule {name} would drop an edit; leave out the edit itself")
    # To list the rules loads every pass.
    is_needed = options.skip_rule or options.target
    rule_names = [rule.name for each in passes for rule in each.rules] if is_needed else []
    # A pass from outside that drives itself need not list its rules.
    if all(each.rules for each in options.extra_passes):
        for name in options.skip_rule:
            if name not in rule_names:
                raise unknown("rule", name, rule_names, "`passlens passes` lists all")
    target = options.back_end
    for key, listed in (("skip_rules", target.skip_rules), ("extra_rules", target.extra_rules)):
        for name in listed:
            if name not in rule_names:
                cause = unknown("rule", name, rule_names, "`passlens passes` lists all")
                raise InputError(f"{target.path or target}: {key}: {cause}")
    return [each for each in passes if options.passes is None or each.name in options.passes]


class Run:
    """One run over one graph. `trace` can be read from another thread while `finish` works."""

    def __init__(self, graph: Graph, options: Options, explains: bool = True) -> None:
        """Without `explains`, the remaining Transposes get no remarks. `Result.remaining` still has them."""
        self.graph = graph
        self.explains = explains
        self.options = options
        self.passes = chosen_passes(options)
        stages = [edits.PASS] * edits.are_wanted(options) + self.passes
        self.trace = Trace(graph, passes={each.name: each for each in stages}, target=options.target)
        self.current_pass = ""
        self._cancel = threading.Event()

    @property
    def cancelled(self) -> bool:
        return self._cancel.is_set()

    def cancel(self) -> None:
        """End the run after the step in progress. The steps so far stay valid."""
        self._cancel.set()

    def finish(self, on_step: Callable[[Step], None] | None = None) -> Trace:
        def after(step: Step) -> None:
            if on_step:
                on_step(step)
            if self.cancelled:
                raise Stop

        if edits.are_wanted(self.options):
            from optimizer.run.editing import infer_and_edit

            infer_and_edit(self.trace, self.options)
        else:
            infer_graph(self.graph, self.options.input_shape, self.options.trust_dim_names)
        last = self.options.stop_after
        rewriter = Rewriter(self.trace, self.options, after)
        is_whole = False
        if not self.graph.main.outputs:  # every node would go, and onnxruntime loads no empty graph
            rewriter.remark("", "the model has no outputs, so it is left as it is", notice=True)
        elif last is None or last > self.trace.edits:
            with suppress(Stop), ExitStack() as held:
                if precision.is_wanted(self.options):
                    from optimizer.run.measuring import Measuring

                    probe.set(rewriter, held.enter_context(Measuring(self.options, self._cancel)))
                self._settle(rewriter)
                is_whole = True
        give_notices(rewriter, is_whole)
        self.current_pass = ""
        return self.trace

    def _settle(self, rewriter: Rewriter) -> None:
        steps = self.trace.steps
        idle_at: dict[str, int] = {}  # the step count at which a pass last found nothing to do

        def round_of(passes: list[Pass]) -> bool:
            start = len(steps)
            for each in passes:
                if idle_at.get(each.name) != (before := len(steps)):
                    self._run_pass(each, rewriter)
                    if len(steps) == before:
                        idle_at[each.name] = before
            return len(steps) > start

        def last_round_of(passes: list[Pass]) -> bool:
            for name in reopen_partial_visits(rewriter, [each.name for each in passes]):
                idle_at.pop(name, None)
            return round_of(passes)

        early = [each for each in self.passes if not each.late]
        late = [each for each in self.passes if each.late and not each.last]
        counted = growth = least = 0
        while round_of(early) or last_round_of(early) or any(round_of([each]) for each in late):
            growth += sum(len(step.added) - len(step.removed) for step in steps[counted:])
            if growth >= least:  # rounds that leave the graph smaller than ever cannot go on without end
                rewriter.guard.count_round()
            counted, least = len(steps), min(least, growth)
        round_of([each for each in self.passes if each.last])
        for each in self.passes:
            if each.conclude and (self.explains or each.role is not Role.PLACEMENT):
                self.current_pass = each.name
                self._guarded(each, each.conclude, rewriter)

    def _run_pass(self, each: Pass, rewriter: Rewriter) -> None:
        if self.cancelled:
            raise Stop
        self.current_pass = each.name
        if rewriter.shapes_are_stale:
            rewriter.shapes_are_stale = False
            if (nodes := changed_nodes(rewriter, infer_graph, reach=0)) is None:
                infer_graph(self.graph)
            else:
                Propagation(self.graph).update(nodes)
            rewriter.legality.refresh()
        if each.run:
            self._guarded(each, each.run, rewriter)
        elif each.rules:
            self._guarded(each, lambda _: apply_rules(rewriter, each.rules), rewriter)

    def _guarded(self, each: Pass, work: Callable[[Rewriter], None], rewriter: Rewriter) -> None:
        """A pass that fails between two attempts costs only the steps that it had yet to make."""
        rewriter.pass_name = each.name
        rewriter.sensitivity.forget()
        try:
            work(rewriter)
        except InputError:
            raise
        except Exception as error:
            rewriter.report_fault(each.name, error)
        rewriter.drop_stray_changes()
