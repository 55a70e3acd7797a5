"""Finds inputs that a model accepts, and records its outputs for them."""

from __future__ import annotations

import itertools
import math
import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optimizer.analysis.closeness import distance
from optimizer.analysis.samples.edited import pins_of, sample_for
from optimizer.analysis.samples.feeds import Style, can_draw, draw, read_samples
from optimizer.analysis.samples.ports import Port, outputs, required_inputs
from optimizer.analysis.samples.roles import InputRoles
from optimizer.analysis.samples.sizes import Shapes, Sizes
from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError
from optimizer.ir.tensor import KEPT_BYTES, Array
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds, Outputs, Program, Rejected, Runtime, program_at
from optimizer.shapes.spellings import DYNAMIC

_SEARCH_SECONDS = 60
_MOST_ELEMENTS = 1 << 28


class NoneAccepted(CannotRun):
    """The model loads, and rejects all inputs that were made up."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message)
        self.complaint = complaint  # onnxruntime's first


@dataclass(frozen=True)
class Sample:
    feeds: Feeds
    outputs: Outputs

    @property
    def shapes(self) -> Shapes:
        return {name: array.shape for name, array in self.feeds.items()}

    @property
    def blank_outputs(self) -> int:
        """How many outputs have no finite element."""
        return sum(not distance(output, output).evidence for output in self.outputs.values())

    def describe(self) -> str:
        parts = [f"`{name}` {_brief(array)}" for name, array in self.feeds.items()]
        more = f" and {len(parts) - 4} more" if len(parts) > 4 else ""
        return (", ".join(parts[:4]) or "no inputs") + more


class Sampler:
    def __init__(
        self, runtime: Runtime, program: Program, model: Snapshot, pinned: Mapping[str, Sequence[int]]
    ) -> None:
        self.runtime = runtime
        self.program = program
        self.model = model
        self.ports = _pinned(required_inputs(program.proto), pinned)
        self.notes: list[str] = []
        self._complaint = ""
        self._is_out_of_time = False
        for port in (*self.ports.values(), *outputs(program.proto).values()):
            if port.is_exotic:
                raise CannotRun(
                    f"`{port.name}` is {port}, a type that onnxruntime cannot exchange with NumPy"
                )

    def given(self, inputs: Sequence[object]) -> list[Sample]:
        """A run on each of the user's samples."""
        samples, runs = self.read(inputs), []
        for number, feeds in enumerate(samples, 1):
            try:
                runs.append(Sample(feeds, self.runtime.run(self.program, feeds)))
            except Rejected as error:
                which = f" (sample {number} of {len(samples)})" if len(samples) > 1 else ""
                raise CannotRun(f"{self.program.title} fails on these --inputs{which}: {error}") from error
        return runs

    def read(self, inputs: Sequence[object]) -> list[Feeds]:
        """The user's samples in the model's types, without running it."""
        model, graph = self.model, self.model.graph
        optional = {
            v.name: Port.of(graph.declared[v]) for v in model.interface.inputs if v in graph.overridable
        }
        return read_samples([sample_for(model, each) for each in inputs], self.ports, optional)

    def first(self) -> Sample:
        """One run, at the likeliest sizes that the model accepts."""
        self._require_drawable()
        roles = InputRoles(self.model)
        values = {value.name: value for value in self.model.inputs if value.name in self.ports}
        self._roles = {name: roles.of(value) for name, value in values.items()}
        hints = {name: roles.fixed_sizes(value) for name, value in values.items()}
        self._sizes = Sizes(list(self.ports.values()), hints)
        self._deadline = time.monotonic() + _SEARCH_SECONDS
        if (first := self._best(0, self._sizes.first_choices())) is None:
            message = f"{self._advice(self._sizes)} ({self._complaint})"
            raise CannotRun(message) if self._is_out_of_time else NoneAccepted(message, self._complaint)
        return first

    def drawn(self, overridable: Sequence[str]) -> list[Sample]:
        """Two runs, at two sizes where the model is dynamic, and one more with other defaults."""
        first, sizes = self.first(), self._sizes
        second = self._best(1, sizes.second_choices(first.shapes)) if sizes.is_dynamic else None
        if second is None:
            second = self._best(1, [first.shapes])
            if sizes.is_dynamic:
                why = f"in {_SEARCH_SECONDS} s" if self._is_out_of_time else "that the model accepts"
                self.notes.append(f"Only one size was found {why}.")
        return [first, *filter(None, [second, self._overridden(first, overridable)])]

    def _require_drawable(self) -> None:
        for name, port in self.ports.items():
            if not port.dtype:
                raise CannotRun(f"the input `{name}` is no tensor, and only tensors can be fed")
            if not can_draw(port):
                raise CannotRun(f"values cannot be made up for the input `{name}`, {port}; give --inputs")
            if port.dims is None:
                raise CannotRun(f"the input `{name}` has no declared rank; give --input-shape or --inputs")
            if math.prod(size for size in port.dims if isinstance(size, int)) > _MOST_ELEMENTS:
                raise CannotRun(f"the input `{name}`, {port}, is too large to make up; give --inputs")

    def _best(self, turn: int, candidates: list[Shapes]) -> Sample | None:
        """The first accepted sample with a finite element in every output, or else the best one."""
        best = None
        for style in Style:
            for sample in itertools.islice(self._accepted(turn, style, candidates), 3):
                if not sample.blank_outputs:
                    return sample
                if best is None or sample.blank_outputs < best.blank_outputs:
                    best = sample
        return best

    def _accepted(self, turn: int, style: Style, candidates: list[Shapes]) -> Iterator[Sample]:
        for tried, shapes in enumerate(candidates):
            if tried and time.monotonic() > self._deadline:
                self._is_out_of_time = True
                return
            rng = np.random.default_rng(turn)
            feeds = {
                name: draw(port, self._roles[name], shapes[name], style, turn, rng)
                for name, port in self.ports.items()
            }
            if sample := self._try(feeds):
                yield sample

    def _try(self, feeds: Feeds) -> Sample | None:
        try:
            return Sample(feeds, self.runtime.run(self.program, feeds))
        except Rejected as error:
            self._complaint = self._complaint or str(error)
            return None

    def _overridden(self, sample: Sample, names: Sequence[str]) -> Sample | None:
        """A run with other values for overridable initializers, which catches one that was folded."""
        rng = np.random.default_rng(2)
        changed = {}
        for value, default in self.model.graph.overridable.items():
            if (
                value in self.model.inputs
                and value.name in names
                and default.nbytes <= KEPT_BYTES
                and default.numpy().dtype.kind == "f"
            ):
                array = default.numpy()
                changed[value.name] = np.asarray(array + rng.uniform(0.01, 0.1, array.shape), array.dtype)
        return self._try(sample.feeds | changed) if changed else None

    def _advice(self, sizes: Sizes) -> str:
        if not sizes.is_dynamic:
            return f"{self.program.title} fails on made-up values; give --inputs FILE.npz"
        name, dims = next((name, port.dims or ()) for name, port in self.ports.items() if not port.is_static)
        example = shlex.quote(
            f"{name}={','.join(str(size) if isinstance(size, int) else 'N' for size in dims)}"
        )
        cause = f"{self.program.title} accepts none of the sizes tried"
        if self._is_out_of_time:
            cause = f"the search for sizes of {self.program.title} ran out of time ({_SEARCH_SECONDS} s)"
        return f"{cause}; give --input-shape {example}, or --inputs FILE.npz if it needs certain values"


