"""Applies the user's rules, and tells of those that did nothing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, Pass, Rule
from optimizer.engine.state import RunState
from optimizer.engine.worklist import apply_rules
from optimizer.ir.graph import Node
from optimizer.passes.rules.loops import LoopWatch
from optimizer.passes.rules.overlaps import remark_overlaps, survey
from optimizer.passes.rules.sources import load_rules

_watch = RunState(lambda rewriter: LoopWatch(rewriter.trace, rewriter.pass_name))


def with_rules(outline: Pass, options: Options) -> Pass:
    rules = load_rules(options.rules)
    run = functools.partial(_run, rules) if rules else None
    conclude = functools.partial(_tell_idle_rules, rules)
    return replace(outline, rules=rules, run=run, conclude=conclude)


def _run(rules: Sequence[Rule], rewriter: Rewriter) -> None:
    """To a fixed point, so that no built-in pass changes what a rule has yet to see."""
    steps = rewriter.trace.steps
    watched = [_watched(rule, _watch(rewriter)) for rule in rules]
    while True:
        start = len(steps)
        nodes = rewriter.graph.sorted_nodes()
        matches = survey(rules, nodes, rewriter)
        apply_rules(rewriter, watched, nodes)
        if len(steps) == start:
            return
        remark_overlaps(matches, steps[start:], rewriter)


def _watched(rule: Rule, watch: LoopWatch) -> Rule:
    @functools.wraps(rule.function, updated=())
    def function(node: Node, rewriter: Rewriter) -> Outcome:
        watch.check()
        return rule.function(node, rewriter)

    return replace(rule, function=function)


def _tell_idle_rules(rules: Sequence[Rule], rewriter: Rewriter) -> None:
    """Someone who has just written a rule wants to know why it did nothing."""
    trace = rewriter.trace
    for rule in rules:
        if rule.name not in trace.rules and rule.name not in rewriter.options.skip_rule:
            miss = next((each for each in trace.remarks if each.rule == rule.name and each.nodes), None)
            if miss is not None and not miss.notice:
                reason = f"{rule.name} applied nowhere; at {miss.nodes[-1].label}, {miss.reason}"
                rewriter.remark(rule.name, reason, notice=True)
