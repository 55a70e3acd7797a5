"""LiteRT on the CPU. A program that is `optimized` runs with XNNPACK, as LiteRT does by default."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from optimizer.errors import InputError
from optimizer.files.formats import TFLITE_LAYOUTS
from optimizer.runtimes.runtime import CannotRun, Io, Program, Runtime

_WORKER = Path(__file__).with_name("lite_worker.py")


def require_litert() -> None:
    if find_spec("ai_edge_litert") is None:
        raise InputError(
            'TFLite files need ai-edge-litert, which is not installed; `pip install ".[tflite]"` brings it'
        )


@dataclass(frozen=True, eq=False)
class LiteProgram(Program):
    """A .tflite file. Its `proto` holds only the inputs and outputs."""

    path: Path = Path()
    has_float16: bool = False


class LiteRuntime(Runtime):
    name = "LiteRT"

    def worker(self) -> Path:
        return _WORKER

    def serialized(self, program: Program) -> bytes:
        assert isinstance(program, LiteProgram)
        return os.fsencode(program.path.absolute())

    def open(self, title: str, path: Path) -> LiteProgram:
        """With the ports that the file declares, and the changes of layout that we noted in it."""
        program = LiteProgram(title, onnx.ModelProto(ir_version=8), None, path=path)
        self.load(program, threads=1)
        sides, types, layouts = self._on_loaded("ports", {}, TFLITE_LAYOUTS)
        for ports, infos in zip(sides, (program.proto.graph.input, program.proto.graph.output), strict=True):
            for name, (kind, shape) in ports.items():
                dtype = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
                infos.append(helper.make_tensor_value_info(name, dtype, shape))
        return replace(program, io=_layouts(layouts), has_float16="float16" in types)

    def require_loadable(self, title: str, path: Path) -> None:
        """Raises `CannotRun` unless the file allocates with XNNPACK and without, at its stated sizes."""
        program = LiteProgram(title, onnx.ModelProto(), None, path=path)
        self.load(program, threads=1)
        for name, stated, computed in self._on_loaded("resized", {}):
            raise CannotRun(f"LiteRT gives `{name}` the shape {computed}, where ONNX gives it {stated}")
        self.load(replace(program, optimized=True))
        self._on_loaded("start", {})


def _layouts(stored: bytes) -> Io:
    try:
        io = json.loads(stored)
        return {name: perm for name, perm in io.items() if sorted(perm) == list(range(len(perm)))}
    except (ValueError, TypeError, AttributeError):  # none, or not ours after all
        return {}
