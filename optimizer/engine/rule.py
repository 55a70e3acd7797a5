"""Rules and passes, apart from how they are run and recorded."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from optimizer import limits
from optimizer.errors import InputError, Refusal
from optimizer.ir.graph import Role

# A sentence on what was done, why it was not, or None where there was nothing to say.
Outcome = str | Refusal | None
ANY_OP = "*"


class Fidelity(Enum):
    """How the model after a step relates to the model before it."""

    EXACT = "exact"  # the same outputs, but for rounding
    LOSSY = "lossy"  # the same meaning, at a lower precision
    EDIT = "edit"  # another meaning, on purpose
    FOREIGN = "foreign"  # replayed from another file, so nothing is known, and it need not even run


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
    on_request: bool = False  # applies only where a target lists it under `extra_rules`

    def is_for(self, op: str) -> bool:
        return op in self.roots or ANY_OP in self.roots

    def source(self) -> str:
        try:
            return self.text or inspect.getsource(self.function)
        except (OSError, TypeError):
            return ""


def rule(*roots: str, on_request: bool = False) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of a function. Its name and docstring are what people see."""

    def build(function: Callable[..., Outcome]) -> Rule:
        code = function.__code__
        description = " ".join((function.__doc__ or "").split())
        place = (code.co_filename, code.co_firstlineno)
        return Rule(function.__name__, description, roots, function, *place, on_request=on_request)

    return build


@dataclass(frozen=True)
class Pass:
    """A named stage. Without `run`, its rules are applied until none has work. Hooks take the `Rewriter`."""

    name: str
    description: str
    rules: Sequence[Rule] = ()
    run: Callable[[Any], None] | None = None
    late: bool = False  # waits until the passes that are not late have settled
    conclude: Callable[[Any], None] | None = None  # called once, when no pass has work left
    role: Role | None = None
    will_change_layouts: Callable[[Any], bool] = lambda _: False  # of operators, when its turn comes
    fidelity: Fidelity = Fidelity.EXACT  # of its steps
    last: bool = False  # runs once, after all others have settled, and none runs again


@dataclass(frozen=True)
class RuleText:
    """The contents of a rule file. `name` stands in for its path in messages."""

    name: str
    text: str

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> RuleText:
        try:
            # A byte that is no UTF-8 does no harm in a comment, and is reported with its line elsewhere.
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return RuleText(os.fspath(path), file.read(limits.RULE_FILE_CHARACTERS + 1))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read the rule file {os.fspath(path)[:300]!r}: {cause}") from None
