"""`--opset`: rewrites each node that the other opset cannot express, then changes the opset in one step."""

from optimizer.engine.deferring import deferred

PASS = deferred(
    __name__,
    "With --opset, or for a target: convert to another opset, and spell out the operators that it lacks.",
    lambda options: options.target or options.opset,
    late=False,
)
