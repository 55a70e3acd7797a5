"""A model and its external data as one zip archive, for a browser's single download or upload."""

from __future__ import annotations

import re
import zipfile
import zlib
from pathlib import Path

from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError, one_line
from optimizer.export.writer import write_model
from optimizer.files.atomic import StrPath, replacing
from optimizer.files.formats import foreign_format
from optimizer.files.loading import TEXT_SUFFIXES
from optimizer.files.saving import DataWriter, serialized

MOST_UNPACKED_BYTES = 64 << 30
_MOST_MEMBERS = 100_000
_MOST_INFLATION = 200  # weights hardly compress, so only a bomb unpacks to this many times its size


def pack(snapshot: Snapshot, path: StrPath, name: str) -> None:
    """Write an archive of the model `name` and its weights."""
    data_name = f"{name}.data"
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open(_member(data_name), "w", force_zip64=True) as member:
            data = DataWriter(member)
            model = write_model(snapshot, data.store)
        data.locate(data_name)
        archive.writestr(_member(name), serialized(model))


def _member(name: str) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)
    info.external_attr = 0o644 << 16
    return info


def unpack(archive_path: StrPath, folder: StrPath, most_bytes: int = MOST_UNPACKED_BYTES) -> Path:
    """Unpack into `folder`, and return the one model in it. `zipfile` makes no links, and none outside."""
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = [m for m in archive.infolist() if not m.filename.startswith("__MACOSX/")]
            room = min(most_bytes, max(1 << 30, _MOST_INFLATION * Path(archive_path).stat().st_size))
            if len(members) > _MOST_MEMBERS or sum(member.file_size for member in members) > room:
                raise InputError(
                    "the archive unpacks to too much; unpack it yourself, and open the model by path"
                )
            paths = list(dict.fromkeys(Path(archive.extract(member, folder)) for member in members))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError) as error:
        raise InputError(
            f"cannot unpack the archive ({one_line(error)}); pack it again as a plain zip"
        ) from None
    files = [path for path in paths if path.is_file()]
    if len(models := models_among(files)) != 1:
        raise not_one_model("the archive", models, [Path(archive_path), *files])
    return models[0]


def not_one_model(holder: str, models: list[Path], files: list[Path]) -> InputError:
    """Where one of `files` is a model of another format, that is the cause."""
    formats = (foreign_format(file, takes_zips=True) for file in files)
    foreign = None if models else next(filter(None, formats), None)
    found = f"{len(models)} models" if models else "no .onnx file"
    return InputError(
        foreign or f"{holder} holds {found}; give one model, with its external data if it has any"
    )


def models_among(files: list[Path]) -> list[Path]:
    """The .onnx files, or else those in ONNX text. A README.txt is neither."""
    files = [file for file in files if not file.name.startswith("._")]  # macOS adds one to each file
    return [file for file in files if file.suffix.lower() == ".onnx"] or list(filter(_is_onnx_text, files))


def _is_onnx_text(path: Path) -> bool:
    if path.suffix.lower() != ".txt":
        return path.suffix.lower() in TEXT_SUFFIXES
    with path.open("rb") as file:
        return re.search(rb"opset_import\s*:\s*\[", file.read(1 << 16)) is not None
