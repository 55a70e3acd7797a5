"""Applies a rewrite to a refused node, and further ones to what it makes, until the target takes them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, Rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node

_DEEPEST = 4  # rewrites on top of each other, as in Selu, Elu, lower rank

Path = tuple[tuple[str, str], ...]  # (rule, operator)


def for_refused_nodes(rewrites: Sequence[Rule]) -> list[Rule]:
    """The same rules, tried only on refused nodes, and only where the target is better off afterwards."""

    def guarded(rewrite: Rule) -> Rule:
        @functools.wraps(rewrite.function)
        def function(node: Node, rewriter: Rewriter) -> Outcome:
            if (objection := rewriter.legality.refused.get(node)) is None:
                return None
            if (sentence := _apply(rewrite, node, rewriter, rewrites, ())) is None:
                return None
            return f"{node.label} is refused: {objection}. {sentence}"

        return replace(rewrite, function=function)

    return [guarded(each) for each in rewrites]


def _apply(rewrite: Rule, node: Node, rewriter: Rewriter, rewrites: Sequence[Rule], path: Path) -> str | None:
    """The sentence, or None where the rewrite is not for this node. Raises `Refusal`."""
    legality, newest = rewriter.legality, rewriter.graph.next_id()
    before = legality.growth(rewriter.verdicts()) if path else 0
    faults = set(rewriter.target.objections(node, rewriter.view))
    is_fatal = rewriter.target.failure(node, rewriter.view) is not None
    outcome = rewrite.function(node, rewriter)
    if isinstance(outcome, Refusal):
        raise outcome
    if outcome is None:
        if path:
            raise Refusal  # to undo what it may have built
        return None
    sentences = [outcome]
    path = (*path, (rewrite.name, node.op))
    for made in legality.newly_refused(rewriter.verdicts()) if len(path) < _DEEPEST else ():
        if not made.alive:
            continue
        is_no_better = made.op == node.op and faults <= set(rewriter.target.objections(made, rewriter.view))
        if made.id > newest and not is_no_better and (name := _further(made, rewriter, rewrites, path)):
            sentences.append(f"The new {made.op_type} is refused too, so {name} follows.")
    verdicts = rewriter.verdicts()
    fatal = [
        each for each in legality.newly_refused(verdicts) if rewriter.target.failure(each, rewriter.view)
    ]
    if fatal and not is_fatal:
        raise Refusal(f"it would leave a {fatal[0].op_type} that {rewriter.target} fails on")
    # Any number of nodes on the CPU is better than a model that fails.
    if fatal or not is_fatal or node.alive:
        legality.check(verdicts, most=before - 1)
    return " ".join(dict.fromkeys(sentences))


def _further(node: Node, rewriter: Rewriter, rewrites: Sequence[Rule], path: Path) -> str | None:
    """Applies the first rewrite that succeeds on a new node, and returns its name."""
    for each in rewrites:
        fits = node.alive and (node.op in each.roots or ANY_OP in each.roots)
        if fits and (each.name, node.op) not in path and not rewriter.skips(each):
            with suppress(Refusal), rewriter.tentatively():
                _apply(each, node, rewriter, rewrites, path)
                return each.name
    return None
