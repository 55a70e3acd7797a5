"""Opens a model from a path or a message."""

from __future__ import annotations

import os
from pathlib import Path

import onnx

from optimizer.files.reader import read_model
from optimizer.graph import Graph
from optimizer.options import Options

Source = str | os.PathLike[str] | onnx.ModelProto


def load(source: Source, options: Options) -> Graph:
    if isinstance(source, onnx.ModelProto):
        return read_model(source, options)
    return read_model(onnx.load(Path(source)), options)
