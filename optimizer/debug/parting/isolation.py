"""The error that each layer makes by itself, when it is given the first model's tensors.

Growth cannot tell that. The error of a quantized transformer grows most at each Softmax, which only
amplifies what the MatMuls before it have lost, so to leave it in float would gain nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import onnx

from optimizer.algorithms import grouped
from optimizer.debug.parting.flow import Point
from optimizer.debug.parting.pairs import Pair
from optimizer.ir.tensor import Array
from optimizer.runtimes import stages
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds, Program
from optimizer.runtimes.stages import Stages


def _own(b: Point) -> str:
    return f"passlens.own.{b.place}"


def _given(b: Point) -> str:
    return b.name if b.shown == b.name else f"passlens.given.{b.place}"


def _rounded(b: Point) -> str:
    return f"passlens.rounded.{b.place}"


def _has_rounding_probe(pair: Pair) -> bool:
    return pair.b.grid is not None and any(point.is_layer for point in pair.theirs)


def _on_grid(b: Point, op_type: str, source: str, result: str) -> onnx.NodeProto:
    assert b.grid is not None
    node = onnx.NodeProto(op_type=op_type, domain=b.grid.domain, attribute=b.grid.attribute, output=[result])
    node.input.extend([source, *b.grid.input[1:]])
    return node


def _taken_apart(program: Program, pairs: Sequence[Pair]) -> Program:
    """Each paired tensor becomes an input, and its node writes another."""
    graph = (model := deepcopy(program.proto)).graph
    del graph.output[:]
    written = {
        pair.b.name: f"{_own(pair.b)}.levels" * (pair.b.shown != pair.b.name) or _own(pair.b)
        for pair in pairs
    }
    for node in graph.node:
        node.output[:] = [written.get(name, name) for name in node.output]
    for pair in pairs:
        b = pair.b
        graph.input.add(name=_given(b))
        if b.shown != b.name:  # integers between QLinear operators
            graph.node.append(_on_grid(b, "QuantizeLinear", _given(b), b.name))
            graph.node.append(_on_grid(b, "DequantizeLinear", written[b.name], _own(b)))
        if _has_rounding_probe(pair):
            graph.node.append(_on_grid(b, "QuantizeLinear", _given(b), levels := f"{_rounded(b)}.levels"))
            graph.node.append(_on_grid(b, "DequantizeLinear", levels, _rounded(b)))
    return replace(program, proto=model)


class Isolation:
    """Fills `alone` and `rounding` of the pairs."""

    def __init__(self, runtime: OnnxRuntime, second: Program, pairs: Sequence[Pair]) -> None:
        self.pairs = [pair for pair in pairs if pair.b.node and pair.gauge.is_rearranged]
        self._stages = Stages(runtime, _taken_apart(second, self.pairs), ())
        self._givers = {_given(pair.b): pair for pair in self.pairs}
        self._needs = {pair: self._needed_by(pair) for pair in self.pairs}

    def _needed_by(self, pair: Pair) -> set[Pair]:
        """Also those of which it reads only the sizes."""
        inputs = self._stages.inputs_behind(_own(pair.b))
        return {pair, *(self._givers[name] for name in inputs if name in self._givers)}

    def measure(
        self, number: int, first: Iterator[stages.Seen], feeds: Feeds, tell: Callable[[], object]
    ) -> None:
        """On one sample. `first` shows the first model's tensors, and `feeds` are for the second."""
        pairs_of = grouped(self.pairs, lambda pair: pair.a.shown)
        waiters = grouped(
            ((need, pair) for pair in self.pairs for need in self._needs[pair]), lambda each: each[0]
        )
        lacking = {pair: len(needs) for pair, needs in self._needs.items()}
        uses = Counter(need for needs in self._needs.values() for need in needs)
        held: dict[Pair, Array] = {}
        ready: list[Pair] = []

        def flush() -> None:
            self._run(ready, held, feeds)
            for need in (need for pair in ready for need in self._needs[pair]):
                uses[need] -= 1
                if not uses[need]:
                    del held[need]
            ready.clear()
            tell()

        for _, name, array in first:
            for pair in pairs_of[name]:
                held[pair] = pair.gauge.as_second(number, array)
                for _, waiter in waiters[pair]:
                    lacking[waiter] -= 1
                    ready += [waiter] * (not lacking[waiter])
            if len(ready) >= 256 or sum(held[pair].nbytes for pair in ready) > stages.STAGE_BYTES:
                flush()
        flush()

    def _run(self, pairs: list[Pair], held: dict[Pair, Array], feeds: Feeds) -> None:
        given = {_given(need.b): held[need] for pair in pairs for need in self._needs[pair]}
        sums = {_own(pair.b): (pair, pair.alone) for pair in pairs}
        sums |= {_rounded(pair.b): (pair, pair.rounding) for pair in pairs if _has_rounding_probe(pair)}
        sizes = {name: held[pair].nbytes for name, (pair, _) in sums.items()}
        # Indices from one model may not suit the tensors of the other. Growth then stands in for these.
        with suppress(CannotRun):
            for _, name, array in self._stages.showing(sizes).together([feeds | given]):
                pair, tallies = sums[name]
                tallies.append(pair.gauge.straight(held[pair], array))
