"""Rewrites what the target refuses into what it takes."""

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass, Rule
from optimizer.engine.worklist import apply_rules
from optimizer.ir.graph import Role

_RULES: list[Rule] = []


def _run(rewriter: Rewriter) -> None:
    if rewriter.target.name:
        apply_rules(rewriter, _RULES)


PASS = Pass(
    "legalize",
    "Rewrite operators that --target lacks into ones that it has.",
    _RULES,
    run=_run,
    late=True,
    role=Role.LEGALIZATION,
)
