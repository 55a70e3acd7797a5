"""Rewrites what the target refuses into what it takes."""

from optimizer.engine.deferring import Work, deferred
from optimizer.engine.rule import Pass
from optimizer.ir.graph import Role


def _work() -> Work:
    from optimizer.passes.legalize.driving import WORK

    return WORK


PASS = deferred(
    Pass(
        "legalize",
        "Rewrite operators that --target lacks into ones that it has.",
        late=True,
        role=Role.LEGALIZATION,
    ),
    _work,
    lambda options: options.target,
)
