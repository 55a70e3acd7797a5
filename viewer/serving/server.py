"""Serves the page on this machine."""

from __future__ import annotations

import ctypes
import errno
import gc
import logging
import os
import platform
import socket
import sys
from concurrent.futures import wait
from contextlib import nullcontext
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import quote

import onnx
from flask import Flask
from waitress import wasyncore
from waitress.server import BaseWSGIServer, create_server

from optimizer.debug.verify.isolation import IsolatedFolding
from optimizer.engine.options import Options
from optimizer.errors import InputError
from viewer.runs.samples import catalogue, sample_path
from viewer.runs.sessions import Session, Sessions
from viewer.runs.uploads import UPLOAD_LIMIT
from viewer.serving.head_start import HeadStart
from viewer.serving.login import browser_at, chosen_token

HOST = "127.0.0.1"
FIRST_PORT = 8050
PORTS_TRIED = 100
M_ARENA_MAX = -8  # from <malloc.h>

Source = str | os.PathLike[str] | onnx.ModelProto | None


class Server:
    """Listens once it is made, and answers once `run` is called."""

    def __init__(self, source: Source, options: Options, port: int | None, is_embedded: bool = False) -> None:
        if source is None:
            source = sample_path(catalogue()[0]["name"])
        listener = listen(port)
        self.port: int = listener.getsockname()[1]
        token = chosen_token()
        self.url = f"http://{HOST}:{self.port}/?token={quote(token, safe='')}"
        self.sessions = Sessions()
        self.sessions.started.clear()
        self._folding = IsolatedFolding()
        try:
            model = source if isinstance(source, onnx.ModelProto) else Path(source)
            home = self.sessions.open(model, options)
            home.wait_for_graph()
        except InputError:
            listener.close()
            self._folding.close()
            raise
        self._channels: dict[int, Any] = {}
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page load is a burst, not a fault
        self.front = HeadStart(lambda: _app_for(home, token, is_embedded), token, is_embedded)
        self.front.app.add_done_callback(lambda _: self.sessions.started.set())
        server = create_server(
            self.front,
            map=self._channels,
            sockets=[listener],
            threads=16,
            max_request_body_size=UPLOAD_LIMIT + 1,
            recv_bytes=1 << 20,
            ident="passlens",
        )
        assert isinstance(server, BaseWSGIServer)
        self._server = server

    def run(self) -> None:
        """Until Ctrl-C or `stop`."""
        try:
            self._server.run()
        finally:
            wait([self.front.app])  # nothing of a stopped server runs on
            self.sessions.close()
            self._folding.close()
            self._server.task_dispatcher.shutdown(timeout=1)

    def stop(self) -> None:
        # The serving thread does the closing, and ends once it has nothing left to listen to.
        trigger: Any = self._server.trigger
        trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))


def _app_for(home: Session, token: str, is_embedded: bool) -> Flask:
    # Dash takes as long to import as the browser needs for the head of the page.
    from viewer.panels.stepping import write_ahead
    from viewer.serving.application import create_app

    app: Flask = create_app(home.sessions, token, is_embedded).server
    Thread(target=write_ahead, args=[home], name="first feed", daemon=True).start()
    return app


def serve(source: Source, options: Options, port: int | None, open_browser: bool) -> None:
    _tune_process()
    server = Server(source, options, port)
    # Only a full collection frees an evicted trace, so allow those again once the app is built.
    server.front.app.add_done_callback(lambda _: gc.set_threshold(10_000, 10, 10))
    print(f"passlens is at {server.url}  (Ctrl-C stops it)", flush=True)
    with browser_at(server.url) if open_browser else nullcontext():
        server.run()


def _tune_process() -> None:
    # The passes never release the GIL, so a request waits this long for each turn.
    sys.setswitchinterval(0.0005)
    # glibc gives each thread a heap of its own, and each would keep room for a whole model for good.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def listen(port: int | None) -> socket.socket:
    """On that port, or else on the first free one."""
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"there is no port {port}; give --port a number from 1 to 65535")
    for candidate in range(FIRST_PORT, FIRST_PORT + PORTS_TRIED) if port is None else [port]:
        try:
            return socket.create_server((HOST, candidate))
        except OSError as error:
            if port is not None:
                cause = "is in use" if error.errno == errno.EADDRINUSE else "is not allowed"
                raise InputError(f"port {port} {cause}; choose another, or leave --port out") from error
    raise InputError(f"ports {FIRST_PORT} to {FIRST_PORT + PORTS_TRIED - 1} are all in use; give --port")
