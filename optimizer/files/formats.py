"""Recognizes other file formats by their contents, and says how to convert them to ONNX."""

from __future__ import annotations

import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from optimizer.errors import InputError

TFLITE_LAYOUTS = "passlens.io"  # the key of the metadata that holds the report's `io`
TFLITE_TOO_LARGE = (
    "cannot write TFLite: the model is past the format's 2 GB; "
    "split it with --cut-from and --cut-to, or halve float32 weights with --precision float16"
)

_HEAD_BYTES = 1 << 16
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"  # of a protobuf field
_FLATBUFFER = rb"..\0\0"  # the offset of its root, which its identifier follows

_SAVED_MODEL = "a TensorFlow SavedModel", "convert it with `python -m tf2onnx.convert --saved-model FOLDER`"
_ZIP = "a zip archive", "unpack it, and give the .onnx file in it"
_KERAS = "load it in Keras, and export it with `model.export(path, format='onnx')`"
_TORCH = "load it in PyTorch, and export it with `torch.onnx.export`"

_BY_START = {
    _FLATBUFFER + rb"TFL3": (
        "a TFLite model",
        "give the .onnx file that it was made from, or convert it with "
        "`python -m tf2onnx.convert --tflite FILE`",
    ),
    _FLATBUFFER + rb"ORTM": (
        "a model in onnxruntime's ORT format",
        "give the .onnx file that it was made from",
    ),
    rb"\x89HDF\r\n": ("an HDF5 file, as TensorFlow's Keras saves them", _KERAS),
    rb"\x1f\x8b": ("a gzip file", "unpack it with `gunzip`, or with `tar -xf` if it is a .tar.gz"),
    rb"\xfd7zXZ|BZh[1-9]|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar": ("an archive", "unpack it first"),
    rb"GGUF": ("a GGUF model", "export the model that it was made from to ONNX"),
    rb'.{4}\0{4}\{\s*["}]': (
        "a safetensors file, with weights and no graph",
        "export the model with `optimum-cli export onnx` or `torch.onnx.export`",
    ),
    rb"\x80[\x02-\x05](?:\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46": ("a PyTorch checkpoint", _TORCH),
    rb"\x80[\x02-\x05]": (
        "a Python pickle, such as a PyTorch checkpoint",
        "load it in the library that saved it, and export it to ONNX",
    ),
    rb"\x08\x01\x12" + _LENGTH + rb"[\x0a\x12]|\s*saved_model_schema_version": _SAVED_MODEL,
    # A node comes first, and some node has one of the attributes or operators that every such graph has.
    rb"\x0a" + _LENGTH + rb"\x0a.*?(?:\x0a\x05dtype\x12|\x0a\x01T\x12\x02\x30|\x12\x0bPlaceholder)"
    rb"|\s*node\s*\{\s*name:[^{}]*\bop:": (
        "a TensorFlow GraphDef",
        "convert it with `python -m tf2onnx.convert --graphdef FILE --inputs … --outputs …`",
    ),
}
_BY_MEMBER = {
    "constants.pkl": ("a PyTorch model in TorchScript", _TORCH),
    "data.pkl": ("a PyTorch checkpoint", _TORCH),
    "archive_format": ("a PyTorch exported program", _TORCH),
    "model.weights.h5": ("a Keras (TensorFlow) model", _KERAS),
}


def is_tflite(path: object) -> bool:
    """Whether a file of that name is to be one."""
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(".tflite")


def require_tflite_file(path: Path) -> None:
    try:
        if not path.is_file():
            path.stat()
            raise InputError(f"{path} is not a file; name the model itself")
        with path.open("rb") as file:
            head = file.read(8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if head[4:] != b"TFL3":
        raise InputError(f"{path.name} is not a TFLite file; if it is an ONNX model, name it .onnx")


def foreign_format(path: Path, takes_zips: bool = False) -> str | None:
    """A sentence about a file or folder that did not load, or None where it is of no format that we know."""
    found = None
    with suppress(OSError):
        if path.is_dir():
            found = _SAVED_MODEL if any(path.glob("saved_model.pb*")) else None
        elif path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            starts = (kind for start, kind in _BY_START.items() if re.match(start, head, re.DOTALL))
            found = _zipped(path) if head.startswith(b"PK\x03\x04") else next(starts, None)
    if takes_zips and found == _ZIP:
        return None
    return found and f"{path.name or path} is {found[0]}, not an ONNX model; {found[1]}"


def _zipped(path: Path) -> tuple[str, str]:
    names = set()
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        names = {PurePosixPath(name).name for name in archive.namelist()}
    kinds = (kind for member, kind in _BY_MEMBER.items() if member in names)
    return next(kinds, _ZIP)
