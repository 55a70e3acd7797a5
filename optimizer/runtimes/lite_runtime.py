"""LiteRT on the CPU. A program that is `optimized` runs with XNNPACK, as LiteRT does by default."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from optimizer.errors import InputError
from optimizer.files.formats import TFLITE_LAYOUTS
from optimizer.ir.tensor import numpy_type
from optimizer.runtimes.runtime import CannotRun, Feeds, Io, Outputs, Program, Rejected, Runtime

_WORKER = Path(__file__).with_name("lite_worker.py")


def require_litert() -> None:
    if find_spec("ai_edge_litert") is None:
        raise InputError(
            'TFLite files need ai-edge-litert, which is not installed; `pip install ".[tflite]"` brings it'
        )


@dataclass(frozen=True, eq=False)
class LiteProgram(Program):
    """A .tflite file. Its `proto` holds only the inputs and outputs, as the caller names and types them."""

    path: Path = Path()
    # The name and type in the file, of those inputs and outputs that have others there.
    stand_ins: Mapping[str, tuple[str, int]] = field(default_factory=dict)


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
        sides, layouts = self._on_loaded("ports", {}, TFLITE_LAYOUTS)
        for ports, infos in zip(sides, (program.proto.graph.input, program.proto.graph.output), strict=True):
            for name, (kind, shape) in ports.items():
                dtype = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
                infos.append(helper.make_tensor_value_info(name, dtype, shape))
        return replace(program, io=_layouts(layouts))

    def require_loadable(self, title: str, path: Path) -> None:
        """Raises `CannotRun` unless the file allocates with XNNPACK and without, at its stated sizes."""
        program = LiteProgram(title, onnx.ModelProto(), None, path=path)
        self.load(program, threads=1)
        for name, stated, computed in self._on_loaded("resized", {}):
            raise CannotRun(f"LiteRT gives `{name}` the shape {computed}, where ONNX gives it {stated}")
        self.load(replace(program, optimized=True), threads=1)

    def _on_loaded(self, verb: str, feeds: Feeds, *more: Any) -> Any:
        program = self._loaded
        assert isinstance(program, LiteProgram)
        if not program.stand_ins:
            return super()._on_loaded(verb, feeds, *more)
        # The layout goes by the caller's names, so the base class must not see those of the file.
        moved = {n: a.transpose(program.io[n]) if n in program.io else a for n, a in feeds.items()}
        ran, answer = self._ask(program, verb, _as_in_file(moved, program), *more)
        if not ran:
            raise Rejected(answer)
        return _as_declared(answer, program) if verb == "run" else answer


def _layouts(stored: bytes) -> Io:
    try:
        io = json.loads(stored)
        return {name: perm for name, perm in io.items() if sorted(perm) == list(range(len(perm)))}
    except (ValueError, TypeError, AttributeError):  # none, or not ours after all
        return {}


def _as_in_file(feeds: Feeds, program: LiteProgram) -> Feeds:
    found = {}
    for name, array in feeds.items():
        own_name, dtype = program.stand_ins.get(name, (name, 0))
        found[own_name] = array.astype(numpy_type(dtype) if dtype else array.dtype, order="C")
        if array.dtype.kind in "iu" and not np.array_equal(found[own_name], array):
            raise Rejected(f"its input `{own_name}` is too narrow for these values")
    return found


def _as_declared(outputs: Outputs, program: LiteProgram) -> Outputs:
    return {
        info.name: outputs[program.stand_ins.get(info.name, (info.name,))[0]].astype(
            numpy_type(info.type.tensor_type.elem_type)
        )
        for info in program.proto.graph.output
    }
