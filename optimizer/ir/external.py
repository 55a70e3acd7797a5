"""External data: found only inside the model's folder, and read only on demand."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from optimizer.errors import InputError
from optimizer.ir.tensor import Array, Tensor, array_in
from optimizer.ir.validation import check_header, check_tensor

# An open file outlives its name, so a result can still be read after it was saved over its own input.
# Some exporters write a file per tensor, and a process may open only so many.
_MOST_OPEN_FILES = 32


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class _DataFile:
    def __init__(self, path: Path, hold_open: bool) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._held: BinaryIO | None = None
        if hold_open:
            self._held = path.open("rb")
            weakref.finalize(self, self._held.close)
        status = path.stat()
        self.size, self._identity = status.st_size, _identity(status)

    @contextmanager
    def _at(self, offset: int) -> Iterator[Any]:
        try:
            with self._lock if self._held else self.path.open("rb") as opened:
                file: Any = self._held or opened
                file.seek(offset)
                yield file
                if _identity(os.fstat(file.fileno())) != self._identity:
                    raise InputError(f"{self.path} has changed since the model was opened; open it again")
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}; open the model again") from error

    def chunks(self, offset: int, length: int, size: int) -> Iterator[bytes]:
        for start in range(0, length, size):
            with self._at(offset + start) as file:
                chunk = file.read(min(size, length - start))
            yield chunk

    def array(self, offset: int, length: int) -> Array:
        array = np.empty(length, np.uint8)
        with self._at(offset) as file:
            file.readinto(array)
        return array


def blob_store(model: Path) -> Path | None:
    """The Hugging Face cache keeps all files of a repository in `blobs`, and gives out links to them."""
    real = Path(os.path.realpath(model))
    return real.parent if model.is_symlink() and real.parent.name == "blobs" else None


def without_links(model: ModelProto, folder: Path, files: Sequence[Path]) -> tuple[ModelProto, Path]:
    """The model, with paths from a folder that contains its data `files`. onnxruntime follows no link out."""
    if all(file.is_relative_to(folder) for file in files):
        return model, folder
    top, copy = Path(os.path.commonpath([folder, *files])), deepcopy(model)
    for tensor in _external_tensors(copy):
        for entry in tensor.external_data:
            if entry.key == "location" and (real := Path(os.path.realpath(folder / entry.value))) in files:
                entry.value = real.relative_to(top).as_posix()
    return copy, top


def with_weights(model: ModelProto, aside: Mapping[bytes, memoryview]) -> ModelProto:
    """The model as in the file, with its weights in place of the tickets; see `wire`."""
    if not aside:
        return model
    copy = deepcopy(model)
    _put_back(copy, aside)
    return copy


def _put_back(message: Any, aside: Mapping[bytes, memoryview]) -> None:
    for tensor in _tensors(message) if aside else ():
        if raw := aside.get(tensor.raw_data):
            tensor.raw_data = bytes(raw)


def _external_tensors(message: Any) -> Iterator[TensorProto]:
    return (tensor for tensor in _tensors(message) if tensor.data_location == TensorProto.EXTERNAL)


def _tensors(message: Any) -> Iterator[TensorProto]:
    stack = [message]
    while stack:
        part = stack.pop()
        if not isinstance(part, TensorProto):
            for field, value in part.ListFields():
                if field.message_type is not None:
                    stack += [value] if isinstance(value, Message) else value
        else:
            yield part


class TensorSource:
    """Makes the tensors of one model. Without a folder, external data is refused."""

    def __init__(
        self,
        folder: Path | None = None,
        blobs: Path | None = None,
        aside: dict[bytes, memoryview] | None = None,
    ) -> None:
        self.folder = folder
        self.aside = aside or {}
        self._blobs = blobs  # the one place outside the folder to which a link in it may lead
        self._files: dict[str, _DataFile] = {}
        self._shared: dict[tuple[object, ...], Tensor] = {}

    @property
    def data_files(self) -> list[Path]:
        return [file.path for file in self._files.values()]

    def tensor(self, proto: TensorProto, name: str) -> Tensor:
        if proto.data_type == TensorProto.STRING or proto.data_location == TensorProto.EXTERNAL:
            _put_back(proto, self.aside)  # its `raw_data` means nothing
        if proto.data_location != TensorProto.EXTERNAL:
            raw = self.aside.get(proto.raw_data) if self.aside else None
            check_tensor(proto, name, raw)
            return Tensor.from_raw(proto, raw) if raw else Tensor.from_proto(proto)
        check_header(proto, name)
        entries = {entry.key: entry.value for entry in proto.external_data}
        file = self._file(entries.get("location", ""), name)
        offset = _number(entries.get("offset", "0"), name)
        key = (file, offset, proto.data_type, *proto.dims)
        if key not in self._shared:  # tied weights stay one
            self._shared[key] = _lazy_tensor(proto, file, offset)
        length = self._shared[key].raw_bytes
        is_text = proto.data_type == TensorProto.STRING
        if is_text or _number(entries.get("length", "0"), name) not in (0, length):
            raise InputError(f"the data of tensor '{name}' does not fit its sizes; export the model again")
        if offset + length > file.size:
            raise InputError(f"the external data {file.path} is cut short at tensor '{name}'; copy it again")
        return self._shared[key]

    def absorb(self, message: Any) -> None:
        """Read all external data under a message into it. For the parts that are copied as they are."""
        _put_back(message, self.aside)
        for part in _external_tensors(message):
            part.raw_data = b"".join(self.tensor(part, part.name).chunks())
            part.ClearField("data_location")
            part.ClearField("external_data")

    def _file(self, location: str, name: str) -> _DataFile:
        if location in self._files:
            return self._files[location]
        if not isinstance(location, str) or not location or "\0" in location:
            raise InputError(f"tensor '{name}' names no file for its external data; export the model again")
        if self.folder is None:
            raise InputError(
                f"tensor '{name}' has its data in another file, '{location}'; pass the model's path instead"
            )
        named = self.folder / location
        path = Path(os.path.realpath(named))
        link_folder = Path(os.path.realpath(named.parent))
        is_blob = path.parent == self._blobs and link_folder.is_relative_to(self.folder)
        if os.path.isabs(location) or not (is_blob or path.is_relative_to(self.folder)):
            raise InputError(
                f"the external data '{location}' lies outside the model's folder, or links to a file that "
                "does; put a copy beside the model"
            )
        if not os.path.isfile(path):
            raise InputError(f"the external data '{location}' is missing; put that file beside the model")
        try:
            self._files[location] = _DataFile(path, hold_open=len(self._files) < _MOST_OPEN_FILES)
        except OSError as error:
            raise InputError(f"cannot read the external data {path}: {error.strerror}") from error
        return self._files[location]


def _number(text: str, name: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InputError(f"tensor '{name}' has {text!r} as an offset or length; export the model again")
    return int(text)


def _lazy_tensor(proto: TensorProto, file: _DataFile, offset: int) -> Tensor:
    dtype, shape = proto.data_type, tuple(proto.dims)

    def read() -> Array:
        return array_in(file.array(offset, length), dtype, shape)

    tensor = Tensor(dtype, shape, read, stream=lambda size: file.chunks(offset, length, size))
    tensor.header, length = proto, tensor.raw_bytes
    return tensor
