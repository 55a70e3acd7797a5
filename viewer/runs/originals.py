"""The model that runs start from, as it was when it was opened."""

from __future__ import annotations

import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import onnx

from optimizer.engine.options import Options
from optimizer.errors import InputError
from optimizer.files.loading import load
from optimizer.ir.graph import Graph

LARGEST_COPIED = 100 * 10**6  # bytes


class _Stamp(NamedTuple):
    inode: int
    size: int
    written: int
    touched: int  # ctime, which unlike mtime cannot be set back


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Original:
    """A small model is copied when it is first read. A larger one is refused once it changes on disk."""

    def __init__(self, given: Path | onnx.ModelProto) -> None:
        self.given = given
        self.name = given.name if isinstance(given, Path) else f"{given.graph.name or 'model'}.onnx"
        self._stamps: dict[Path, _Stamp | None] = {}  # of the model, then of its external data
        self._copy: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    @property
    def is_outdated(self) -> bool:
        """Whether opening the same path would now give another model."""
        return any(_stamp(path) not in (stamp, None) for path, stamp in self._stamps.items())

    def source(self) -> Path | onnx.ModelProto:
        """Where these bytes can be read. Whoever reads them calls `require_unchanged` afterwards."""
        self.require_unchanged()
        return Path(self._copy.name, self.name) if self._copy else self.given

    def load(self, options: Options) -> Graph:
        with self._lock:
            if isinstance(self.given, Path) and not self._stamps:
                return self._load_first(self.given, options)
        try:
            return load(self.source(), options)
        finally:
            self.require_unchanged()

    def require_unchanged(self) -> None:
        if not self._copy:
            self._require(list(self._stamps))

    def require_data(self) -> None:
        """For onnxruntime, which opens external data by its name."""
        self._require(list(self._stamps)[1:])

    def require_open_data(self) -> None:
        """For a graph in memory: it holds its data files open, so only writing into them harms it."""
        data = list(self._stamps.items())[1:]
        self._require(
            [path for path, old in data if old and (now := _stamp(path)) and now.inode == old.inode]
        )

    def _require(self, paths: list[Path]) -> None:
        for path in paths:
            if (now := _stamp(path)) != self._stamps[path]:
                fate = "has changed on disk" if now else "has been moved or deleted"
                raise InputError(f"{path.name} {fate} since this run read it; open the model again")

    def _load_first(self, path: Path, options: Options) -> Graph:
        stamp = _stamp(path)
        graph = load(path, options)
        copy = None
        if stamp and stamp.size <= LARGEST_COPIED and not graph.data_files:
            with suppress(OSError):  # without room for it, the model counts as a large one
                folder = tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True)
                shutil.copyfile(path, Path(folder.name, self.name))
                copy = folder
        if _stamp(path) != stamp:
            raise InputError(f"{self.name} changed while it was being read; open it again")
        self._copy = copy
        self._stamps = {path: stamp} | {each: _stamp(each) for each in graph.data_files}
        return graph

    def close(self) -> None:
        if self._copy:
            self._copy.cleanup()
