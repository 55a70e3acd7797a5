"""Operators that compute `x * scale + shift` with a constant scale and shift."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Array, numpy_type
from optimizer.ir.types import FLOATS
from optimizer.passes.fusions.matching import other_operand

AFFINE_OPS = ("BatchNormalization", "Mul", "Div", "Add", "Sub", "Neg")
# Elements. A larger constant is not per channel, so it is not worth reading.
_LONGEST = 1 << 18


class Affine(NamedTuple):
    """The arrays are float64, and broadcast against x as the operands of a Mul would."""

    scale: Array = np.ones(())
    shift: Array = np.zeros(())
    divisor: Array | None = None  # of a Div, which does not round as a Mul by `scale` does
    is_norm: bool = False  # its constants are the statistics of a BatchNorm

    def apply(self, x: Array) -> Array:
        """The result as a runtime computes it, in the type of `x`."""
        scaled = x * self.scale.astype(x.dtype) if self.divisor is None else x / self.divisor.astype(x.dtype)
        return np.asarray(scaled + self.shift.astype(x.dtype))

    def flattened(self) -> Affine:
        divisor = None if self.divisor is None else self.divisor.ravel()
        return Affine(self.scale.ravel(), self.shift.ravel(), divisor, self.is_norm)

    def then(self, later: Affine) -> Affine:
        with np.errstate(all="ignore"):
            return Affine(self.scale * later.scale, self.shift * later.scale + later.shift)

    def is_per_channel(self, rank: int) -> bool:
        """Whether it differs along no axis but axis 1 of a tensor of this rank."""
        return all(size == 1 or axis == 1 for axis, size in enumerate(self.shape, rank - len(self.shape)))

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.scale.shape, self.shift.shape)


def affine_of(node: Node, x: Value, rank: int | None) -> Affine | None:
    """What one of `AFFINE_OPS` does to its input `x`, which has that rank."""
    if x.dtype not in FLOATS:
        return None
    if node.op == "BatchNormalization":
        return _batch_norm(node, rank) if node.input(0) is x else None
    if node.op == "Neg":
        return Affine(scale=-np.ones(()))
    operand = other_operand(node, x).const
    if not operand or operand.size > _LONGEST or not operand.size:
        return None
    c = operand.numpy().astype(np.float64)
    if node.op == "Mul":
        return Affine(scale=c)
    if node.op == "Add":
        return Affine(shift=c)
    if node.op == "Sub":
        return Affine(shift=-c) if node.input(0) is x else Affine(-np.ones(()), c)
    with np.errstate(all="ignore"):
        return Affine(scale=1 / c, divisor=c) if node.input(0) is x else None


def _batch_norm(node: Node, rank: int | None) -> Affine | None:
    if node.attr("training_mode") or any(value.name for value in node.outputs[1:]):
        return None
    arrays = [array.astype(np.float64) for i in range(1, 5) if (array := node.input(i).numpy()) is not None]
    if len(arrays) < 4 or rank is None or rank < 2 or any(array.ndim != 1 for array in arrays):
        return None
    gain, bias, mean, variance = (array.reshape(-1, *[1] * (rank - 2)) for array in arrays)
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attr("epsilon"))
        return Affine(scale, bias - mean * scale, is_norm=True)


def rounded(exact: Array, dtype: int) -> Array:
    """The values in a float type. Raises `Refusal` where it cannot hold them."""
    target = numpy_type(dtype)
    with np.errstate(all="ignore"):
        result = np.asarray(exact, target)
    if not np.isfinite(result).all():
        raise Refusal(f"the fused constants would not be finite in {target.name}")
    if 0 < max(exact.max(initial=0), -exact.min(initial=0)) < np.finfo(target).smallest_normal:
        raise Refusal(f"the fused constants would be too small for {target.name} to keep their digits")
    return result
