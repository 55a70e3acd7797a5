"""The child process that holds onnxruntime. It is run by path, and imports nothing of ours."""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
from typing import Any


def open_session(model: bytes, folder: str, optimized: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = max(1, (os.cpu_count() or 1) // 2)  # leaves room for the browser
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def listen(requests: queue.Queue[tuple[Any, ...]]) -> None:
    """Ends the process with its parent, even in the middle of an endless Loop."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    # Native code prints to standard output, so answers go through a copy of it.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if hasattr(os, "nice"):
        os.nice(5)  # the page comes first
    requests: queue.Queue[tuple[Any, ...]] = queue.Queue()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    session: Any = None
    while True:
        verb, *arguments = requests.get()
        try:
            if verb == "open":
                session = None  # never two models in memory
                session = open_session(*arguments)
                answer = pickle.dumps((True, None))
            else:
                names = [output.name for output in session.get_outputs()]
                answer = pickle.dumps((True, dict(zip(names, session.run(None, *arguments), strict=True))))
        except Exception as error:
            answer = pickle.dumps((False, str(error) or type(error).__name__))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    # This folder's files must not stand in for what onnxruntime imports.
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
    serve()
