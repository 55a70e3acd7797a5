"""Takes the loops out of a model. The profiler would record, and slow down, each node in each turn."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from optimizer.ir.functions import FunctionKey, by_key, callee_key
from optimizer.ir.graph import Node
from optimizer.runtimes.runtime import Feeds, Program, Runtime

_REPEATING = ("Loop", "Scan", "SequenceMap")

Piece = tuple[Program, Feeds]


def split_at_loops(
    runtime: Runtime, program: Program, feeds: Feeds, nodes: Sequence[Node]
) -> tuple[Piece | None, dict[int, Piece]]:
    """The model without its loops, and each loop alone by its place, with what they read in one run."""
    model, graph = program.proto, program.proto.graph
    functions = by_key(model.functions)
    loops = {place: node for place, node in enumerate(graph.node) if _repeats(node, functions)}
    if not loops:
        return (program, feeds), {}
    made = {
        name: v
        for n, p in zip(nodes, graph.node, strict=True)
        for name, v in zip(p.output, n.outputs, strict=False)
        if name
    }
    constants = {name: node for node in graph.node if node.op_type == "Constant" for name in node.output}
    reads = {
        place: [n for n in _reads([node]) if n in made and n not in constants]
        for place, node in loops.items()
    }
    results = [name for node in loops.values() for name in node.output if name]
    arguments = list(dict.fromkeys(name for each in reads.values() for name in each))
    known = runtime.run(replace(program, tensors=[*arguments, *results]), feeds)

    def piece(members: Sequence[onnx.NodeProto], given: Iterable[str], outputs: Iterable[str]) -> Piece:
        ports = [helper.make_value_info(name, made[name].type or _type_of(known[name])) for name in given]
        proto, values = _model_of(model, members, ports, outputs), feeds | known
        return replace(program, proto=proto), {
            i.name: values[i.name] for i in proto.graph.input if i.name in values
        }

    alone = {
        place: piece(
            [*(constants[n] for n in _reads([node]) if n in constants), node], reads[place], node.output
        )
        for place, node in loops.items()
    }
    rest = [node for place, node in enumerate(graph.node) if place not in loops]
    ends = [
        name for name in (*arguments, *(i.name for i in graph.output)) if name in made and name not in results
    ]
    return piece(rest, results, ends) if ends else None, alone


def _repeats(node: onnx.NodeProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> bool:
    called = functions.get(callee_key(node))
    inner = [*(called.node if called else ()), *(each for a in node.attribute for each in a.g.node)]
    return node.op_type in _REPEATING or any(_repeats(each, functions) for each in inner)


def _reads(nodes: Iterable[onnx.NodeProto]) -> dict[str, None]:
    """The tensors that these nodes read, including those that their bodies capture."""

    def names(node: onnx.NodeProto) -> Iterator[str]:
        yield from node.input
        for body in (each.g for each in node.attribute):
            own = {each.name for each in body.input} | {each.name for each in body.initializer}
            own.update(name for inner in body.node for name in inner.output)
            yield from (n for n in (*_reads(body.node), *(i.name for i in body.output)) if n not in own)

    return dict.fromkeys(name for node in nodes for name in names(node) if name)


def _type_of(data: Any) -> onnx.TypeProto:
    if isinstance(data, list):
        return helper.make_sequence_type_proto(_type_of(data[0] if data else np.float32(0)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(data.dtype), None)


def _model_of(
    model: onnx.ModelProto,
    nodes: Collection[onnx.NodeProto],
    ports: Sequence[onnx.ValueInfoProto],
    outputs: Iterable[str],
) -> onnx.ModelProto:
    """These nodes, with the inputs and weights of `model` that they read."""
    whole, read = model.graph, _reads(nodes)
    graph = onnx.GraphProto(
        name=whole.name,
        node=nodes,
        input=[each for each in (*whole.input, *ports) if each.name in read],
        output=[onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs) if name],
        initializer=[each for each in whole.initializer if each.name in read],
        sparse_initializer=[each for each in whole.sparse_initializer if each.values.name in read],
    )
    return onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions, graph=graph
    )
