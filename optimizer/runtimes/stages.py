"""Runs a model a few nodes at a time, so that every tensor can be seen while few are in memory.

    with OnnxRuntime(cancel) as runtime, on_disk("the model", snapshot) as program:
        for sample, name, array in Stages(runtime, program).tensors(samples):
            ...

Each stage is a model of its own, with only the weights that it reads. Sizes are learnt on the way, so
nothing depends on shape inference. Tensors inside an If, a Loop or a function are not seen.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError
from optimizer.export.writer import write_model
from optimizer.files.saving import DataWriter
from optimizer.ir.functions import by_key, callee_key, nodes_in
from optimizer.ir.graph import Value
from optimizer.ir.tensor import Array, dtype_of, item_size
from optimizer.ir.traits import RANDOM_OPS
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import Feeds, Outputs, Program

STAGE_BYTES = 48 << 20  # of the weights that a stage reads, and of the tensors that it returns
CARRIED_BYTES = 128 << 20  # of the tensors that wait for a later stage, over all samples that run together
_WHOLE_BYTES = 256 << 20  # fewer weights may as well be loaded at once
_FIRST_TENSORS, _MOST_TENSORS = 4, 64  # per stage, while their sizes are guesses
_TYPES = "float float16 double bool string int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_EXCHANGEABLE = {f"tensor({name})" for name in _TYPES.split()}  # with NumPy

Seen = tuple[int, str, Array]  # the number of the sample, and a tensor


@contextmanager
def on_disk(title: str, model: Snapshot, names: dict[Value, str] | None = None) -> Iterator[Program]:
    """With its weights in a temporary file, from which the runtime maps those of one stage."""
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        try:
            with Path(folder, "weights").open("wb") as file:
                data = DataWriter(file)
                proto = write_model(model, data.store, names)
        except OSError as error:
            raise InputError(
                f"cannot write to {folder}: {error.strerror}; make room, or set TMPDIR"
            ) from None
        data.locate("weights")
        program = Program(title, proto, Path(folder), model.io())
        del model, data  # so that a caller who lets go of the graph frees its weights
        yield program


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its bodies read from outside."""
    names = list(node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {info.name for info in body.input} | {tensor.name for tensor in body.initializer}
        own.update(name for inner in body.node for name in inner.output)
        inside = [*(name for inner in body.node for name in reads(inner)), *(o.name for o in body.output)]
        names += (name for name in inside if name not in own)
    return [name for name in dict.fromkeys(names) if name]


class Stages:
    """Shows the `wanted` tensors, about in that order; by default all inputs and all that nodes compute.

    Feeds and tensors are in the program's own layout, whatever its `io`. Sequences, and tensors of a type
    that NumPy lacks, are left out. Raises `CannotRun` and `Rejected`, as the runtime does.
    """

    def __init__(self, runtime: OnnxRuntime, program: Program, wanted: Iterable[str] | None = None) -> None:
        self._runtime, self._program = runtime, program
        graph = program.proto.graph
        self._nodes = list(graph.node)
        self._reads = [reads(node) for node in self._nodes]
        self._makers = {name: at for at, node in enumerate(self._nodes) for name in node.output if name}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self._functions = by_key(program.proto.functions)
        inputs = [info.name for info in graph.input]
        if wanted is None:
            wanted = [
                *inputs,
                *(n for n, at in self._makers.items() if self._nodes[at].op_type != "Constant"),
            ]
        self._inputs = set(inputs) - self._weights.keys()
        self._plan(wanted, {})

    def showing(self, sizes: dict[str, int]) -> Stages:
        """The same model for other tensors, of so many bytes each. Quicker than to start anew."""
        other = copy(self)
        other._plan(sizes, dict(sizes))
        return other

    def inputs_behind(self, name: str) -> set[str]:
        return self._inputs.intersection(n for at in self._needed([name], _never) for n in self._reads[at])

    def _plan(self, wanted: Iterable[str], sizes: dict[str, int]) -> None:
        self._wanted = dict.fromkeys(wanted)
        order = self._needed(self._wanted, _never)
        # What follows from weights alone, such as a dequantized one, is computed again in each stage.
        self._varying = set(self._inputs)
        for at in order:
            if self._is_random(self._nodes[at]) or not self._varying.isdisjoint(self._reads[at]):
                self._varying.update(self._nodes[at].output)
        self._order = [
            at for at in order if any(n in self._varying or n in self._wanted for n in self._nodes[at].output)
        ]
        self._last_read = {name: place for place, at in enumerate(self._order) for name in self._reads[at]}
        self._sizes = sizes
        self.most_carried = 0  # in bytes, for one sample
        self.progress = 0.0  # from 0 to 1

    def tensors(self, samples: Sequence[Feeds]) -> Iterator[Seen]:
        """For any number of samples. The first runs alone, to learn how many fit in memory together."""
        for group in in_groups(len(samples), lambda: self.most_carried):
            for number, name, array in self.together(samples[group.start : group.stop], group, len(samples)):
                yield group.start + number, name, array

    def together(self, samples: Sequence[Feeds], group: range = range(1), total: int = 1) -> Iterator[Seen]:
        """Loads each stage once for all these samples. `group` of `total` is their share of the progress."""
        carried = [dict(feeds) for feeds in samples]
        for number, feeds in enumerate(samples):
            yield from ((number, name, array) for name, array in feeds.items() if name in self._wanted)
        start, most = 0, _FIRST_TENSORS
        while start < len(self._order):
            stage, end = self._loaded(start, self._end(start, most, carried[0]), carried[0])
            inputs = [info.name for info in stage.proto.graph.input]
            fresh = {name for at in self._order[start:end] for name in self._nodes[at].output}
            for number, held in enumerate(carried):
                made = (
                    self._runtime.run(stage, {name: held[name] for name in inputs}) if stage.tensors else {}
                )
                self._sizes.update((name, array.nbytes) for name, array in made.items())
                held.update((name, array) for name, array in made.items() if name in self._varying)
                for name in [
                    n for n in held if self._last_read.get(n, -1) < end and n not in samples[number]
                ]:
                    del held[name]
                self.most_carried = max(self.most_carried, sum(array.nbytes for array in held.values()))
                for name in list(made):
                    array = made.pop(name)
                    if name in self._wanted and name in fresh:
                        yield number, name, array
            start, most = end, min(2 * most, _MOST_TENSORS)
            self.progress = (group.start + len(group) * end / len(self._order)) / total

    def _needed(self, names: Iterable[str], is_given: Callable[[str], bool]) -> list[int]:
        """The nodes behind these tensors, producers first."""
        done: dict[int, None] = {}
        stack: list[tuple[int | None, Iterator[str]]] = [(None, iter(names))]
        entered = set()
        while stack:
            for name in stack[-1][1]:
                at = self._makers.get(name)
                if at is not None and at not in entered and not is_given(name):
                    entered.add(at)
                    stack.append((at, iter(self._reads[at])))
                    break
            else:
                if (at := stack.pop()[0]) is not None:
                    done[at] = None
        return list(done)

    def _called(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.FunctionProto]:
        found, pending = {}, [nodes] if self._functions else []
        while pending:
            for key in map(callee_key, nodes_in(pending.pop())):
                if key in self._functions and key not in found:
                    found[key] = self._functions[key]
                    pending.append(found[key].node)
        return list(found.values())

    def _is_random(self, node: onnx.NodeProto) -> bool:
        inside = nodes_in([node], *(function.node for function in self._called([node])))
        return any(each.op_type in RANDOM_OPS or each.op_type == "Dropout" for each in inside)

    def _end(self, start: int, most: int, held: Feeds) -> int:
        """Where the stage is full. A tensor that was never seen is taken to be as large as any that was."""
        guess = max([*self._sizes.values(), *(array.nbytes for array in held.values())], default=0)
        returned = stored = guessed = 0
        for place in range(start, len(self._order)):
            node = self._nodes[self._order[place]]
            names = [name for name in node.output if name in self._wanted]
            returned += sum(self._sizes.get(name, guess) for name in names)
            guessed += sum(name not in self._sizes for name in names)
            stored += self._stored_bytes(self._order[place])
            if place > start and (max(returned, stored) > STAGE_BYTES or guessed > most):
                return place
        return len(self._order)

    def _stored_bytes(self, at: int) -> int:
        nodes = [at, *self._needed(self._reads[at], self._varying.__contains__)]
        weights = (self._weights[n] for each in nodes for n in self._reads[each] if n in self._weights)
        return _bytes_of(weights, (self._nodes[each] for each in nodes))

    def _loaded(self, start: int, end: int, held: Feeds) -> tuple[Program, int]:
        """The stage and its end, which moves on while a tensor that NumPy cannot hold would cross it."""
        while True:
            made = [name for at in self._order[start:end] for name in self._nodes[at].output if name]
            crossing = {n for n in made if n in self._varying and self._last_read.get(n, -1) >= end}
            stage = self._stage([n for n in made if n in crossing or n in self._wanted], held)
            if not stage.tensors:
                return stage, end
            self._runtime.load(stage)
            others = {
                name for name, kind in self._runtime.output_types().items() if kind not in _EXCHANGEABLE
            }
            if not others:
                return stage, end
            if not others & crossing:
                return replace(stage, tensors=[name for name in stage.tensors if name not in others]), end
            end = 1 + max(self._last_read[name] for name in others & crossing)

    def _stage(self, outputs: list[str], held: Feeds) -> Program:
        whole = self._program.proto
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import)
        graph, nodes = model.graph, self._needed(outputs, held.__contains__)
        graph.name = "stage"
        graph.node.extend(self._nodes[at] for at in nodes)
        model.functions.extend(self._called(graph.node))
        for name in dict.fromkeys(name for at in nodes for name in self._reads[at]):
            if name in held:
                dtype = TensorProto.STRING if held[name].dtype.kind in "OSU" else dtype_of(held[name])
                graph.input.append(helper.make_tensor_value_info(name, dtype, None))
            elif name in self._weights:
                graph.initializer.append(self._weights[name])
            elif name in self._sparse:
                graph.sparse_initializer.append(self._sparse[name])
        return Program(self._program.title, model, self._program.folder, tensors=outputs)


class StagedRuntime(OnnxRuntime):
    """Runs a model with large weights in stages. It then returns only the outputs that are tensors."""

    def run(self, program: Program, feeds: Feeds) -> Outputs:
        graph = program.proto.graph
        # A stage has no outputs of its own.
        if not graph.output or _bytes_of(graph.initializer, graph.node) < _WHOLE_BYTES:
            return super().run(program, feeds)
        stages = Stages(self, program, [info.name for info in graph.output])
        return {name: array for _, name, array in stages.together([feeds])}


def _never(name: str) -> bool:
    return False


def _bytes_of(weights: Iterable[TensorProto], nodes: Iterable[onnx.NodeProto]) -> int:
    tensors = (*weights, *(each.t for node in nodes for each in node.attribute if each.HasField("t")))
    return sum(math.prod(tensor.dims) * item_size(tensor.data_type) for tensor in tensors)


def in_groups(samples: int, bytes_of_one: Callable[[], int]) -> Iterator[range]:
    """The first sample, and then as many at a time as fit, by what was seen so far."""
    start = 0
    while start < samples:
        count = max(1, CARRIED_BYTES // max(1, bytes_of_one())) if start else 1
        yield range(start, min(samples, start + count))
        start += count
