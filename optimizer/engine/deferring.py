"""Passes that only some options call for, so that other runs need not load their code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass, Rule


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


def deferred(outline: Pass, load: Callable[[], Work], is_wanted: Callable[[Options], object]) -> Pass:
    """`load` is called where the options want the pass, or someone looks at its rules."""

    def hook(name: str) -> Callable[[Rewriter], Any]:
        return lambda rewriter: bool(is_wanted(rewriter.options)) and getattr(load(), name)(rewriter)

    hooks: dict[str, Any] = {name: hook(name) for name in ("run", "conclude", "will_change_layouts")}
    return replace(outline, rules=_Rules(load), **hooks)
