"""The runs that tabs are looking at. A run never changes, so tabs cannot disturb each other."""

from __future__ import annotations

import copy
import gc
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from optimizer.engine.options import Options
from optimizer.engine.rule import Fidelity
from optimizer.engine.trace import Step, Trace
from optimizer.errors import InputError, one_line
from optimizer.run.pipeline import Run
from optimizer.run.result import Result
from viewer.payloads.feed import Feed
from viewer.runs.downloads import Downloads
from viewer.runs.memory import Memory
from viewer.runs.originals import Original
from viewer.runs.recipes import Recipe
from viewer.runs.uploads import Uploads

KEPT_RUNS = 4  # in memory, besides those in use; an older one is run again if its tab comes back
KEPT_RECIPES = 256
LARGE = 2000  # nodes
HEAD_START = 4.0  # seconds
IN_USE = 3.0  # seconds after a request


class Session:
    """One run, worked on by a thread of its own. With a `twin`, it shares the steps of that finished one."""

    def __init__(self, sessions: Sessions, id: str, recipe: Recipe, twin: Session | None = None) -> None:
        self.sessions = sessions
        self.id = id
        self.recipe = recipe
        self.name = recipe.name
        self.options = recipe.options
        self.first_inputs: Any = twin.first_inputs if twin else recipe.options.inputs  # those of the passes
        self.attempt: str = twin.attempt if twin else secrets.token_hex(4)  # differs if the run is made again
        self.memory = Memory()
        self.closed = False
        self.left = False  # a tab has left this run, and no other has asked for it since
        self.requests = 0  # how many are being answered now
        self.answered = float("-inf")  # when the last request ended
        self.seen = threading.Event()  # someone has the graph, or needs the passes to go on
        self.finished = threading.Event()
        self._run: Run | None = None
        self._result: Result | None = None
        self._error = ""
        self._feed: Feed | None = twin.feed if twin else None
        self._lock = threading.Lock()
        self._replayed_to = recipe.cancelled_after
        self._stopping = recipe.cancelled_after == 0
        if twin:
            self._result = copy.copy(twin.result())
            self._result.options = self._result_options()
            self.finished.set()
        else:
            threading.Thread(target=self._work, name=f"run {id}", daemon=True).start()

    @property
    def original(self) -> Original:
        if self.recipe.original is None:
            raise InputError("this is a comparison of two models; open one of them first")
        return self.recipe.original

    @property
    def source(self) -> Path | onnx.ModelProto:
        return self.original.source()

    @property
    def cancelled(self) -> bool:
        return self.recipe.cancelled_after is not None

    @property
    def is_in_use(self) -> bool:
        if self.requests or time.monotonic() - self.answered < IN_USE:
            return True
        if any(job.is_running for job in list(self.memory.orders.values())):
            return True
        return not (self.left or self.finished.is_set())

    @property
    def activity(self) -> str:
        if self._run is None:
            return "reading the model" if self.recipe.original else "comparing"
        return self._run.current_pass or "working out shapes"

    @property
    def failed(self) -> bool:
        return bool(self._error)

    @property
    def steps_so_far(self) -> int:
        return len(self._run.trace.steps) if self._run else 0

    @property
    def is_foreign(self) -> bool:
        """Whether the steps replay the differences between two files."""
        return {each.fidelity for each in list(self.trace.passes.values())} == {Fidelity.FOREIGN}

    @property
    def is_large(self) -> bool:
        return len(self.trace.first_nodes) > LARGE

    def wait_for_graph(self, seconds: float = float("inf")) -> bool:
        """Whether the model is read and its shapes are known. Raises the error if the run has failed."""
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
        self.original.require_unchanged()
        return self.sessions.start(self.recipe.with_options(options))

    def stop(self) -> None:
        self._stopping = True
        if self._run:
            self._run.cancel()
        self.seen.set()

    def _after(self, step: Step) -> None:
        if step.index == self._replayed_to:
            self.stop()
        # The passes compete with the server for the GIL, so they pause until the page has the graph.
        if step.index == 1:
            self.sessions.started.wait(HEAD_START)
        if step.index == 1 and self.is_large:
            self.seen.wait(HEAD_START)

    def _result_options(self) -> Options:
        return (
            replace(self.options, stop_after=self.recipe.cancelled_after) if self.cancelled else self.options
        )

    def _work(self) -> None:
        if self.id != self.sessions.home:
            gc.collect()  # graphs have reference cycles, so only this frees an evicted run
        trace = None
        try:
            if self.recipe.build:
                self._result = self.recipe.build()
            else:
                self._run = Run(self.original.load(self.options), self.options)
                if self._stopping:
                    self._run.cancel()
                trace = self._run.finish(self._after)
        except InputError as error:
            self._error = str(error)
        except Exception as error:  # the page must hear of it, and this thread has no caller
            self._error = f"passlens failed on {self.name}: {type(error).__name__}: {one_line(error)}"
        finally:
            with self.sessions.lock:  # so that a Cancel comes either before the end or after it
                if trace is not None:
                    self._conclude(trace)
                self.finished.set()

    def _conclude(self, trace: Trace) -> None:
        if self.closed:
            self._error = "the server stopped this run; reload the page"
            return
        if self.cancelled:
            self.recipe = replace(self.recipe, cancelled_after=len(trace.steps))
            self.sessions.record(self.id, self.recipe)
        self._result = Result(trace, self._result_options())


