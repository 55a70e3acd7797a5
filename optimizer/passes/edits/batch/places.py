"""Where in a tensor the batch lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Shape, exact_quotient, product
from optimizer.ir.graph import Node


class Obstacle(Refusal):
    """A node that the batch cannot pass."""

    def __init__(self, node: Node, fault: str) -> None:
        super().__init__(f"the {node.op_type} `{node.label}` {fault}")
        self.node = node


@dataclass(frozen=True)
class Place:
    """The axis has the size outer · batch · inner, and its index i belongs to sample i // inner % batch."""

    axis: int
    inner: Dim = 1
    is_added: bool = False  # the old tensor lacks the axis, as after a Squeeze of a batch of 1
    is_guess: bool = field(default=False, compare=False)  # a Reshape of a batch of 1 allowed others too

    def outer(self, shape: Shape, batch: int) -> Dim | None:
        """None where the batch does not fit there."""
        return 1 if self.is_added else exact_quotient(shape[self.axis], self.inner * batch)

    def is_own(self, shape: Shape, batch: int) -> bool:
        """Whether the axis holds nothing else."""
        return self.is_added or shape[self.axis] == batch

    def around(self, shape: Shape, batch: int) -> tuple[Dim, Dim]:
        """The elements before and behind the batch: the tensor is a view of [before, batch, behind]."""
        rest = shape[self.axis + (not self.is_added) :]
        return product(shape[: self.axis]) * (self.outer(shape, batch) or 0), self.inner * product(rest)

    def resized(self, shape: Shape, old: int, new: Dim) -> Shape:
        size = (self.outer(shape, old) or 0) * new * self.inner
        return (*shape[: self.axis], size, *shape[self.axis + (not self.is_added) :])


def places_behind(before: Dim, shape: Shape, batch: int) -> Iterator[Place]:
    """The places that have so many elements before them, and so need no data moved. The last comes first."""
    for axis in reversed(range(len(shape))):
        outer = exact_quotient(before, product(shape[:axis]))
        if outer is not None and (inner := exact_quotient(shape[axis], outer * batch)) is not None:
            yield Place(axis, inner)
