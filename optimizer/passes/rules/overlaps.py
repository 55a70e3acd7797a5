"""Tells why a match that was there at the start was never replaced: another took its nodes first."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Rule
from optimizer.engine.trace import Step
from optimizer.ir.graph import Node
from optimizer.passes.rules.binding import Match, escape
from optimizer.passes.rules.matcher import Matcher
from optimizer.passes.rules.textual import TextRule

_PER_NODE = 2  # the one that is taken, and one that it stands in the way of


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
