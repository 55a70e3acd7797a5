"""Lines and progress on the terminal. Text from a model can neither move the cursor nor end a line."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

_REDRAW_SECONDS = 0.25
_LOG_SECONDS = 5.0  # where there is no terminal to redraw


def printable(text: str) -> str:
    """With control characters, escape sequences and direction marks spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(*lines: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    text = "".join(f"{printable(line)}\n" for line in lines)
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))


def warn(*lines: str) -> None:
    say(*lines, stream=sys.stderr)


@contextmanager
def progress(status: Callable[[], str]) -> Iterator[None]:
    """Show `status()` on stderr while the block runs. Short work shows nothing."""
    live = sys.stderr.isatty()
    done = threading.Event()
    start = time.monotonic()

    def show() -> None:
        width = 0
        while not done.wait(_REDRAW_SECONDS if live else _LOG_SECONDS):
            line = printable(f"{status()} ({time.monotonic() - start:.0f} s)")
            if live:
                width = max(width, len(line[:78]))
                print(f"\r{line[:78]:{width}}", end="", file=sys.stderr, flush=True)
            else:
                warn(line)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
