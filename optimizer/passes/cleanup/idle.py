"""Turns a test of whether a node does nothing into a rule that drops it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from optimizer.algorithms import grouped
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, Rule, rule
from optimizer.engine.worklist import apply_rules
from optimizer.errors import Refusal
from optimizer.ir.graph import Node

# From this many on, nobody wants to step through the same trivial removal again and again.
_MANY = 8


class Idle(NamedTuple):
    """The node's output equals the input in `slot`."""

    why: str
    slot: int = 0


Test = Callable[[Node], Idle | Refusal | None]
_TESTS: dict[str, Test] = {}


def no_op(*ops: str) -> Callable[[Test], Rule]:
    def build(test: Test) -> Rule:
        @functools.wraps(test)
        def drop(node: Node, rewriter: Rewriter, others: Sequence[Node] = ()) -> Outcome:
            verdict = test(node)
            if not isinstance(verdict, Idle):
                return verdict
            for each in (node, *others):
                if isinstance(found := test(each), Idle):
                    rewriter.replace(each.output, each.input(found.slot))
            subject = (
                f"{len(others) + 1:,} idle {node.op} nodes, such as {node.label}" if others else node.label
            )
            return f"Drop {subject}: {verdict.why}."

        _TESTS[test.__name__] = test
        code = test.__code__  # people are shown the test as the rule's source
        return dataclasses.replace(rule(*ops)(drop), file=code.co_filename, line=code.co_firstlineno)

    return build


def drop_all(rewriter: Rewriter, rules: Sequence[Rule], candidates: list[Node]) -> None:
    """One step for each idle node, or one for all of an operator where they are many."""
    nodes = dict.fromkeys(candidates)
    by_op = grouped(nodes, lambda node: node.op)
    for each in rules:
        for op in each.roots:
            if (test := _TESTS.get(each.name)) and len(by_op.get(op, ())) >= _MANY:
                idle = [node for node in by_op[op] if _can_go(test, node)]
                if len(idle) >= _MANY:
                    rewriter.attempt(each, idle[0], idle[1:])
                    for node in idle:
                        nodes.pop(node, None)
    apply_rules(rewriter, rules, nodes)


def _can_go(test: Test, node: Node) -> bool:
    try:
        return node.alive and not node.outputs[0].exits and isinstance(test(node), Idle)
    except (LookupError, TypeError):  # a malformed node; its own attempt will report it
        return False
