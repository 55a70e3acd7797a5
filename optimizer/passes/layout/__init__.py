"""Lowers the model to a channels-last back end, and changes the layout of its inputs and outputs."""

from optimizer.engine.deferring import Work, deferred
from optimizer.engine.rule import Pass
from optimizer.ir.graph import Role


def _work() -> Work:
    from optimizer.passes.layout.driving import WORK

    return WORK


PASS = deferred(
    Pass(
        "layout",
        "Run operators channels-last, and change the layout of inputs and outputs.",
        late=True,
        role=Role.LEGALIZATION,
    ),
    _work,
    lambda options: options.target or options.layout or options.io_layout != "keep",
)
