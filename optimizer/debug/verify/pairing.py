"""Which input or output of one model stands for which of another, where a tool renamed or retyped them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from optimizer.analysis.samples.feeds import can_draw, converted
from optimizer.analysis.samples.ports import Port, outputs, required_inputs
from optimizer.ir.types import type_name
from optimizer.phrases import listed
from optimizer.runtimes.runtime import CannotRun, Feeds, Io
from optimizer.shapes.spellings import DYNAMIC

Pair = tuple[Port, Port]
_MOST_NAMES = 4


@dataclass(frozen=True)
class Pairing:
    """`pair_ports(b, a)` is `pair_ports(a, b).reversed`."""

    inputs: tuple[Pair, ...]
    outputs: tuple[Pair, ...]
    lone_inputs: tuple[tuple[Port, ...], tuple[Port, ...]]  # of the first model, and of the second
    lone_outputs: tuple[tuple[Port, ...], tuple[Port, ...]]

    @property
    def input_names(self) -> dict[str, str]:
        """In the second model, by those in the first."""
        return {a.name: b.name for a, b in self.inputs}

    @property
    def output_names(self) -> dict[str, str]:
        return {a.name: b.name for a, b in self.outputs}

    @property
    def reversed(self) -> Pairing:
        inputs, results = (tuple((b, a) for a, b in pairs) for pairs in (self.inputs, self.outputs))
        return Pairing(inputs, results, self.lone_inputs[::-1], self.lone_outputs[::-1])

    def feeds(self, feeds: Feeds) -> Feeds:
        """Those of the first model, with the names and types of the second. Raises `CannotRun`."""
        partners = {a.name: b for a, b in self.inputs}
        adapted = {}
        for name, array in feeds.items():
            port = partners.get(name)  # None for an input with a default
            if (fitted := converted(array, port) if port else array) is None:
                raise CannotRun(f"the values of the input `{name}` do not fit {port}; give --inputs that do")
            adapted[port.name if port else name] = fitted
        return adapted

    def fault(self, io: Io) -> str | None:
        """Why the models cannot be run on the same inputs, or have no output to compare."""
        if any(self.lone_inputs):
            return _unpaired("inputs", self.inputs, self.lone_inputs)
        if any(self.lone_outputs) and not self.outputs:
            return _unpaired("outputs", self.outputs, self.lone_outputs)
        for a, b in self.inputs:
            fits = _shapes_agree(permuted(a, io), b)
            if not fits or not _types_agree(a, b):
                may_be_layout = not fits and not io and len(a.dims or ()) == len(b.dims or ())
                hint = "; if its layout was changed, give --io-from" * may_be_layout
                return f"the input `{a.name}` is {a} in one and {b} in the other{hint}"
        return None

    def notes(self) -> Iterator[str]:
        """All that was not paired plainly, in sentences."""
        for kind, pairs in (("input", self.inputs), ("output", self.outputs)):
            if changed := [_change(a, b) for a, b in pairs if (a.name, a.dtype) != (b.name, b.dtype)]:
                yield f"Paired the {kind}{'s' * (len(changed) > 1)} {listed(changed, _MOST_NAMES)}."
        for which, ports in zip(("first", "second"), self.lone_outputs, strict=True):
            if ports:
                names = listed((f"`{port.name}`" for port in ports), _MOST_NAMES)
                yield f"Not compared: {names}, which only the {which} model has."


def pair_ports(first: onnx.ModelProto, second: onnx.ModelProto, io: Io | None = None) -> Pairing:
    """`io` has the ports that the second model holds in another layout, by their names in the first."""
    inputs, lone_inputs = _paired(required_inputs(first), required_inputs(second), io or {})
    results, lone_outputs = _paired(outputs(first), outputs(second), io or {})
    return Pairing(inputs, results, lone_inputs, lone_outputs)


def permuted(port: Port, io: Io) -> Port:
    perm = io.get(port.name, ())
    if port.dims is None or len(perm) != len(port.dims):
        return port
    return replace(port, dims=tuple(port.dims[axis] for axis in perm))


def inverse(io: Io, names: Mapping[str, str]) -> dict[str, list[int]]:
    """The layouts of the first model as seen from the second."""
    return {names[name]: np.argsort(perm).tolist() for name, perm in io.items() if name in names}


def narrowed(pairing: Pairing, io: Io) -> dict[str, tuple[int, ...]]:
    """The shapes of inputs of which the second model fixes a size that is dynamic in the first."""
    pinned = {}
    for ours, theirs in pairing.inputs:
        sizes = [size if isinstance(size, int) else DYNAMIC for size in theirs.dims or ()]
        places = zip(io.get(ours.name, range(len(sizes))), sizes, strict=False)
        shape = tuple(size for _, size in sorted(places))
        pairs = zip(ours.dims or (), shape, strict=False)
        gains_rank = ours.dims is None and theirs.dims is not None
        if gains_rank or any(isinstance(a, str) and b != DYNAMIC for a, b in pairs):
            pinned[ours.name] = shape
    return pinned


def _paired(
    ours: dict[str, Port], theirs: dict[str, Port], io: Io
) -> tuple[tuple[Pair, ...], tuple[tuple[Port, ...], tuple[Port, ...]]]:
    """By name, and then by ever weaker signs, each time only where both have just one candidate.

    Position is no sign: converters reorder, and a wrong pair would make equal models differ.
    """
    partners = {name: name for name in ours if name in theirs}

    def may_pair(a: Port, b: Port) -> bool:
        return _types_agree(a, b) and _shapes_agree(permuted(a, io), b)

    signs: list[Callable[[Port, Port], bool]] = [
        lambda a, b: _stem(a.name) == _stem(b.name),
        lambda a, b: _stem(a.name) in _stem(b.name) or _stem(b.name) in _stem(a.name),
        lambda a, b: a.dtype == b.dtype and _fixed(permuted(a, io)) == _fixed(b),
        lambda a, b: a.dtype == b.dtype,
        lambda a, b: ("float" in type_name(a.dtype)) == ("float" in type_name(b.dtype)),
        lambda a, b: True,
    ]
    for sign in signs:
        taken = set(partners.values())
        left, right = [a for a in ours if a not in partners], [b for b in theirs if b not in taken]
        found = [
            (a, b) for a in left for b in right if may_pair(ours[a], theirs[b]) and sign(ours[a], theirs[b])
        ]
        of_a, of_b = Counter(a for a, _ in found), Counter(b for _, b in found)
        partners |= {a: b for a, b in found if of_a[a] == of_b[b] == 1}
    taken = set(partners.values())
    return tuple((port, theirs[partners[name]]) for name, port in ours.items() if name in partners), (
        tuple(port for name, port in ours.items() if name not in partners),
        tuple(port for name, port in theirs.items() if name not in taken),
    )


def _stem(name: str) -> str:
    """Its words between spaces, without TensorFlow's ":0"."""
    return f" {' '.join(re.split(r'[^0-9a-z]+', name.lower().removesuffix(':0'))).strip()} "


def _fixed(port: Port) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in port.dims or ()]


def _shapes_agree(a: Port, b: Port) -> bool:
    return a.dims is None or b.accepts(a.dims)


def _types_agree(a: Port, b: Port) -> bool:
    return a.dtype == b.dtype or (can_draw(a) and can_draw(b))


def _change(a: Port, b: Port) -> str:
    if a.dtype == b.dtype:
        return f"`{a.name}` with `{b.name}`"
    return f"`{a.name}` ({type_name(a.dtype)}) with `{b.name}` ({type_name(b.dtype)})"


def _unpaired(kind: str, pairs: tuple[Pair, ...], lone: tuple[tuple[Port, ...], ...]) -> str:
    one, other = (
        ", ".join(f"`{port.name}`" for port in (*(pair[side] for pair in pairs), *lone[side])) or "(none)"
        for side in (0, 1)
    )
    doubt = ", and neither names nor shapes tell which is which" if all(lone) else ""
    return f"one has the {kind} {one}, the other {other}{doubt}"
