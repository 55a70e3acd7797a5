"""Lowers the model to a channels-last back end, and changes the layout of its inputs and outputs."""

from optimizer.engine.deferring import deferred

PASS = deferred(
    __name__,
    "Run operators channels-last, and change the layout of inputs and outputs.",
    lambda options: options.target or options.layout or options.io_layout != "keep",
    late=True,
)
