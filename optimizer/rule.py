"""Rules and passes: what a rewrite is, apart from how it is driven and recorded."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from optimizer.errors import Refusal

if TYPE_CHECKING:
    from optimizer.rewriter import Rewriter

# A sentence on what was done, why it was not, or None where there was nothing to say.
Outcome = str | Refusal | None
ANY_OP = "*"


@dataclass(frozen=True)
class Rule:
    """One kind of rewrite. `function(node, rewriter)` is tried on each node whose `op` is in `roots`."""

    name: str
    description: str
    roots: tuple[str, ...]  # empty where a pass calls `Rewriter.attempt` itself
    function: Callable[..., Outcome]
    file: str = ""
    line: int = 0
    text: str = ""  # the source, for a rule that is no Python function

    def source(self) -> str:
        try:
            return self.text or inspect.getsource(self.function)
        except (OSError, TypeError):
            return ""


def rule(*roots: str) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of a function. Its name and docstring are what people see."""

    def build(function: Callable[..., Outcome]) -> Rule:
        code = function.__code__
        description = " ".join((function.__doc__ or "").split())
        return Rule(function.__name__, description, roots, function, code.co_filename, code.co_firstlineno)

    return build


@dataclass(frozen=True)
class Pass:
    """A named stage. Without `run`, its rules are applied until none has work."""

    name: str
    description: str
    rules: Sequence[Rule] = ()
    run: Callable[[Rewriter], None] | None = None
    late: bool = False  # waits until the passes that are not late have settled
    conclude: Callable[[Rewriter], None] | None = None  # called once, when no pass has work left
