"""Keeps large weights away from protobuf, which would copy each several times on its way in and out.

In the message that protobuf sees, a short ticket stands in the place of such a weight's `raw_data`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnx import TensorProto

from optimizer import limits
from optimizer.ir.tensor import KEPT_BYTES, Tensor
from optimizer.ir.to_proto import store_header, store_inline

LEAST_FILE_BYTES = 8 << 20  # in a smaller file the search costs more than the copies
_TICKET_BYTES = 16
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
# The fields of each message, by their number in onnx.proto, that lead to the data of a tensor.
_PATHS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw_data"},
}

Piece = bytes | memoryview | Tensor


class _Exchange(NamedTuple):
    data: bytes
    concerns: Callable[[int, int], bool]  # whether the field between two offsets is worth a look
    exchanged: Callable[[memoryview], Piece]  # what takes the place of a `raw_data`

    def pieces(self, start: int, end: int, kind: str = "model", depth: int = 0) -> list[Piece]:
        """A message with the exchanges made, and the lengths around them corrected."""
        data, view, paths = self.data, memoryview(self.data), _PATHS[kind]
        if depth > 3 * (limits.BODY_NESTING + 2):
            raise ValueError("nested too deep")
        pieces: list[Piece] = []
        copied = at = start
        while at < end:
            tag, after_tag = _read_varint(data, at)
            if tag & 7 not in (_VARINT, _DELIMITED):
                at = after_tag + _FIXED_BYTES[tag & 7]
                continue
            length, at = _read_varint(data, after_tag)
            if tag & 7 == _VARINT:
                continue
            first, at = at, at + length
            if at <= end and (inner := paths.get(tag >> 3)) and self.concerns(first, at):
                if inner == "raw_data":
                    content = [self.exchanged(view[first:at])]
                else:
                    content = self.pieces(first, at, inner, depth + 1)
                pieces += view[copied:after_tag], _varint(length_of(content)), *content
                copied = at
        if at != end:
            raise ValueError("a field runs past its message")
        return [*pieces, view[copied:end]]


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        number, at = number | (byte & 127) << shift, at + 1
        if byte < 128:
            return number, at
    raise ValueError("a number has no end")


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def length_of(pieces: list[Piece]) -> int:
    return sum(piece.raw_bytes if isinstance(piece, Tensor) else len(piece) for piece in pieces)


def chunks_of(pieces: list[Piece]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        if not isinstance(piece, Tensor):
            yield piece
        elif piece.raw is not None:
            yield piece.raw
        else:
            yield from piece.chunks()


def set_aside(data: bytes) -> tuple[bytes, dict[bytes, memoryview]]:
    """A serialized model with tickets for its large weights, and the part of `data` that each stands for."""
    aside: dict[bytes, memoryview] = {}

    def ticket_for(raw: memoryview) -> bytes:
        aside[ticket := os.urandom(_TICKET_BYTES)] = raw
        return ticket

    if len(data) < LEAST_FILE_BYTES:
        return data, {}
    try:
        pieces = _Exchange(data, lambda start, end: end - start > KEPT_BYTES, ticket_for).pieces(0, len(data))
    except (ValueError, LookupError):  # let protobuf report what is damaged
        return data, {}
    return (b"".join(chunks_of(pieces)), aside) if aside else (data, {})


class Tickets:
    """Stores tickets while a model is written, and redeems them once it is serialized."""

    def __init__(self) -> None:
        self._mark = os.urandom(_TICKET_BYTES)
        self._tensors: dict[bytes, Tensor] = {}

    def store(self, tensor: Tensor, target: TensorProto) -> None:
        if tensor.raw is not None and tensor.proto is not None:
            target.CopyFrom(tensor.proto)
        elif tensor.proto is None and tensor.dtype != TensorProto.STRING and tensor.raw_bytes > KEPT_BYTES:
            store_header(tensor, target)
        else:
            return store_inline(tensor, target)
        target.raw_data = ticket = b"%b%d" % (self._mark, len(self._tensors))
        self._tensors[ticket] = tensor

    def redeemed(self, data: bytes) -> list[Piece]:
        """What protobuf would have made of the model with its weights."""
        if not self._tensors:
            return [data]
        return _Exchange(
            data,
            lambda start, end: data.find(self._mark, start, end) >= 0,
            lambda ticket: self._tensors[bytes(ticket)],
        ).pieces(0, len(data))
