"""Passes that only some options call for, so that other runs need not load their code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass, Rule
from optimizer.ir.graph import Role


class Work(NamedTuple):
    """The fields of a `Pass` that need its code."""

    rules: Sequence[Rule]
    run: Callable[[Rewriter], None]
    conclude: Callable[[Rewriter], None]
    will_change_layouts: Callable[[Rewriter], bool] = lambda _: False


class _Rules(Sequence[Rule]):
    def __init__(self, load: Callable[[], Work]) -> None:
        self._load = load

    def __getitem__(self, index: Any) -> Any:
        return self._load().rules[index]

    def __len__(self) -> int:
        return len(self._load().rules)


def deferred(package: str, description: str, is_wanted: Callable[[Options], object], late: bool) -> Pass:
    """A legalization pass, named after its package, whose code is `WORK` in that package's `driving.py`.

    It is imported when the options want the pass, or when its rules are listed.
    """

    def load() -> Work:
        return import_module(f"{package}.driving").WORK

    def hook(name: str) -> Callable[[Rewriter], Any]:
        return lambda rewriter: bool(is_wanted(rewriter.options)) and getattr(load(), name)(rewriter)

    hooks: dict[str, Any] = {name: hook(name) for name in ("run", "conclude", "will_change_layouts")}
    name = package.rpartition(".")[2]
    return Pass(name, description, _Rules(load), late=late, role=Role.LEGALIZATION, **hooks)
