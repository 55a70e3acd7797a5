"""Writes a file whole or not at all: under a temporary name first, then renamed into place."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from optimizer.errors import InputError

StrPath = str | os.PathLike[str]

DRAFT_SUFFIX = ".passlens-draft"
_ABANDONED_AFTER = 3600  # seconds without a write; only a killed process leaves a draft behind


def is_stream(path: StrPath) -> bool:
    """Whether this is something like /dev/stdout, which must be written to and never replaced."""
    if os.fspath(path) in ("/dev/stdout", "/dev/stderr"):  # links, perhaps to a file that the shell opened
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def check_writable(path: StrPath) -> None:
    """Fails early, before any long work, if the path cannot be written."""
    target = Path(os.path.realpath(path))
    if os.path.isdir(target) or os.fspath(path).endswith(os.sep):
        raise InputError(f"cannot write {path}: it is a folder; name a file in it")
    if is_stream(path):
        return
    if not os.path.isdir(target.parent):
        raise InputError(f"cannot write {path}: there is no folder {target.parent}; create it first")
    if not os.access(target.parent, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise InputError(f"cannot write {path}: it is read-only; choose another place")


@contextmanager
def _explained(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "free some space" if full else "choose another place"
        raise InputError(f"cannot write {path}: {error.strerror or error}; {advice}") from error


class Draft:
    """A temporary file beside `target`. It takes the permissions of the file that it replaces."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self._path = target.with_name(f".{os.urandom(6).hex()}{DRAFT_SUFFIX}")

    def open(self) -> None:
        self.file: BinaryIO = open(self._path, "xb")  # noqa: SIM115 (`drafting` closes it)
        with suppress(OSError):
            self._path.chmod(stat.S_IMODE(self.target.stat().st_mode))

    def finish(self) -> None:
        """Put all bytes on the disk. After this, nothing is left that could run out of space."""
        if not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()

    def publish(self, name: str = "") -> Path:
        self.finish()
        path = self.target.with_name(name or self.target.name)
        os.replace(self._path, path)
        return path

    def discard(self) -> None:
        with suppress(OSError, AttributeError):
            self.file.close()
        self._path.unlink(missing_ok=True)


@contextmanager
def drafting(path: StrPath) -> Iterator[Draft]:
    """A draft that vanishes unless it is published. A symbolic link is written through."""
    check_writable(path)
    draft = Draft(Path(os.path.realpath(path)))
    with _explained(path):
        _remove_abandoned(draft.target.parent)
        try:
            draft.open()
            yield draft
        finally:
            draft.discard()


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A binary file that becomes `path` if the block ends without an exception."""
    if is_stream(path):
        with _explained(path), open(path, "ab") as stream:
            yield stream
    else:
        with drafting(path) as draft:
            yield draft.file
            draft.publish()


def write_text(path: StrPath, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _remove_abandoned(folder: Path) -> None:
    for draft in folder.glob(f".*{DRAFT_SUFFIX}"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                draft.unlink()
