"""What the page needs to edit a node, and the command that repeats a run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from flask import request

from optimizer.errors import InputError
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint


@endpoint("editable-node")
def editable_node(session: Session) -> dict[str, Any]:
    """The name by which edits know the node of a `key`, and its attributes as loaded."""
    from optimizer.passes.edits.attributes import fields_of
    from optimizer.passes.edits.names import NodeNames

    trace, key = session.trace, request.args.get("key", 0, int)
    names = NodeNames(trace.at(0).sorted_nodes())
    if (node := next((each for each in names.nodes if each.key == key), None)) is None:
        raise InputError("a pass made this node, and edits apply to the model as loaded")
    fields = [each._asdict() for each in fields_of(node, trace.first_opset)]
    return {"name": names.of(node), "attributes": fields}


@endpoint("command")
def command(session: Session) -> dict[str, Any]:
    from viewer.runs.commands import Command

    is_tflite = session.options.back_end.file_format == "tflite"
    found = Command(session, Path(session.name).stem + (".tflite" if is_tflite else ".optimized.onnx"))
    return {"text": found.text, "notes": found.notes, "files": found.files}
