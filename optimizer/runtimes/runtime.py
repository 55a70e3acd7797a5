"""The interface for running a model in a child process, so that a crash or a hang costs only the check.

A runtime is a subclass of `Runtime` and a worker script. The worker reads pickled `(verb, *arguments)` for
the verbs open, run, time and profile, and answers each with `(True, result)` or `(False, message)`.
"""

from __future__ import annotations

import pickle
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx

from optimizer.engine.trace import Snapshot
from optimizer.export.writer import write_model
from optimizer.files.saving import needs_data_file, save
from optimizer.ir.external import with_weights, without_links
from optimizer.ir.graph import Graph
from optimizer.ir.tensor import Array

Feeds = dict[str, Array]
Outputs = dict[str, Any]  # arrays, or lists and dicts for sequences and maps
Io = Mapping[str, Sequence[int]]  # inputs and outputs with new = transpose(old, perm)
_Self = TypeVar("_Self", bound="Runtime")

PATIENCE_SECONDS = 600.0
# Error codes, and the C++ file and function that raised.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ (?:[^()']*\(.*?\)(?: const)?|\w+) "
)


class CannotRun(Exception):
    """The check cannot be made. The message is one line: why, and what to do."""


class Rejected(CannotRun):
    """The model loads, but fails on these inputs."""


class _Cancelled(Exception):
    """Becomes `CannotRun` only on leaving the `with` block, so that no handler inside blames the model."""


@dataclass(frozen=True, eq=False)
class Program:
    """A model as the runtime gets it."""

    title: str  # how sentences refer to it
    proto: onnx.ModelProto
    folder: Path | None  # where its external data lies
    io: Io = field(default_factory=dict)  # the caller's feeds and outputs stay in the original layout
    tensors: Sequence[str] = ()  # of the main graph, to return beside its outputs
    optimized: bool = False  # whether the runtime's own optimizer is on
    source: Snapshot | None = None  # a temporary `folder` lives as long as this does


def program_of(title: str, graph: Graph) -> Program:
    """The model as it was loaded."""
    model = with_weights(graph.proto, graph.aside)
    if graph.folder is None:
        return Program(title, model, None)
    return Program(title, *without_links(model, graph.folder, graph.data_files))


def program_at(title: str, model: Snapshot) -> Program:
    """The model as it was loaded, or as the edits up to a step have left it."""
    if not model.position:
        return program_of(title, model.graph)
    if not needs_data_file(model):
        return Program(title, write_model(model), None)
    folder = Path(tempfile.mkdtemp(prefix="passlens-"))
    weakref.finalize(model, shutil.rmtree, folder, ignore_errors=True)
    path = save(model, folder / "model.onnx").written[0]
    return Program(title, onnx.load(path, load_external_data=False), folder, source=model)


class Runtime(ABC):
    """One child process, which holds the model that it ran last."""

    name: str

    def __init__(self, cancel: threading.Event | None = None, patience: float | None = None) -> None:
        self._patience = patience or PATIENCE_SECONDS  # for one load or one run
        self._cancel = cancel or threading.Event()
        self._child: subprocess.Popen[bytes] | None = None
        self._loaded: Program | None = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close()
        if isinstance(error, _Cancelled):
            raise CannotRun(str(error)) from None

    @abstractmethod
    def worker(self) -> Path:
        """The script of the child. It is run by path, so no module beside it may be named like a library."""

    @abstractmethod
    def serialized(self, program: Program) -> bytes:
        """The model as the worker opens it, with `program.tensors` among its outputs."""

    def close(self) -> None:
        child, self._child, self._loaded = self._child, None, None
        if child is not None:
            child.kill()
            with suppress(OSError), child:  # closes the pipes and waits
                pass

    def load(self, program: Program, threads: int = 0, profiled: bool = False) -> None:
        """Start afresh, which also rewinds the model's random generators."""
        self._loaded = None
        folder = str(program.folder.resolve()) if program.folder else ""
        loaded, error = self._ask(
            program, "open", self.serialized(program), folder, program.optimized, threads, profiled
        )
        if not loaded:
            raise CannotRun(f"{self.name} cannot load {program.title}: {gist(error)}")
        self._loaded = program

    def run(self, program: Program, feeds: Feeds) -> Outputs:
        if self._loaded is not program:
            self.load(program)
        undo = {name: np.argsort(perm).tolist() for name, perm in program.io.items()}
        return transposed(self._on_loaded("run", feeds), undo)

    def time(self, feeds: Feeds, runs: int) -> float:
        """The seconds of one run of the loaded model."""
        return self._on_loaded("time", feeds, runs)

    def profile(self, program: Program, feeds: Feeds, runs: int) -> list[tuple[int, str, str, float]]:
        """The run, name, operator and seconds of each node that the runtime executes."""
        self.load(program, threads=1, profiled=True)
        return self._on_loaded("profile", feeds, runs)

    def _on_loaded(self, verb: str, feeds: Feeds, *more: Any) -> Any:
        assert self._loaded is not None
        ran, answer = self._ask(self._loaded, verb, transposed(feeds, self._loaded.io), *more)
        if not ran:
            raise Rejected(gist(answer))
        return answer

    def _ask(self, program: Program, *request: Any) -> tuple[bool, Any]:
        if self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, str(self.worker())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        answers: queue.Queue[tuple[bool, Any] | None] = queue.Queue()
        threading.Thread(target=_exchange, args=[self._child, request, answers], daemon=True).start()
        deadline = time.monotonic() + self._patience
        while not self._cancel.is_set() and time.monotonic() < deadline:
            with suppress(queue.Empty):
                if (answer := answers.get(timeout=0.1)) is not None:
                    return answer
                self.close()
                advice = "" if program.optimized else "; other --inputs may avoid that"
                raise CannotRun(f"{self.name} crashed on {program.title}{advice}")
        self.close()
        if self._cancel.is_set():
            raise _Cancelled("the check was cancelled")
        raise CannotRun(
            f"{self.name} did not finish {program.title} in {self._patience:g} s; give smaller --inputs"
        )


def transposed(arrays: Mapping[str, Any], perms: Io) -> dict[str, Any]:
    """A tensor of another rank stays as it is, and so shows as a difference."""
    fitting = {
        name: perm for name, perm in perms.items() if name in arrays and np.ndim(arrays[name]) == len(perm)
    }
    return {**arrays, **{name: arrays[name].transpose(perm).copy() for name, perm in fitting.items()}}


def _exchange(child: subprocess.Popen[bytes], request: tuple[Any, ...], answers: queue.Queue[Any]) -> None:
    assert child.stdin and child.stdout
    answer = None
    try:
        with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):  # the child is gone
            pickle.dump(request, child.stdin, pickle.HIGHEST_PROTOCOL)
            child.stdin.flush()
            answer = pickle.load(child.stdout)
    finally:
        answers.put(answer)


def gist(message: str) -> str:
    """An error of onnxruntime in one line."""
    text = _NOISE.sub("", " ".join(message.split()))
    text = text.replace("Non-zero status code returned while running ", "").replace(" Status Message:", ":")
    return text.rstrip(". ") if len(text) <= 300 else text[:300] + "…"
