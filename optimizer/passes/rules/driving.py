"""Applies the user's rules, and reports matches that overlapped and rules that did nothing."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, Pass, Rule
from optimizer.engine.state import RunState
from optimizer.engine.trace import Step
from optimizer.engine.worklist import apply_rules
from optimizer.ir.graph import Node
from optimizer.passes.rules.binding import Match, escape
from optimizer.passes.rules.loops import LoopWatch
from optimizer.passes.rules.matcher import Matcher
from optimizer.passes.rules.sources import load_rules
from optimizer.passes.rules.textual import TextRule

_watch = RunState(lambda rewriter: LoopWatch(rewriter.trace, rewriter.pass_name))
_PER_NODE = 2  # matches: the one that is applied, and one that it overlaps


def with_rules(outline: Pass, options: Options) -> Pass:
    rules = load_rules(options.rules)
    run = functools.partial(_run, rules) if rules else None
    conclude = functools.partial(_tell_idle_rules, rules)
    return replace(outline, rules=rules, run=run, conclude=conclude)


def _run(rules: Sequence[Rule], rewriter: Rewriter) -> None:
    """Runs to a fixed point, so that no built-in pass changes a match before a rule has seen it."""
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
    """Report the first miss of each rule that never applied."""
    trace = rewriter.trace
    for rule in rules:
        if rule.name not in trace.rules and rule.name not in rewriter.options.skip_rule:
            miss = next((each for each in trace.remarks if each.rule == rule.name and each.nodes), None)
            if miss is not None and not miss.notice:
                reason = f"{rule.name} applied nowhere; at {miss.nodes[-1].label}, {miss.reason}"
                rewriter.remark(rule.name, reason, notice=True)


def survey(rules: Sequence[Rule], nodes: Sequence[Node], rewriter: Rewriter) -> list[tuple[str, Match]]:
    """The matches of the text rules, each with the name of its rule."""
    found: list[tuple[str, Match]] = []
    for rule in rules:
        if isinstance(text := rule.function, TextRule) and rule.name not in rewriter.options.skip_rule:
            pattern = text.definition.match
            matcher = Matcher(pattern, rewriter.graph)
            for node in nodes:
                if node.op in rule.roots:
                    exact = (
                        m for m in text.candidates(node, matcher) if not m.flaw and not escape(m, pattern)
                    )
                    found += ((rule.name, match) for match in itertools.islice(exact, _PER_NODE))
    return found


def remark_overlaps(matches: list[tuple[str, Match]], steps: Sequence[Step], rewriter: Rewriter) -> None:
    taken = {node: step for step in steps for node in step.removed}
    served = {(step.rule, node) for step in steps for node in step.matched}
    for name, match in matches:
        lost = next((node for node in match.nodes if node in taken), None)
        if lost and any((name, node) not in served for node in match.nodes):
            step = taken[lost]
            reason = f"it overlaps the match of {step.rule} in step {step.index}, which took {lost.label}"
            rewriter.remark(name, reason, *match.nodes)
