"""The runs that tabs are looking at. A run never changes, so tabs cannot disturb each other."""

from __future__ import annotations

import gc
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from optimizer.errors import InputError, one_line
from optimizer.files.loading import load
from optimizer.options import Options
from optimizer.pipeline import Run
from optimizer.result import Result
from optimizer.trace import Step, Trace
from viewer.feed import Feed
from viewer.uploads import Uploads

KEPT_RUNS = 4  # in memory; an older one is run again if its tab comes back
KEPT_RECIPES = 256
LARGE = 2000  # nodes
HEAD_START = 4.0  # seconds


@dataclass(frozen=True)
class Recipe:
    """All that it takes to make a run again."""

    name: str
    source: Path | onnx.ModelProto | None
    options: Options
    build: Callable[[], Result] | None = None  # in place of running the passes
    comparison: bool = False


class Session:
    """One run, worked on by a thread of its own."""

    def __init__(self, sessions: Sessions, id: str, recipe: Recipe) -> None:
        self.sessions = sessions
        self.id = id
        self.recipe = recipe
        self.name = recipe.name
        self.options = recipe.options
        self.comparison = recipe.comparison
        self.memory: dict[Any, Any] = {}  # for the panels
        self.closed = False
        self.cancelled = False
        self.seen = threading.Event()  # someone has the graph, or needs the passes to go on
        self.finished = threading.Event()
        self._run: Run | None = None
        self._result: Result | None = None
        self._error = ""
        self._feed: Feed | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._work, name=f"run {id}", daemon=True).start()

    @property
    def source(self) -> Path | onnx.ModelProto:
        if self.recipe.source is None:
            raise InputError("this is a comparison of two models; open one of them first")
        return self.recipe.source

    @property
    def activity(self) -> str:
        if self._run is None:
            return "comparing" if self.comparison else "reading the model"
        return self._run.current_pass or "working out shapes"

    @property
    def failed(self) -> bool:
        return bool(self._error)

    @property
    def is_large(self) -> bool:
        return len(self.trace.first_nodes) > LARGE

    def wait_for_graph(self, seconds: float = float("inf")) -> bool:
        """Whether the model is read and its shapes are known. Raises what made that fail."""
        deadline = time.monotonic() + seconds
        while not (self.finished.is_set() or (self._run and self._run.current_pass)):
            if time.monotonic() > deadline:
                return False
            self.finished.wait(0.02)
        if self._error:
            raise InputError(self._error)
        return True

    @property
    def trace(self) -> Trace:
        self.wait_for_graph()
        return self._run.trace if self._run else self.result().trace

    @property
    def feed(self) -> Feed:
        with self._lock:
            self._feed = self._feed or Feed(self.trace)
            return self._feed

    def result(self) -> Result:
        """Waits for the passes."""
        self.seen.set()
        self.finished.wait()
        if self._result is None:
            raise InputError(self._error)
        return self._result

    def rerun(self, options: Options) -> Session:
        """The same model from its original, with other options."""
        return self.sessions.start(replace(self.recipe, source=self.source, options=options))

    def cancel(self) -> None:
        self.cancelled = not self.finished.is_set()
        if self._run:
            self._run.cancel()
        self.seen.set()

    def _let_the_picture_go_first(self, step: Step) -> None:
        """The passes and the server share one interpreter, and people wait for the graph, not for them."""
        if step.index == 1 and self.is_large:
            self.seen.wait(HEAD_START)

    def _work(self) -> None:
        if self.id != self.sessions.home:
            gc.collect()  # graphs are full of cycles, so a run that made room for this one is still there
        try:
            if self.recipe.build:
                self._result = self.recipe.build()
            else:
                self._run = Run(load(self.source, self.options), self.options)
                if self.cancelled:
                    self._run.cancel()
                self._result = Result(self._run.finish(self._let_the_picture_go_first), self.options)
        except InputError as error:
            self._error = str(error)
        except Exception as error:  # the page must hear of it, and this thread has no caller
            self._error = f"passlens failed on {self.name}: {type(error).__name__}: {one_line(error)}"
        finally:
            self.finished.set()


class Sessions:
    def __init__(self) -> None:
        self.uploads = Uploads()
        self.home = ""  # the run that a new tab opens on
        self._recipes: OrderedDict[str, Recipe] = OrderedDict()
        self._live: OrderedDict[str, Session] = OrderedDict()
        self._lock = threading.RLock()

    def open(self, source: Path | onnx.ModelProto, options: Options) -> Session:
        name = source.name if isinstance(source, Path) else f"{source.graph.name or 'model'}.onnx"
        return self.start(Recipe(name, source, options))

    def show(self, name: str, build: Callable[[], Result]) -> Session:
        """Open a comparison, whose steps lead from one model to another."""
        return self.start(Recipe(name, None, Options(), build, comparison=True))

    def adopt(self, name: str, result: Result) -> Session:
        """Open a run that is finished already."""
        return self.start(Recipe(name, result.trace.graph.proto, result.options, lambda: result))

    def start(self, recipe: Recipe) -> Session:
        with self._lock:
            id = secrets.token_hex(6)
            self.home = self.home or id
            self._recipes[id] = recipe
            if len(self._recipes) > KEPT_RECIPES:
                oldest = next(each for each in self._recipes if each != self.home)
                self._release(oldest)
                del self._recipes[oldest]
            return self.get(id)

    def get(self, id: str) -> Session:
        with self._lock:
            id = self.home if id == "home" else id
            if id not in self._recipes:
                raise InputError("the server no longer has this model; open it again")
            if id not in self._live:
                self._live[id] = Session(self, id, self._recipes[id])
            self._recipes.move_to_end(id)
            self._live.move_to_end(id)
            if len(self._live) > KEPT_RUNS:
                failed = (each.id for each in self._live.values() if each.failed and each.id != id)
                self._release(next(failed, next(iter(self._live))))
            return self._live[id]

    def close(self) -> None:
        with self._lock:
            for id in list(self._live):
                self._release(id)
        self.uploads.close()

    def _release(self, id: str) -> None:
        if session := self._live.pop(id, None):
            session.closed = True
            session.cancel()
