"""Opens a model from a path or a message."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from optimizer import limits
from optimizer.engine.options import Options
from optimizer.errors import InputError, one_line
from optimizer.files.formats import foreign_format
from optimizer.ir.external import TensorSource, blob_store
from optimizer.ir.from_proto import read_model
from optimizer.ir.graph import Graph
from optimizer.ir.validation import nested_too_deep
from optimizer.ir.wire import set_aside

Source = str | os.PathLike[str] | onnx.ModelProto

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")

# What a file that protobuf cannot read most likely is, by its first bytes.
_LOOKALIKES = {
    b"\x08": "is cut short or damaged; copy or export it again",
    b"version https://git-lfs": "is only a Git LFS pointer; fetch the model with `git lfs pull`",
    b"<": "is not an ONNX model; if it is ONNX text, name it .onnxtxt",
    b"": "is not an ONNX model; give an .onnx file, or ONNX text named .onnxtxt",
}


def load(source: Source, options: Options) -> Graph:
    """External data is read later, on demand, and only from inside the model's folder."""
    if isinstance(source, onnx.ModelProto):
        own = onnx.ModelProto()
        own.CopyFrom(source)  # the caller may go on to change theirs
        return _read(own, options, TensorSource())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        return _load_file(path, options)
    except InputError as error:
        # Only now, since an ONNX model may start with nearly any bytes.
        raise InputError(foreign_format(path) or str(error)) from None


def _load_file(path: Path, options: Options) -> Graph:
    proto, aside = _parse(path)
    folder = Path(os.path.realpath(path.parent))
    tensors = TensorSource(folder, blob_store(path), aside)
    try:
        return _read(proto, options, tensors)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def _read(proto: onnx.ModelProto, options: Options, tensors: TensorSource) -> Graph:
    # TFLite has no input with a default.
    freezes = options.freeze_initializers or options.back_end.file_format == "tflite"
    graph = read_model(proto, freezes, tensors)
    if options.cut_from or options.cut_to:
        from optimizer.files.cutting import cut_model

        removed = cut_model(graph, options)
        graph = read_model(proto, freezes, tensors)
        graph.cut_inputs, graph.uncut_inputs = removed
    return graph


def _parse(path: Path) -> tuple[onnx.ModelProto, dict[bytes, memoryview]]:
    data = _contents(path)
    if path.suffix.lower() in TEXT_SUFFIXES:
        return _parse_text(data, path.name), {}
    data, aside = set_aside(data)
    try:
        return onnx.ModelProto.FromString(data), aside
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise InputError(f"{path.name}: {nested_too_deep()}") from None
        verdict = next(text for start, text in _LOOKALIKES.items() if data.startswith(start))
        raise InputError(f"{path.name} {verdict}") from None


def _contents(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a file; name the model itself")
        if not status.st_size:
            raise InputError(f"{path.name} is empty; copy or export it again")
        if status.st_size > limits.PROTOBUF_BYTES:
            raise InputError(
                f"{path.name} is over 2 GB, which no .onnx file can be; export it with external data"
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def _parse_text(data: bytes, name: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text; if it is a binary model, name it .onnx") from None
    except onnx.parser.ParseError as error:
        lines = error.args[0].decode(errors="replace").splitlines()
        where = re.search(r"line: \d+", lines[0])
        place = f", {where[0].replace(':', '')}" if where else ""
        raise InputError(f"{name}{place}: this is not ONNX text: {lines[-1][:200]}") from None
    except (DecodeError, ValueError, IndexError, TypeError, RuntimeError) as error:  # from the parser's C++
        raise InputError(f"{name} is not ONNX text: {one_line(error)}") from None
