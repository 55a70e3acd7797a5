"""Shows the tensors inside an If, a Loop or a Scan too, by running each body as a model of its own."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from optimizer.ir.external import TensorSource
from optimizer.ir.functions import nodes_in
from optimizer.ir.tensor import Array, dtype_of
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds, Program
from optimizer.runtimes.stages import CARRIED_BYTES, Stages, reads

MOST_ITERATIONS = 1000  # of one Loop or Scan in one run


class DeepStages:
    """As `Stages`. A tensor of a Loop comes once for each iteration. Names must be unique in the model.

    A body is left out if no run enters it, or if it needs a sequence or a tensor that NumPy cannot hold.
    """

    def __init__(self, runtime: OnnxRuntime, program: Program, wanted: Collection[str]) -> None:
        self._runtime, self._program, self._wanted = runtime, program, wanted
        graph = program.proto.graph
        self._owners = [node for node in graph.node if self._is_wanted_inside(node)]
        self._read = {name for node in self._owners for name in reads(node)}
        names = [*(info.name for info in graph.input), *(n for node in graph.node for n in node.output)]
        self._stages = Stages(runtime, program, [n for n in names if n in wanted or n in self._read])
        self.is_cut_short = False  # a Loop had more iterations than are looked at

    def tensors(self, samples: Sequence[Feeds]) -> Iterator[tuple[str, Array]]:
        if not self._owners:
            yield from ((name, array) for _, name, array in self._stages.tensors(samples))
            return
        for feeds in samples:
            held = {}
            for _, name, array in self._stages.tensors([feeds]):
                if name in self._read:
                    held[name] = array
                if name in self._wanted:
                    yield name, array
            for node in self._owners:
                with suppress(KeyError, CannotRun):  # an operand could not be fetched, or fed
                    yield from self._inside(node, held)

    def _is_wanted_inside(self, node: onnx.NodeProto) -> bool:
        if node.domain or node.op_type not in ("If", "Loop", "Scan"):
            return False
        inner = itertools.islice(nodes_in([node]), 1, None)
        return any(name in self._wanted for each in inner for name in each.output)

    def _inside(self, node: onnx.NodeProto, held: Feeds) -> Iterator[tuple[str, Array]]:
        weights = {tensor.name: tensor for tensor in self._program.proto.graph.initializer}
        operands = [_operand(name, held, weights, self._program) for name in node.input]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        branch = "body" if node.op_type != "If" else "then_branch" if operands[0] else "else_branch"
        body = attributes[branch]
        outer = reads(helper.make_node("If", [], [], then_branch=body))
        fed = {name: held[name] for name in outer if name in held or name not in weights}
        whole = self._program.proto
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import)
        model.functions.extend(whole.functions)
        model.graph.name = "body"
        model.graph.node.extend(body.node)
        model.graph.initializer.extend([*body.initializer, *(weights[n] for n in outer if n not in fed)])
        model.graph.input.extend(onnx.ValueInfoProto(name=n) for n in (*(i.name for i in body.input), *fed))
        program = replace(self._program, proto=model)
        stages = DeepStages(self._runtime, program, self._wanted)
        runs = (
            iter([fed])
            if node.op_type == "If"
            else self._iterations(node, attributes, operands, program, fed)
        )
        for group in _grouped(runs):
            yield from stages.tensors(group)
        self.is_cut_short |= stages.is_cut_short

    def _iterations(
        self, node: onnx.NodeProto, attributes: dict[str, Any], operands: list[Any], body: Program, fed: Feeds
    ) -> Iterator[Feeds]:
        """The inputs of the body, each time that it runs."""
        inputs = [info.name for info in attributes["body"].input]
        outputs = [info.name for info in attributes["body"].output]
        is_loop = node.op_type == "Loop"
        if len(operands) > len(inputs):
            raise CannotRun("a Scan of opset 8 runs once for each sample of a batch")
        if is_loop:
            # A counter that is declared as a vector is fed as one.
            counter = [1] * len(attributes["body"].input[0].type.tensor_type.shape.dim)
            limit, condition, *rest = operands
            state, scanned = [np.array(True) if condition is None else condition, *rest], []
            turns = MOST_ITERATIONS + 1 if limit is None else int(limit.item())
        else:
            count = attributes["num_scan_inputs"]
            state, condition = operands[:-count], None
            axes, backwards = (
                attributes.get(f"scan_input_{key}", [0] * count) for key in ("axes", "directions")
            )
            ways = zip(operands[-count:], axes, backwards, strict=True)
            scanned = [np.moveaxis(array, axis, 0)[:: -1 if back else 1] for array, axis, back in ways]
            turns = len(scanned[0])
        stepping = None
        for turn in range(turns):
            if condition is not None and not state[0]:
                return
            if turn == MOST_ITERATIONS:
                self.is_cut_short = True
                return
            arrays = [
                *([np.full(counter, turn, np.int64)] if is_loop else []),
                *state,
                *(np.array(each[turn]) for each in scanned),
            ]
            feeds = fed | dict(zip(inputs, arrays, strict=True))
            yield feeds
            if carried := outputs[: len(state)]:
                stepping = stepping or _typed(body, feeds, carried)
                made = self._runtime.run(stepping, feeds)
                state = [made[name] for name in carried]


def _operand(name: str, held: Feeds, weights: dict[str, onnx.TensorProto], program: Program) -> Any:
    if not name or name in held:
        return held.get(name)
    return TensorSource(program.folder).tensor(weights[name], name).numpy()


def _typed(body: Program, feeds: Feeds, outputs: list[str]) -> Program:
    model = deepcopy(body.proto)
    for info in model.graph.input:
        if feeds[info.name].dtype.kind not in "fiub":
            raise CannotRun("a body has an input of another type")
        info.type.tensor_type.elem_type = dtype_of(feeds[info.name])
    return replace(body, proto=model, tensors=outputs)


def _grouped(runs: Iterator[Feeds]) -> Iterator[list[Feeds]]:
    """As many as fit in memory together, since each group loads the body anew."""
    group: list[Feeds] = []
    sizes: dict[int, int] = {}
    for feeds in runs:
        group.append(feeds)
        sizes |= {id(array): array.nbytes for array in feeds.values()}
        if sum(sizes.values()) > CARRIED_BYTES:
            yield group
            group, sizes = [], {}
    if group:
        yield group
