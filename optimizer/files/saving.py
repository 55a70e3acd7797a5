"""Writes a model to disk, with its weights in a second file where they must be."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import onnx
from google.protobuf.message import EncodeError
from onnx import TensorProto

from optimizer import limits
from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError
from optimizer.export.writer import write_model
from optimizer.files import data_files
from optimizer.files.atomic import StrPath, check_writable, drafting, is_stream, replacing
from optimizer.files.loading import TEXT_SUFFIXES
from optimizer.ir.graph import Graph
from optimizer.ir.tensor import Tensor
from optimizer.ir.to_proto import store_header, store_inline
from optimizer.ir.wire import Tickets, chunks_of, length_of

# Smaller tensors stay in the model: shape inference reads axes and pads, but never external data.
_LEAST_EXTERNAL_BYTES = 1024
_ROOM_FOR_NODES = 200 << 20
_TOO_LARGE = "the model is over 2 GB even without its weights; split it"
# A runtime can map a weight into memory only at such an offset.
_MAPPED_BYTES, _MAPPED_ALIGNMENT, _ALIGNMENT = 1 << 20, 1 << 16, 64


def check_model_path(path: StrPath) -> None:
    check_writable(path)
    if Path(path).suffix.lower() in TEXT_SUFFIXES:
        raise InputError(f"cannot write {path}: ONNX text would round the weights; name the output .onnx")


def check_spares_data(path: StrPath, graph: Graph) -> None:
    if Path(os.path.realpath(path)) in graph.data_files:
        raise InputError(f"cannot write {path}: it holds the weights of the input; choose another name")


def needs_data_file(snapshot: Snapshot) -> bool:
    """Whether the model came with external data, or has outgrown one file."""
    total = sum(tensor.raw_bytes for tensor in stored_tensors(snapshot) if _may_be_external(tensor))
    return total > (0 if snapshot.graph.data_files else limits.PROTOBUF_BYTES - _ROOM_FOR_NODES)


def stored_tensors(snapshot: Snapshot) -> Iterator[Tensor]:
    graph = snapshot.graph
    values = set(snapshot.outputs(graph.main))
    for node, inputs in snapshot.nodes.items():
        values.update(filter(None, inputs))
        for attribute in node.attrs.values():
            if isinstance(attribute, Tensor):
                yield attribute
        for body in node.bodies:
            values.update(snapshot.outputs(body))
    yield from (value.const for value in values if value.const and value.producer is None)
    yield from (t for t in (*graph.overridable.values(), *graph.held.values()) if isinstance(t, Tensor))


def _may_be_external(tensor: Tensor) -> bool:
    return tensor.dtype != TensorProto.STRING and tensor.raw_bytes >= _LEAST_EXTERNAL_BYTES


class DataWriter:
    """Streams weights into one file while the model is written, one piece in memory at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        import hashlib  # late, since it loads OpenSSL

        self._file = file
        self._end = 0
        self._hash = hashlib.sha256()
        self._offsets: dict[Tensor, int] = {}
        self._locations: list[onnx.StringStringEntryProto] = []

    def store(self, tensor: Tensor, target: TensorProto) -> None:
        if not _may_be_external(tensor):
            return store_inline(tensor, target)
        if tensor not in self._offsets:
            alignment = _MAPPED_ALIGNMENT if tensor.raw_bytes >= _MAPPED_BYTES else _ALIGNMENT
            self._write(bytes(-self._end % alignment))
            self._offsets[tensor] = self._end
            for chunk in tensor.chunks():
                self._write(chunk)
        store_header(tensor, target)
        target.data_location = TensorProto.EXTERNAL
        self._locations.append(target.external_data.add(key="location"))
        target.external_data.add(key="offset", value=str(self._offsets[tensor]))
        target.external_data.add(key="length", value=str(tensor.raw_bytes))

    def _write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._hash.update(chunk)
        self._end += len(chunk)

    def digest(self) -> str:
        return self._hash.hexdigest()

    def locate(self, name: str) -> None:
        """Tell all stored tensors what the file is called."""
        for entry in self._locations:
            entry.value = name


def serialized(model: onnx.ModelProto) -> bytes:
    try:
        return model.SerializeToString()
    except EncodeError:
        raise InputError(_TOO_LARGE) from None


class Saved(NamedTuple):
    written: list[Path]  # the model first, then any external data
    removed: list[Path]  # the data of the model that it replaced


def save(snapshot: Snapshot, path: Path) -> Saved:
    """The old model stays intact until the final rename, after which nothing can fail."""
    check_model_path(path)
    check_spares_data(path, snapshot.graph)
    old_data = data_files.named_by(path)
    written = [path]
    if needs_data_file(snapshot):
        written.append(_save_with_data(snapshot, path))
    else:
        _save_whole(snapshot, path)
    unneeded = [old for old in old_data if old.name != written[-1].name]
    return Saved(written, data_files.remove_unneeded(unneeded))


def _save_whole(snapshot: Snapshot, path: Path) -> None:
    tickets = Tickets()
    pieces = tickets.redeemed(serialized(write_model(snapshot, tickets.store)))
    if length_of(pieces) > limits.PROTOBUF_BYTES:
        raise InputError(_TOO_LARGE)
    with replacing(path) as file:
        file.writelines(chunks_of(pieces))


def _save_with_data(snapshot: Snapshot, path: Path) -> Path:
    if is_stream(path) or Path(os.path.realpath(path)).parent != Path(os.path.realpath(path.parent)):
        raise InputError(
            f"cannot write {path}: the weights need a file beside it; name a plain file, not a link"
        )
    with drafting(path) as model_draft, drafting(path) as data_draft:
        data = DataWriter(data_draft.file)
        model = write_model(snapshot, data.store)
        data_path = data_files.path_for(path, data.digest())
        data.locate(data_path.name)
        model_draft.file.write(serialized(model))
        model_draft.finish()
        is_new = not data_path.exists()
        try:
            data_draft.publish(data_path.name)
            model_draft.publish()
        except BaseException:
            if is_new:
                data_files.remove_unneeded([data_path])
            raise
    return data_path
