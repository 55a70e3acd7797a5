"""What the pass needs to have measured. A pass runs no model, so the pipeline hands it a `Probe`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from optimizer.engine.state import RunState
from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Value
from optimizer.shapes.intervals import Interval


class Loss(NamedTuple):
    """How far a converted model's outputs are from those before the conversion."""

    excess: float  # the worst error over the error allowed; infinite if it fails
    sqnr: float  # of the worst output in true float16, in dB
    case: Hashable = None  # the sample and the way of running that gave the worst error


class Probe(Protocol):
    def ranges(self, model: Snapshot) -> dict[Value, Interval]:
        """Of the finite elements on the inputs, where any were seen. Raises `Refusal` if it cannot run.

        This model becomes the reference for `loss`.
        """

    def loss(self, model: Snapshot, case: Hashable = None) -> Loss:
        """In all cases, or in this one."""


probe: RunState[Probe | None] = RunState(lambda _: None)
