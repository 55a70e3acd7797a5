"""The page in a cell of a Jupyter notebook."""

from __future__ import annotations

import sys
import threading

from optimizer.engine.options import Options
from viewer.serving.server import Server, Source

MOST_SERVERS = 4  # each holds its models, and cells are run again and again
HEIGHT = 720

_running: list[tuple[Server, threading.Thread]] = []


def is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def show(source: Source, options: Options, port: int | None) -> None:
    """Returns once the page is served. The server runs in a thread of the kernel."""
    from IPython.display import display

    for each in [each for each in _running if each[0].port == port] or _running[: 1 - MOST_SERVERS]:
        _running.remove(each)
        each[0].stop()
        each[1].join()
    server = Server(source, options, port, is_embedded=True)
    thread = threading.Thread(target=server.run, name="passlens", daemon=True)
    thread.start()
    _running.append((server, thread))
    frame = (
        f'<iframe src="{server.url}" title="passlens" allow="clipboard-write" '
        f'style="width:100%;height:{HEIGHT}px;border:1px solid #8884;border-radius:6px"></iframe>'
        f'<a href="{server.url}" target="_blank" rel="noopener">Open in a tab of its own</a>'
    )
    display({"text/html": frame, "text/plain": f"passlens is at {server.url}"}, raw=True)
    server.front.app.result()  # IPython parses the next cell, which must not overlap the making of routes