class Sessions:
    def __init__(self) -> None:
        self.uploads = Uploads()
        self.downloads = Downloads()
        self.home = ""  # the run that a new tab opens on
        self.home_options = Options()  # as they were given, with the paths of their files
        self.started = threading.Event()  # cleared while a server is building its app
        self.started.set()
        self.lock = threading.RLock()
        self._recipes: OrderedDict[str, Recipe] = OrderedDict()
        self._live: OrderedDict[str, Session] = OrderedDict()

    def open(self, source: Path | onnx.ModelProto, options: Options) -> Session:
        if not self.home:
            self.home_options = options
        return self.start(Recipe.of(Original(source), options))

    def adopt(self, name: str, result: Result) -> Session:
        """Open a run that is finished already."""
        return self.start(Recipe(name, Original(result.trace.graph.proto), result.options, lambda: result))

    def start(self, recipe: Recipe, twin: Session | None = None) -> Session:
        with self.lock:
            id = self._new_id(recipe)
            self._live[id] = Session(self, id, recipe, twin)
            return self.get(id)

    def get(self, id: str) -> Session:
        with self.lock:
            id = self.home if id == "home" else id
            if id not in self._recipes:
                raise InputError("the server no longer has this model; open it again")
            if id not in self._live:
                self._live[id] = Session(self, id, self._recipes[id])
            self._recipes.move_to_end(id)
            self._live.move_to_end(id)
            self._live[id].left = False
            self._make_room()
            return self._live[id]

    @contextmanager
    def using(self, id: str) -> Iterator[Session]:
        """Keeps the run from being evicted while the block runs."""
        with self.lock:
            session = self.get(id)
            session.requests += 1
        try:
            yield session
        finally:
            with self.lock:
                session.requests -= 1
                session.answered = time.monotonic()

    def cancel(self, id: str) -> Session:
        """The steps so far become a run of their own. `id` goes on naming the whole one, for other tabs."""
        with self.lock:
            session = self.get(id)
            if not (session.finished.is_set() or session.cancelled or session.recipe.build):
                del self._live[session.id]
                session.recipe = replace(session.recipe, cancelled_after=session.steps_so_far)
                session.id = self._new_id(session.recipe)
                self._live[session.id] = session
                session.stop()
            return session

    def leave(self, id: str) -> None:
        """A tab has moved on. Unless another asks for the run soon, its passes need not finish."""
        with self.lock:
            if (session := self._live.get(id)) and not session.finished.is_set():
                session.left = True
                timer = threading.Timer(2 * IN_USE, self._make_room)
                timer.daemon = True
                timer.start()

    def record(self, id: str, recipe: Recipe) -> None:
        with self.lock:
            self._recipes[id] = recipe

    def close(self) -> None:
        with self.lock:
            for id in list(self._live):
                self._release(id)
            for recipe in self._recipes.values():
                if recipe.original:
                    recipe.original.close()
        self.uploads.close()
        self.downloads.close()

    def _new_id(self, recipe: Recipe) -> str:
        id = secrets.token_hex(6)
        self.home = self.home or id
        self._recipes[id] = recipe
        if len(self._recipes) > KEPT_RECIPES:
            oldest = next(each for each in self._recipes if each != self.home)
            self._release(oldest)
            del self._recipes[oldest]
        return id

    def _make_room(self) -> None:
        """Evicts old and abandoned runs. One in use stays, or its tab would restart it and evict another."""
        with self.lock:
            sessions = list(self._live.values())
            sound = [each for each in sessions if not each.failed]
            old = [*sound[:-KEPT_RUNS], *(each for each in sessions[:-KEPT_RUNS] if each.failed)]
            for each in sessions:
                if (each in old or (each.left and not each.finished.is_set())) and not each.is_in_use:
                    self._release(each.id)

    def _release(self, id: str) -> None:
        if session := self._live.pop(id, None):
            session.closed = True
            session.stop()
