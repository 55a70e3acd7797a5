"""Rewrites what the target refuses into what it takes."""

from optimizer.engine.deferring import deferred

PASS = deferred(
    __name__,
    "Rewrite operators that --target lacks into ones that it has.",
    lambda options: options.target,
    late=True,
)
