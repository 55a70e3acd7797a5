"""What a pass keeps from one round to the next."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

from optimizer.engine.rewriter import Rewriter

T = TypeVar("T")


class RunState(Generic[T]):
    """One value for each run, made on first use."""

    def __init__(self, make: Callable[[Rewriter], T]) -> None:
        self._make = make

    def __call__(self, rewriter: Rewriter) -> T:
        if self not in rewriter.memory:
            self.set(rewriter, self._make(rewriter))
        return cast(T, rewriter.memory[self])

    def set(self, rewriter: Rewriter, value: T) -> None:
        rewriter.memory[self] = value

    def forget(self, rewriter: Rewriter) -> None:
        rewriter.memory.pop(self, None)
