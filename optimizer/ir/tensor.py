"""Constant tensors whose elements are read, or computed, only when someone asks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from optimizer.ir import streams
from optimizer.ir.streams import Array as Array
from optimizer.ir.streams import Stream

# Up to this size elements are kept once read. Larger weights would add up to the whole model.
KEPT_BYTES = 1 << 16
_DEEPEST_DERIVATION = 16
_SAMPLE_BYTES = 4096

# onnx 1.18 calls these float32 or int8, and reads their bits as integers. So they are converted here.
_NARROW_TYPES: dict[int, np.dtype[Any]] = {
    TensorProto.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    TensorProto.FLOAT8E4M3FN: np.dtype(ml_dtypes.float8_e4m3fn),
    TensorProto.FLOAT8E4M3FNUZ: np.dtype(ml_dtypes.float8_e4m3fnuz),
    TensorProto.FLOAT8E5M2: np.dtype(ml_dtypes.float8_e5m2),
    TensorProto.FLOAT8E5M2FNUZ: np.dtype(ml_dtypes.float8_e5m2fnuz),
    TensorProto.FLOAT4E2M1: np.dtype(ml_dtypes.float4_e2m1fn),
    TensorProto.INT4: np.dtype(ml_dtypes.int4),
    TensorProto.UINT4: np.dtype(ml_dtypes.uint4),
}
_NARROW_NUMBERS = {kind: dtype for dtype, kind in _NARROW_TYPES.items()}
_NIBBLES = (TensorProto.FLOAT4E2M1, TensorProto.INT4, TensorProto.UINT4)
_NUMPY_TYPES = {
    dtype: helper.tensor_dtype_to_np_dtype(dtype) for dtype in helper.get_all_tensor_dtypes()
} | _NARROW_TYPES


def is_known_type(dtype: int) -> bool:
    return dtype in _NUMPY_TYPES


def numpy_type(dtype: int) -> np.dtype[Any]:
    return _NUMPY_TYPES[dtype]


def dtype_of(array: Array) -> int:
    return _NARROW_NUMBERS.get(array.dtype) or helper.np_dtype_to_tensor_dtype(array.dtype)


def array_of(proto: TensorProto) -> Array:
    if proto.data_type != TensorProto.STRING and not is_packed(proto.data_type) and (raw := proto.raw_data):
        return np.frombuffer(raw, numpy_type(proto.data_type)).reshape(proto.dims[:])
    array = numpy_helper.to_array(proto)
    if proto.data_type in _NIBBLES:
        array = np.asarray(array.view(np.uint8) & 15, np.uint8)
    return array.view(_NARROW_TYPES[proto.data_type]) if proto.data_type in _NARROW_TYPES else array


def proto_of(array: Array, name: str | None = None) -> TensorProto:
    dtype = _NARROW_NUMBERS.get(array.dtype)
    if dtype is None:
        return numpy_helper.from_array(array, name)
    raw = array.tobytes()
    if dtype in _NIBBLES:
        nibbles = np.frombuffer(raw + bytes(len(raw) % 2), np.uint8) & 15
        raw = (nibbles[::2] | nibbles[1::2] << 4).tobytes()
    return TensorProto(name=name, data_type=dtype, dims=array.shape, raw_data=raw)


def item_size(dtype: int) -> int:
    """Bytes per element in memory; 4 where the type is unknown."""
    return _NUMPY_TYPES[dtype].itemsize if dtype in _NUMPY_TYPES else 4


@cache
def stored_bits(dtype: int) -> int:
    """Bits per element in a file, where types such as int4 are packed. Strings count as in memory."""
    if dtype == TensorProto.STRING:
        return 8 * item_size(dtype)
    return len(proto_of(np.zeros(8, numpy_type(dtype))).raw_data)


def is_packed(dtype: int) -> bool:
    return stored_bits(dtype) < 8


def array_in(raw: Array, dtype: int, shape: Sequence[int]) -> Array:
    """The elements in these bytes. They are copied only if packed, or at an odd address."""
    if is_packed(dtype):
        return array_of(TensorProto(data_type=dtype, dims=shape, raw_data=raw.tobytes()))
    return np.require(raw.view(numpy_type(dtype)).reshape(shape), requirements="A")


class Tensor:
    """An immutable constant, shared by reference between all steps that hold it."""

    __slots__ = (
        "_array", "_depth", "_digest", "_read", "_stream",
        "dtype", "header", "nbytes", "proto", "raw", "shape", "size",
    )  # fmt: skip

    def __init__(
        self,
        dtype: int,
        shape: Sequence[int],
        read: Callable[[], Array],
        proto: TensorProto | None = None,
        stream: Stream | None = None,
    ) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * item_size(dtype)
        self.proto = proto  # set where the tensor, data and all, is still as the file had it
        self.header: TensorProto | None = None  # likewise, for one whose data is external
        self.raw: memoryview | None = None  # the `raw_data` for which `proto` holds a ticket; see `wire`
        self._read = read
        self._stream = stream
        self._array: Array | None = None
        self._depth = 0
        self._digest = b""

    @staticmethod
    def of(array: Array) -> Tensor:
        tensor = Tensor(dtype_of(array), array.shape, lambda: array)
        tensor._array = array
        return tensor

    @staticmethod
    def from_proto(proto: TensorProto) -> Tensor:
        return Tensor(proto.data_type, proto.dims[:], lambda: array_of(proto), proto)

    @staticmethod
    def from_raw(proto: TensorProto, raw: memoryview) -> Tensor:
        def read() -> Array:
            return array_in(np.frombuffer(raw, np.uint8), proto.data_type, proto.dims)

        def stream(size: int) -> Iterator[bytes]:
            return (bytes(raw[start : start + size]) for start in range(0, len(raw), size))

        tensor = Tensor(proto.data_type, proto.dims, read, proto, stream)
        tensor.raw = raw
        return tensor

    @property
    def raw_bytes(self) -> int:
        """The length of its `raw_data`."""
        return -(-self.size * stored_bits(self.dtype) // 8)

    @property
    def is_derived(self) -> bool:
        """Whether its elements are derived on demand, which costs a computation at each reading."""
        return self._depth > 0

    def numpy(self) -> Array:
        """The elements. Do not write to them, and do not hold on to large ones."""
        if self._array is not None:
            return self._array
        array = self._read()
        if array.nbytes <= KEPT_BYTES:
            self._array = array
        return array

    def chunks(self, size: int = streams.CHUNK_BYTES) -> Iterator[bytes]:
        """Its `raw_data` in pieces, without a second copy of the whole. Strings come with their lengths."""
        if self._stream is not None:
            yield from self._stream(size)
        elif self.dtype == TensorProto.STRING:
            texts = (self.proto or proto_of(self.numpy())).string_data
            yield from (b"%d:%b" % (len(text), text) for text in texts)
        else:
            array = self.numpy()
            if is_packed(self.dtype):
                array = np.frombuffer(proto_of(array).raw_data, np.uint8)
            yield from streams.pieces(array, size)

    def sample(self) -> bytes:
        """Its first few kB. Of external data no more is read."""
        first = b""
        for chunk in self.chunks(_SAMPLE_BYTES):
            first += chunk
            if len(first) >= _SAMPLE_BYTES:
                break
        return first[:_SAMPLE_BYTES]

    def digest(self) -> bytes:
        """A key for its bytes, without type or shape: the bytes themselves if small, else their hash."""
        if not self._digest and self.nbytes <= KEPT_BYTES:
            self._digest = b"".join(self.chunks())
        elif not self._digest:
            import hashlib  # late, since it loads OpenSSL

            hashed = hashlib.sha256()
            for chunk in self.chunks():
                hashed.update(chunk)
            self._digest = hashed.digest()
        return self._digest

    def fingerprint(self) -> tuple[int, tuple[int, ...], bytes]:
        """Equal for tensors with the same type, shape and bits."""
        return self.dtype, self.shape, self.digest()

    def derive(self, shape: Sequence[int], compute: Callable[[Array], Array], dtype: int = 0) -> Tensor:
        """`compute(elements)`, put off until export where the result is large."""
        dtype = dtype or self.dtype

        def read() -> Array:
            return np.asarray(compute(self.numpy()), numpy_type(dtype)).reshape(shape)

        derived = Tensor(dtype, shape, read)
        if derived.nbytes <= KEPT_BYTES:
            return Tensor.of(read().copy())  # a view would keep a large source alive
        if self._depth >= _DEEPEST_DERIVATION:
            return Tensor.of(read())
        derived._depth = self._depth + 1
        return derived

    def blocks(self, *operands: Array) -> Iterator[tuple[Array, ...]]:
        """Its elements in runs along the first axis, each with its part of `operands`, which broadcast."""
        if self._stream is None or self.nbytes <= streams.CHUNK_BYTES or is_packed(self.dtype):
            yield self.numpy(), *operands
            return
        spread = [np.broadcast_to(operand, self.shape) for operand in operands]
        for first, rows in streams.rows_of(self._stream, numpy_type(self.dtype), self.shape):
            yield rows, *(operand[first : first + len(rows)] for operand in spread)

    def mapped(self, compute: Callable[..., Array], *operands: Array, dtype: int = 0) -> Tensor:
        """As `derive`, for a `compute(elements, *operands)` that works element by element. It streams."""
        # NumPy 1 would compute in the precision of the elements if an operand had no axes.
        operands = tuple(np.atleast_1d(operand) for operand in operands)
        derived = self.derive(self.shape, lambda array: compute(array, *operands), dtype)

        def stream(size: int) -> Iterator[bytes]:
            for block in self.blocks(*operands):
                yield from streams.pieces(np.asarray(compute(*block), numpy_type(derived.dtype)), size)

        if self._stream and derived.is_derived and not is_packed(derived.dtype):
            derived._stream = stream
        return derived

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        derived = self.derive(shape, lambda array: array)
        if derived.is_derived:
            derived._stream = self._stream  # the bytes stay as they are
        return derived

    def transposed(self, perm: Sequence[int]) -> Tensor:
        derived = self.derive([self.shape[axis] for axis in perm], lambda array: array.transpose(perm))
        # Stacking streamed Transposes would multiply how often the source is read.
        is_large = self.nbytes > streams.BLOCK_BYTES
        if self._stream and self._depth <= 1 and is_large and not is_packed(self.dtype):
            derived._stream = streams.transposing(self._stream, numpy_type(self.dtype), self.shape, perm)
        return derived
