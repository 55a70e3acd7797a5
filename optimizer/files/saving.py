"""Writes a model to disk."""

from __future__ import annotations

from pathlib import Path

from optimizer.files.atomic import StrPath, check_writable, replacing
from optimizer.files.writer import write_model
from optimizer.trace import Snapshot


def check_model_path(path: StrPath) -> None:
    check_writable(path)


def save(snapshot: Snapshot, path: Path) -> list[Path]:
    """Returns the files written: the model first, then any external data."""
    with replacing(path) as file:
        file.write(write_model(snapshot).SerializeToString())
    return [path]
