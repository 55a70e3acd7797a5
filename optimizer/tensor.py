"""Constant tensors whose elements are read, or computed, only when someone asks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

Array = np.ndarray[Any, Any]

# Up to this size elements are kept once read. Larger weights would add up to the whole model.
KEPT_BYTES = 1 << 16
_LONGEST_RECIPE = 16


def numpy_type(dtype: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(dtype)


def item_size(dtype: int) -> int:
    """Bytes per element in memory; 4 where the type is unknown."""
    return numpy_type(dtype).itemsize if dtype else 4


class Tensor:
    """An immutable constant, shared by reference between all steps that hold it."""

    __slots__ = ("_array", "_depth", "_read", "dtype", "proto", "shape")

    def __init__(
        self, dtype: int, shape: Sequence[int], read: Callable[[], Array], proto: TensorProto | None = None
    ) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self.proto = proto  # set where the tensor is still as the file had it
        self._read = read
        self._array: Array | None = None
        self._depth = 0

    @staticmethod
    def of(array: Array) -> Tensor:
        tensor = Tensor(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, lambda: array)
        tensor._array = array
        return tensor

    @staticmethod
    def from_proto(proto: TensorProto) -> Tensor:
        return Tensor(proto.data_type, proto.dims, lambda: numpy_helper.to_array(proto), proto)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * item_size(self.dtype)

    def numpy(self) -> Array:
        """The elements. Do not write to them, and do not hold on to large ones."""
        if self._array is not None:
            return self._array
        array = self._read()
        if array.nbytes <= KEPT_BYTES:
            self._array = array
        return array

    def derive(self, shape: Sequence[int], compute: Callable[[Array], Array], dtype: int = 0) -> Tensor:
        """`compute(elements)`, put off until export where the result is large."""
        dtype = dtype or self.dtype

        def read() -> Array:
            return np.asarray(compute(self.numpy()), numpy_type(dtype)).reshape(shape)

        derived = Tensor(dtype, shape, read)
        if derived.nbytes <= KEPT_BYTES or self._depth >= _LONGEST_RECIPE:
            return Tensor.of(read())
        derived._depth = self._depth + 1
        return derived

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        return self.derive(shape, lambda array: array)

    def transposed(self, perm: Sequence[int]) -> Tensor:
        return self.derive([self.shape[axis] for axis in perm], lambda array: array.transpose(perm))
