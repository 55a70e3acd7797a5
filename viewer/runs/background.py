"""Slow answers about a run, worked out in a thread.

What the user asked for runs until it ends or is cancelled. What the page started by itself, such as
the check, runs for as long as some page keeps asking.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from optimizer.errors import InputError, one_line
from viewer.runs.sessions import Session

T = TypeVar("T")

_POLL_SECONDS = 0.7  # how long one request may hold a server thread
_ABANDONED_SECONDS = 10.0
_MOST_JOBS = 16  # per session
_LOCK = threading.Lock()


class Job(threading.Event, Generic[T]):
    """A computation in a thread. It is also its own cancel event, set once nobody wants the answer."""

    def __init__(self, session: Session, work: Callable[[Job[T]], T], order: Any = None) -> None:
        super().__init__()
        self.order = order  # what the user asked for; None where nobody did
        self.answer: T | None = None
        self.progress: Any = None
        self._session = session
        self._failure = ""
        self._asked = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self._thread.start()

    def is_set(self) -> bool:
        is_abandoned = self.order is None and time.monotonic() - self._asked > _ABANDONED_SECONDS
        if self._session.closed or is_abandoned:
            self.set()
        return super().is_set()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive() and not self.is_set()

    @property
    def is_spent(self) -> bool:
        """Whether it was cancelled or has failed, and so must be started again."""
        return self.answer is None and (self.is_set() or bool(self._failure))

    def poll(self) -> T | None:
        self._asked = time.monotonic()
        self._thread.join(_POLL_SECONDS)
        if self._failure:
            raise InputError(self._failure)
        return self.answer

    def _run(self, work: Callable[[Job[T]], T]) -> None:
        try:
            answer = work(self)
        except Exception as error:  # the page must hear of it, or it would wait for ever
            self._failure = "" if self.is_set() else one_line(error)
        else:
            self.answer = None if self.is_set() else answer


def job(session: Session, key: Hashable, work: Callable[[Job[T]], T]) -> Job[T]:
    """The session's job of this key, started if need be."""
    with _LOCK:
        jobs = session.memory.jobs
        found = jobs.pop(key, None)
        jobs[key] = found if found is not None and not found.is_spent else Job(session, work)
        if len(jobs) > _MOST_JOBS:
            jobs.pop(next(iter(jobs))).set()
        return jobs[key]


def order(session: Session, name: str, what: object, work: Callable[[Job[T]], T]) -> Job[T]:
    """Starts a job for the user and cancels the last of this name, unless that one is doing the same."""
    with _LOCK:
        last = session.memory.orders.get(name)
        if last is None or not last.is_running or last.order != what:
            if last is not None:
                last.set()
            session.memory.orders[name] = Job(session, work, what)
        return session.memory.orders[name]
