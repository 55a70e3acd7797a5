"""Downloads. Each is written first and fetched afterwards, so that a failure can be told in words."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

from flask import request

from optimizer.errors import InputError
from viewer.page.share import html_of
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint


@endpoint("export", method="POST")
def export(session: Session) -> dict[str, Any]:
    wish = request.get_json()
    asked_for = session.id
    session.result()
    if session.id != asked_for:
        raise InputError(
            "the run was cancelled, so nothing was exported; press Export again for what is shown"
        )
    stem = re.sub(r"[^\w.+ -]", "_", Path(session.name).stem)[:100]
    file = tempfile.TemporaryFile()  # noqa: SIM115 - the download closes it
    try:
        if wish.get("kind") == "report":
            name = f"{stem}.report.json"
            file.write(json.dumps(session.result().report(), indent=1).encode())
        elif wish.get("kind") == "page":
            name = f"{stem}.passlens.html"
            place = wish.get("place") if isinstance(wish.get("place"), dict) else None
            file.write(html_of(session, place, with_values=wish.get("values") is True).encode())
        else:
            name = _write_model(session, stem, wish.get("step"), wish.get("onnx") is True, file)
    except OSError as error:
        raise InputError(f"cannot export: {error.strerror}; free some temporary disk space") from error
    return {"ticket": session.sessions.downloads.offer(file, name), "name": name}


def _write_model(session: Session, stem: str, step: Any, as_onnx: bool, out: IO[bytes]) -> str:
    """The model itself, or a zip where it has external data. The final one has its target's format."""
    result = session.result()
    if step is not None and (type(step) is not int or not 0 <= step <= len(result.steps)):
        raise InputError(f"there is no step {step}; the run has steps 0 to {len(result.steps)}")
    is_tflite = result.options.back_end.file_format == "tflite" and step is None and not as_onnx
    stem += "" if is_tflite else ".optimized" if step is None else f".step{step}"
    session.original.require_open_data()
    with tempfile.TemporaryDirectory(prefix="passlens-") as folder:
        if is_tflite:
            result.save(path := Path(folder) / f"{stem}.tflite")
        elif result.needs_data_file:
            result.save_zip(path := Path(folder) / f"{stem}.zip", f"{stem}.onnx", step)
        else:
            result.save(path := Path(folder) / f"{stem}.onnx", step)
        session.original.require_open_data()
        with path.open("rb") as stream:
            shutil.copyfileobj(stream, out, 1 << 20)
    return path.name
