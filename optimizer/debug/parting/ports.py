"""Gives two models the same inputs, and pairs their outputs, whatever their names, types and layouts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from optimizer.analysis.samples.feeds import FromFile, read_npz
from optimizer.analysis.samples.ports import Port, required_inputs
from optimizer.debug.parting.flow import Flow, Point
from optimizer.debug.parting.sketches import Sketch
from optimizer.debug.verify.pairing import pair_ports
from optimizer.ir.tensor import Array, is_known_type, numpy_type
from optimizer.runtimes.runtime import CannotRun, Feeds, Io
from optimizer.shapes.spellings import DYNAMIC


@dataclass(frozen=True)
class Inlet:
    """An input of the second model, with the first model's that it is fed from."""

    ours: Port
    theirs: Port
    perm: tuple[int, ...] | None  # theirs = transpose(ours, perm)

    @property
    def fits(self) -> bool:
        dims = self.ours.dims
        kinds = {_is_float(self.ours), _is_float(self.theirs)}
        return len(kinds) == 1 and (dims is None or self.theirs.accepts(_permuted(dims, self.perm)))

    def narrowed(self, given: Sequence[int] | None) -> tuple[int, ...] | None:
        """The first model's sizes, or those `given`, with the open ones fixed where the second fixes them."""
        theirs = _permuted(self.theirs.dims or (), self.undo)
        if self.ours.is_static or not any(isinstance(size, int) for size in theirs):
            return None
        pairs = zip(given or self.ours.dims or theirs, theirs, strict=False)
        return tuple(
            next((s for s in pair if isinstance(s, int) and s != DYNAMIC), DYNAMIC) for pair in pairs
        )

    @property
    def undo(self) -> list[int] | None:
        return np.argsort(self.perm).tolist() if self.perm else None

    def fed(self, array: Array) -> Array:
        array = array.transpose(self.perm) if self.perm else array
        with np.errstate(over="ignore"):
            return array.astype(numpy_type(self.theirs.dtype), order="C", copy=False)


def _is_float(port: Port) -> bool:
    return is_known_type(port.dtype) and numpy_type(port.dtype).kind == "f"


def _permuted(dims: Sequence[int | str], perm: Sequence[int] | None) -> Sequence[int | str]:
    return [dims[axis] for axis in perm] if perm else dims


def inlets(first: onnx.ModelProto, second: onnx.ModelProto, io: Io) -> list[Inlet]:
    """As the check pairs them, and the rest in their order. `io` has the layouts that are known to differ."""
    ours = required_inputs(first)
    partners = {b.name: a for a, b in pair_ports(first, second, io).inputs}
    spare = [port for port in ours.values() if port not in partners.values()]
    found = []
    for name, port in required_inputs(second).items():
        tried = [_inlet(each, port, io) for each in ([partners[name]] if name in partners else spare)]
        if (inlet := next((each for each in tried if each.fits), None)) is None:
            takes = ", ".join(f"`{each.name}` {each}" for each in ours.values()) or "no inputs"
            raise CannotRun(f"the second model takes `{name}` {port}, but the first takes {takes}")
        spare = [each for each in spare if each is not inlet.ours]
        found.append(inlet)
    return found


def _inlet(ours: Port, theirs: Port, io: Io) -> Inlet:
    a, b = ours.dims or (), theirs.dims or ()
    if (perm := io.get(theirs.name) or io.get(ours.name)) and len(perm) == len(a):
        return Inlet(ours, theirs, tuple(perm))
    if not len(a) == len(b) > 2:
        return Inlet(ours, theirs, None)
    # The channels may have moved to the other end, which shows in the declared sizes.
    last = len(a) - 1
    options = (
        Inlet(ours, theirs, p) for p in (None, (0, *range(2, last + 1), 1), (0, last, *range(1, last)))
    )
    return max(
        options,
        key=lambda o: (o.fits, sum(x == y != "" for x, y in zip(_permuted(a, o.perm), b, strict=True))),
    )


def first_feeds(source: Any, joined: Sequence[Inlet]) -> FromFile:
    """One of the user's samples, which may have the names of either model, and then its layout."""
    given = source if isinstance(source, Mapping) else read_npz(source)
    sample, ours = FromFile(given), {inlet.ours.name for inlet in joined}
    sample.file = getattr(given, "file", "")
    for inlet in joined:
        if inlet.theirs.name in given and inlet.theirs.name not in ours:
            array = sample.pop(inlet.theirs.name)
            fits = np.ndim(array) == len(inlet.perm or ())
            sample[inlet.ours.name] = np.transpose(array, inlet.undo) if fits else array
    return sample


def second_feeds(feeds: Feeds, joined: Sequence[Inlet], second: onnx.ModelProto) -> Feeds:
    """With what the user gives in the place of a default, where the second model lists that input too."""
    listed = {info.name for info in second.graph.input}
    optional = {name: array for name, array in feeds.items() if name in listed}
    return optional | {inlet.theirs.name: inlet.fed(feeds[inlet.ours.name]) for inlet in joined}


def paired_outputs(first: Flow, second: Flow, sketches: Mapping[Point, Sketch]) -> dict[Point, Point]:
    """The first model's output for each of the second's: by name, else by its numbers, else by its place."""
    ours, theirs = ([each for each in flow.outputs if each in sketches] for flow in (first, second))
    named = {a.name: a for a in ours}
    found = {b: named.pop(b.name) for b in theirs if b.name in named}
    spare, lone = list(named.values()), [b for b in theirs if b not in found]

    def apart(a: Point, b: Point) -> float:
        if sketches[a].size != sketches[b].size:
            return 2
        return min(0.5, *(angle for _, angle in sketches[a].distances(sketches[b]).values()))

    # Where only some are renamed and their number has changed, nothing but the numbers can tell.
    most = 2 if len(spare) == len(lone) else 0.1
    options = [(apart(a, b), abs(i - j), a, b) for i, a in enumerate(spare) for j, b in enumerate(lone)]
    for distance, _, a, b in sorted(options, key=lambda option: option[:2]):
        if distance <= most and b not in found and a in spare:
            found[b] = a
            spare.remove(a)
    return found
