"""Folds constants in a child process, for a server that must outlive a crash of onnxruntime."""

from __future__ import annotations

import threading

import onnx

from optimizer.builders import kernels
from optimizer.ir.tensor import Array
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import Feeds, Program


class IsolatedFolding:
    """In force until it is closed. The child starts when a node needs it, and anew after a crash."""

    def __init__(self) -> None:
        self._closing = threading.Event()
        self._runtime = OnnxRuntime(self._closing)
        self._lock = threading.Lock()
        kernels.RUNNERS.append(self._run)

    def _run(self, model: onnx.ModelProto, feeds: Feeds) -> list[Array]:
        program = Program("a constant", model, None)
        with self._lock:
            self._runtime.load(program, threads=1)
            return list(self._runtime.run(program, feeds).values())

    def close(self) -> None:
        kernels.RUNNERS.remove(self._run)
        self._closing.set()
        with self._lock:
            self._runtime.close()
