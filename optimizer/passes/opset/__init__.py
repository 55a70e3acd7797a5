"""`--opset`: rewrites each node that the other opset cannot express, then changes the opset in one step."""

from optimizer.engine.deferring import Work, deferred
from optimizer.engine.rule import Pass
from optimizer.ir.graph import Role


def _work() -> Work:
    from optimizer.passes.opset.driving import WORK

    return WORK


PASS = deferred(
    Pass(
        "opset",
        "With --opset, or for a target: convert to another opset, and spell out the operators that it lacks.",
        role=Role.LEGALIZATION,
    ),
    _work,
    lambda options: options.target or options.opset,
)
