"""The models that come with passlens."""

from __future__ import annotations

import json
from pathlib import Path

from optimizer.errors import InputError
from viewer.page.resources import SAMPLES


def catalogue() -> list[dict[str, str]]:
    """The `name`, `title` and `lesson` of each sample. The first is what an empty command line opens."""
    return json.loads((SAMPLES / "samples.json").read_text(encoding="utf-8"))


def sample_path(name: str) -> Path:
    names = [sample["name"] for sample in catalogue()]
    if name not in names:
        raise InputError(f"there is no sample '{name}'; choose one of {', '.join(names)}")
    return SAMPLES / f"{name}.onnx"


def lesson_of(path: object) -> str:
    return next((each["lesson"] for each in catalogue() if SAMPLES / f"{each['name']}.onnx" == path), "")