def feeds_for(
    model: Snapshot,
    options: Options,
    cancel: threading.Event | None = None,
    title: str = "the model",
    sizes: Mapping[str, Sequence[int]] | None = None,
) -> list[Feeds]:
    """The user's samples, or else two seeded ones that the model accepts. Raises `CannotRun`.

    `model` is the one before the passes, `trace.at(trace.edits)`. Only seeded samples need a run.
    """
    with OnnxRuntime(cancel) as runtime:
        needs_weights = options.inputs is None or model.position
        program = program_at(title, model) if needs_weights else Program(title, model.graph.proto, None)
        sampler = Sampler(runtime, program, model, {**pins_of(model, options), **(sizes or {})})
        if options.inputs is not None:
            return sampler.read(options.inputs)
        return [sample.feeds for sample in sampler.drawn([])]


def _pinned(ports: dict[str, Port], pinned: Mapping[str, Sequence[int]]) -> dict[str, Port]:
    """A pinned size also settles the dimensions of that name in other inputs."""
    named: dict[int | str, int] = {}
    for name, shape in pinned.items():
        if name not in ports or not ports[name].accepts(["" if size == DYNAMIC else size for size in shape]):
            takes = ", ".join(f"`{port.name}` {port}" for port in ports.values())
            raise InputError(
                f"--input-shape {name}={','.join(map(str, shape))} fits none of the inputs: {takes}"
            )
        pairs = zip(ports[name].dims or (), shape, strict=False)
        named |= {dim: size for dim, size in pairs if dim != "" and size != DYNAMIC}

    def settled(port: Port) -> Port:
        if port.name not in pinned:
            return replace(port, dims=port.dims and tuple(named.get(dim, dim) for dim in port.dims))
        shape = pinned[port.name]
        pairs = zip(port.dims or [""] * len(shape), shape, strict=True)
        # A name that one input repeats is a placeholder, so its other axes stay free.
        own = {dim for dim, size in zip(port.dims or (), shape, strict=False) if size != DYNAMIC}
        free = {dim: size for dim, size in named.items() if dim not in own}
        return replace(port, dims=tuple(free.get(d, d) if size == DYNAMIC else size for d, size in pairs))

    return {name: settled(port) for name, port in ports.items()}


def _brief(array: Array) -> str:
    return f"= {array.item()}" if array.ndim == 0 and array.dtype.kind in "iub" else str(list(array.shape))
