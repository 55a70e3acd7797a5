"""Writes a model to disk."""

from __future__ import annotations

from pathlib import Path

from optimizer.files.writer import write_model
from optimizer.trace import Snapshot


def save(snapshot: Snapshot, path: Path) -> list[Path]:
    """Returns the files written: the model first, then any external data."""
    path.write_bytes(write_model(snapshot).SerializeToString())
    return [path]
