"""What a guard is: a check that each step must pass before it enters the trace."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from optimizer.engine.rule import Fidelity, Pass
from optimizer.engine.trace import Change, Opset
from optimizer.ir.graph import Node, Role, Value
from optimizer.ir.view import Fact


@dataclass(slots=True)
class Draft:
    """A step that is not committed yet. When the guards see it, the graph already shows its changes."""

    matched: list[Node] = field(default_factory=list)
    successors: dict[Node, Node] = field(default_factory=dict)  # new node -> the one that it replaces
    replaced: list[tuple[Value, Value]] = field(default_factory=list)
    honoured: set[tuple[str, str]] = field(default_factory=set)  # (operator, attribute)
    details: dict[str, Any] = field(default_factory=dict)
    io: dict[str, tuple[int, ...]] = field(default_factory=dict)
    new_opset: Opset | None = None
    # The rest is filled in once the rule has returned.
    stage: Pass = field(init=False)
    is_built_in: bool = field(init=False)
    is_forced: bool = field(init=False)  # part of a lowering, without which no file can be written
    first_id: int = field(init=False)  # nodes and values with a higher id are the step's own
    opset: int = field(init=False)
    changes: list[Change] = field(init=False)
    came: list[Node] = field(init=False)
    went: list[Node] = field(init=False)
    touched: set[Fact] = field(init=False)

    @property
    def is_vouched_for(self) -> bool:
        """Whether passlens must preserve the outputs. A user's rule or edit need only be well-formed."""
        return self.is_built_in and self.stage.fidelity in (Fidelity.EXACT, Fidelity.LOSSY)

    @property
    def is_exact(self) -> bool:
        return self.is_built_in and self.stage.fidelity is Fidelity.EXACT

    @property
    def is_optional(self) -> bool:
        """Whether it is a mere optimization. What the user or the target asks for takes precedence."""
        return self.is_exact and self.stage.role is not Role.LEGALIZATION


# A guard raises to refuse a draft, and changes nothing, since a later guard may still refuse.
# One that keeps state returns its update, which is called if the draft becomes a step.
Update = Callable[[], None]
Guard = Callable[[Draft], Update | None]
