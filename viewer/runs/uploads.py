"""Files that the page sends: each batch goes to a folder of its own, as a stream."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from optimizer.errors import InputError
from optimizer.files.bundle import models_among, not_one_model, unpack
from viewer.runs.samples import sample_path

UPLOAD_LIMIT = 16 * 10**9  # bytes per batch, and again once unpacked
KEPT_UPLOADS = 32


class Uploads:
    def __init__(self) -> None:
        self._folders: dict[str, tempfile.TemporaryDirectory[str]] = {}
        self._sizes: dict[str, int] = {}
        self._lock = threading.Lock()

    def create(self) -> str:
        id = secrets.token_hex(8)
        with self._lock:
            self._folders[id] = tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True)
            self._sizes[id] = 0
            if len(self._folders) > KEPT_UPLOADS:
                self._discard(next(iter(self._folders)))
        return id

    def folder(self, id: str) -> Path:
        if id not in self._folders:
            raise InputError("the server no longer has this upload; send the files again")
        return Path(self._folders[id].name).resolve()

    def write(self, id: str, name: str, stream: IO[bytes], size: int) -> None:
        folder = self.folder(id)
        if Path(name).name != name or name in ("", "..") or not name.isprintable():
            raise InputError(f"{name!r} is no plain file name; rename the file")
        self._sizes[id] += size
        if self._sizes[id] > UPLOAD_LIMIT:
            raise InputError(f"an upload may hold at most {UPLOAD_LIMIT // 10**9} GB; open the model by path")
        try:
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(stream, file, 1 << 20)
        except OSError as error:
            raise InputError(f"cannot store '{name}': {error.strerror}; open the model by path") from error

    def model(self, id: str) -> Path:
        """The one model among the files, or in the zip."""
        folder = self.folder(id)
        files = sorted(path for path in folder.iterdir() if path.is_file())
        archives = [path for path in files if path.suffix.lower() == ".zip"]
        models = models_among(files) or archives or (files if len(files) == 1 else [])
        if len(models) != 1:
            raise not_one_model("the upload", models, files)
        if models != archives:
            return models[0]
        model = unpack(archives[0], tempfile.mkdtemp(prefix="passlens-", dir=folder), UPLOAD_LIMIT)
        archives[0].unlink()
        return model

    def close(self) -> None:
        with self._lock:
            for id in list(self._folders):
                self._discard(id)

    def _discard(self, id: str) -> None:
        self._folders.pop(id).cleanup()
        del self._sizes[id]


def is_upload(path: Path) -> bool:
    """Also once its folder has been discarded."""
    temporary = Path(tempfile.gettempdir()).resolve()
    return any(each.parent == temporary and each.name.startswith("passlens-") for each in path.parents)


def chosen_model(uploads: Uploads, choice: Mapping[str, Any]) -> Path:
    """The file behind a choice on the page: `{"upload": id}`, `{"sample": name}` or `{"path": text}`."""
    if "upload" in choice:
        return uploads.model(str(choice["upload"]))
    if "sample" in choice:
        return sample_path(str(choice["sample"]))
    if not (text := str(choice.get("path", "")).strip().strip("\"'")):
        raise InputError("no model was named; type the path of an .onnx file")
    if "\0" in text:
        raise InputError(f"{text!r} is no path; type the path of an .onnx file")
    return Path(os.path.expanduser(text))  # Path.expanduser raises for an unknown user
