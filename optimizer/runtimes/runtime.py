"""Runs models in onnxruntime, in a child process, so that a crash or a hang costs only the check."""

from __future__ import annotations

import pickle
import queue
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from optimizer.ir.tensor import Array

Feeds = dict[str, Array]
Outputs = dict[str, Any]  # arrays, or lists and dicts for sequences and maps

PATIENCE_SECONDS = 600.0
_WORKER = Path(__file__).with_name("worker.py")
# Error codes, and the C++ file and function that raised.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ (?:[^()']*\(.*?\)(?: const)?|\w+) "
)


class CannotRun(Exception):
    """The check cannot be made. The message is one line: why, and what to do."""


class Rejected(CannotRun):
    """The model loads, but fails on these inputs."""


class Cancelled(CannotRun):
    pass


@dataclass(frozen=True, eq=False)
class Program:
    """A model as the runtime gets it."""

    title: str  # how sentences refer to it
    proto: onnx.ModelProto
    folder: Path | None  # where its external data lies
    optimized: bool = False  # whether onnxruntime's own optimizer is on


class Runtime:
    """One child process, which holds the model that it ran last."""

    def __init__(self, cancel: threading.Event | None = None, patience: float | None = None) -> None:
        self._patience = patience or PATIENCE_SECONDS  # for one load or one run
        self._cancel = cancel or threading.Event()
        self._child: subprocess.Popen[bytes] | None = None
        self._loaded: Program | None = None

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
            program, "open", program.proto.SerializeToString(), folder, program.optimized, threads, profiled
        )
        if not loaded:
            raise CannotRun(f"onnxruntime cannot load {program.title}: {gist(error)}")
        self._loaded = program

    def run(self, program: Program, feeds: Feeds) -> Outputs:
        if self._loaded is not program:
            self.load(program)
        return self._on_loaded("run", feeds)

    def time(self, feeds: Feeds, runs: int) -> float:
        """The seconds of one run of the loaded model."""
        return self._on_loaded("time", feeds, runs)

    def profile(self, program: Program, feeds: Feeds, runs: int) -> list[tuple[int, str, str, float]]:
        """The run, name, operator and seconds of each node that onnxruntime executes."""
        self.load(program, threads=1, profiled=True)
        return self._on_loaded("profile", feeds, runs)

    def _on_loaded(self, *request: Any) -> Any:
        assert self._loaded is not None
        ran, answer = self._ask(self._loaded, *request)
        if not ran:
            raise Rejected(gist(answer))
        return answer

    def _ask(self, program: Program, *request: Any) -> tuple[bool, Any]:
        if self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, str(_WORKER)],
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
                raise CannotRun(f"onnxruntime crashed on {program.title}{advice}")
        self.close()
        if self._cancel.is_set():
            raise Cancelled("the check was cancelled")
        raise CannotRun(
            f"onnxruntime did not finish {program.title} in {self._patience:g} s; give smaller --inputs"
        )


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
