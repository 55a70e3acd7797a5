"""The child process that holds onnxruntime. It is run by path, and imports nothing of ours."""

from __future__ import annotations

import json
import os
import pickle
import queue
import sys
import tempfile
import threading
import timeit
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

_KERNEL = "_kernel_time"


def open_session(model: bytes, folder: str, optimized: bool, threads: int, profiled: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads or max(1, (os.cpu_count() or 1) // 2)  # room for the browser
    if profiled:
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(tempfile.gettempdir(), f"passlens-{os.getpid()}")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run(session: Any, feeds: dict[str, Any]) -> dict[str, Any]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def timed(session: Any, feeds: dict[str, Any], runs: int) -> float:
    return timeit.timeit(lambda: session.run(None, feeds), number=runs) / runs


def profiled(session: Any, feeds: dict[str, Any], runs: int) -> list[tuple[int, str, str, float]]:
    try:
        timed(session, feeds, runs + 1)
    finally:
        path = Path(session.end_profiling())
        events = json.loads(path.read_text(encoding="utf-8", errors="replace"), strict=False)
        path.unlink()
    found, number = [], -1  # the first run allocates, and does not count
    for event in events:
        number += event["name"] == "model_run"
        if number >= 0 and event["name"].endswith(_KERNEL):
            found.append(
                (number, event["name"][: -len(_KERNEL)], event["args"]["op_name"], event["dur"] / 1e6)
            )
    return found


def types(session: Any) -> dict[str, str]:
    return {output.name: output.type for output in session.get_outputs()}


_VERBS: dict[str, Callable[..., Any]] = {"run": run, "time": timed, "profile": profiled, "types": types}


def listen(requests: queue.Queue[tuple[Any, ...]]) -> None:
    """Ends the process with its parent, even in the middle of an endless Loop."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve(
    library: str = "onnxruntime",
    opener: Callable[..., Any] | None = None,
    verbs: dict[str, Callable[..., Any]] = _VERBS,
) -> None:
    """The worker of another runtime passes its own."""
    # Native code prints to standard output, so answers go through a copy of it.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if hasattr(os, "nice"):
        os.nice(5)  # the page comes first
    # On Windows, numpy's import hangs while another thread waits on standard input.
    with suppress(ImportError):  # the first request then says so
        import_module("numpy")
        import_module(library)
    requests: queue.Queue[tuple[Any, ...]] = queue.Queue()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    session: Any = None
    while True:
        verb, *arguments = requests.get()
        try:
            if verb == "open":
                session = None  # never two models in memory
                session = (opener or open_session)(*arguments)
                answer = pickle.dumps((True, None))
            else:
                answer = pickle.dumps((True, verbs[verb](session, *arguments)))
        except Exception as error:
            answer = pickle.dumps((False, str(error) or type(error).__name__))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    serve()
