"""Names our data files after their contents, and removes those that no model needs any more.

Different data never gets the same name, so a model stays valid while it is being replaced.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from optimizer import limits
from optimizer.files.atomic import DRAFT_SUFFIX
from optimizer.files.loading import TEXT_SUFFIXES

_DIGITS = 12
_BLOCK_BYTES = 8 << 20


def path_for(model: Path, digest: str) -> Path:
    return model.with_name(f"{model.name}.{digest[:_DIGITS]}.data")


def named_by(model: Path) -> list[Path]:
    """The data files that an earlier save under this name left, and that the model still refers to."""
    ours = re.compile(rf"{re.escape(model.name)}\.[0-9a-f]{{{_DIGITS}}}\.data")
    with suppress(OSError):
        if model.is_file():
            return [p for p in model.parent.iterdir() if ours.fullmatch(p.name) and _mentions(model, p.name)]
    return []


def remove_unneeded(paths: list[Path]) -> list[Path]:
    """Returns the files removed. One stays if any model beside it, such as a renamed copy, may use it."""
    removed = []
    for path in paths:
        with suppress(OSError):
            if not any(
                _may_be_model(other) and _mentions(other, path.name) for other in path.parent.iterdir()
            ):
                path.unlink()
                removed.append(path)
    return removed


def _may_be_model(path: Path) -> bool:
    if not path.is_file() or path.suffix == DRAFT_SUFFIX:
        return False
    if path.stat().st_size > limits.PROTOBUF_BYTES:
        return False
    with path.open("rb") as file:
        # A model starts with its IR version, whatever the file is called.
        return path.suffix.lower() in (".onnx", *TEXT_SUFFIXES) or file.read(1) == b"\x08"


def _mentions(path: Path, name: str) -> bool:
    wanted, tail = os.fsencode(name), b""
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            if wanted in tail + block:
                return True
            tail = block[-len(wanted) :]
    return False
