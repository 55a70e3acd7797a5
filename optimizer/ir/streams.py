"""The bytes of a weight in pieces, so that one of any size passes through little memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Stream = Callable[[int], Iterator[bytes]]  # the raw bytes, in pieces of at most the given size

CHUNK_BYTES = 8 << 20
BLOCK_BYTES = 256 << 20


def pieces(array: Array, size: int) -> Iterator[bytes]:
    """In row-major order, also of a transposed view, which is never copied as a whole."""
    if array.nbytes <= size:
        yield from [array.tobytes()] if array.size else []
    elif (rows := size // (array.nbytes // len(array))) or array.ndim == 1:
        for start in range(0, len(array), rows or 1):
            yield array[start : start + (rows or 1)].tobytes()
    else:
        for row in array:
            yield from pieces(row, size)


def transposing(source: Stream, dtype: np.dtype[Any], shape: Sequence[int], perm: Sequence[int]) -> Stream:
    """Trades time for memory: the source is read once for each block of the result."""
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    shape, perm = [shape[axis] for axis in kept], [kept.index(axis) for axis in perm if axis in kept]
    if perm == sorted(perm):
        return source
    outer = perm[0]
    width = max(1, BLOCK_BYTES * shape[outer] // (math.prod(shape) * dtype.itemsize))

    def stream(size: int) -> Iterator[bytes]:
        if outer == 0:
            for _, rows in rows_of(source, dtype, shape):
                yield from pieces(rows.transpose(perm), size)
            return
        for start in range(0, shape[outer], width):
            stop = min(start + width, shape[outer])
            block = np.empty([*shape[:outer], stop - start, *shape[outer + 1 :]], dtype)
            for first, rows in rows_of(source, dtype, shape):
                block[first : first + len(rows)] = rows[(slice(None),) * outer + (slice(start, stop),)]
            yield from pieces(block.transpose(perm), size)
            del block  # before the next one is made

    return stream


def rows_of(source: Stream, dtype: np.dtype[Any], shape: Sequence[int]) -> Iterator[tuple[int, Array]]:
    """Runs of whole rows along the first axis, each with the index of its first."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    pending, first = bytearray(), 0
    for chunk in source(CHUNK_BYTES):
        pending += chunk
        if count := len(pending) // row_bytes:
            yield first, np.frombuffer(pending[: count * row_bytes], dtype).reshape(count, *shape[1:])
            del pending[: count * row_bytes]
            first += count
