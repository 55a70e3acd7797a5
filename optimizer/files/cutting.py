"""Cuts a model at inner tensors, which become its inputs or outputs. It comes before the passes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import onnx

from optimizer.algorithms import reachable
from optimizer.engine.options import Options
from optimizer.engine.trace import Trace
from optimizer.errors import InputError
from optimizer.export.value_info import SizeWriter
from optimizer.ir.dims import symbol
from optimizer.ir.graph import Graph, Node, Value, present, within
from optimizer.ir.lookup import tensors_named
from optimizer.ir.schemas import schema_of
from optimizer.ir.types import type_parameter
from optimizer.phrases import listed
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.inputs import Pins, describe_inputs, pins_among
from optimizer.shapes.spellings import DYNAMIC, ONLY_INPUT

_MOST_NAMED = 6


def cut_model(graph: Graph, options: Options) -> tuple[frozenset[str], list[dict[str, Any]]]:
    """Edits `graph.proto`, so the graph is of no use afterwards. Returns `cut_inputs` and `uncut_inputs`."""
    starts = tensors_named(graph, "--cut-from", options.cut_from)
    ends = tensors_named(graph, "--cut-to", options.cut_to) or graph.main.outputs
    needed = _needed(ends, starts)
    if starts:
        _require_closed(graph, starts, ends, needed)
    inputs = [*starts, *(value for value in graph.main.inputs if value in needed and value not in starts)]
    gone = frozenset(value.name for value in graph.main.inputs if value not in inputs)
    # Sizes that were pinned above the cut hold at the cut.
    pins = pins_among(graph, options.input_shape, gone)
    infer_graph(graph, pins, options.trust_dim_names)
    if unknown_starts := [value for value in starts if value.type is None and not _is_known(value)]:
        for value in unknown_starts:
            _describe(graph, value, options.input_shape, is_only_input=len(inputs) == 1)
        infer_graph(graph)
    uncut = describe_inputs(graph)
    _rewrite(graph, inputs, starts, ends, needed)
    return gone.union(pins), uncut


def _is_known(value: Value) -> bool:
    return bool(value.dtype) and value.shape is not None


def _describe(graph: Graph, start: Value, pins: Pins, is_only_input: bool) -> None:
    """Behind an unknown operator, the user or the file gives the shape, and the readers the type."""
    start.dtype = start.dtype or _type_among_readers(start, graph.opset)
    if start.shape is not None:
        return
    sizes = pins.get(start.name, pins.get(ONLY_INPUT) if is_only_input else None)
    if sizes is None and (info := graph.declared.get(start)) and info.type.tensor_type.HasField("shape"):
        sizes = tuple(dim.dim_value or DYNAMIC for dim in info.type.tensor_type.shape.dim)
    if sizes is None:
        raise InputError(
            f"--cut-from: the shape of {start.name!r} is unknown; state it with --input-shape, "
            f"as in {start.name}=1,3,{DYNAMIC}"
        )
    start.shape = tuple(
        size if size >= 0 else symbol(graph.next_id(), f"{start.name}.{axis}")
        for axis, size in enumerate(sizes)
    )


def _type_among_readers(start: Value, opset: int) -> int:
    """The element type of any tensor that shares a type parameter with it, or 0."""

    def same_type(value: Value) -> Iterator[Value]:
        for node, slot in value.uses:
            if node.is_standard and not node.bodies and (schema := schema_of(node.op, opset)):
                wanted = type_parameter(schema.inputs, slot)
                for formals, values in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
                    yield from (
                        v for at, v in enumerate(values) if v and type_parameter(formals, at) == wanted
                    )

    return next((value.dtype for value in reachable([start], same_type) if value.dtype), 0)


def _reads(node: Node) -> Iterator[Value]:
    """Includes all that its bodies read, since a body keeps even its dead nodes."""
    for each in within(node):
        yield from present(each.inputs)
        yield from (value for body in each.bodies for value in body.outputs)


def _needed(ends: Iterable[Value], starts: Collection[Value]) -> set[Value]:
    return set(reachable(ends, lambda v: _reads(v.producer) if v.producer and v not in starts else ()))


def _require_closed(
    graph: Graph, starts: Sequence[Value], ends: Sequence[Value], needed: Collection[Value]
) -> None:
    """Raises unless every start is needed, and the cut model needs no other input."""
    for value in starts:
        if value not in needed and value not in graph.main.inputs:
            raise InputError(f"--cut-from: no output of the cut needs {value.name!r}; leave it out")
    if missing := _open_inputs(graph, starts, needed):
        inputs = listed((repr(value.name) for value in missing), _MOST_NAMED)
        advice = listed(repr(value.name) for value in _closing(graph, starts, ends))
        raise InputError(
            f"the cut leaves the input{'s' * (len(missing) > 1)} {inputs} open, which its outputs need; "
            f"add {advice} to --cut-from, or end it earlier with --cut-to"
        )


def missing_starts(graph: Graph, options: Options) -> list[str]:
    """The tensors to add to `cut_from`, so that the cut model needs no other input."""
    starts = tensors_named(graph, "--cut-from", options.cut_from)
    ends = tensors_named(graph, "--cut-to", options.cut_to) or graph.main.outputs
    return [value.name for value in _closing(graph, starts, ends)] if starts else []


def _open_inputs(graph: Graph, starts: Collection[Value], needed: Collection[Value]) -> list[Value]:
    return [value for value in graph.fed_inputs() if value in needed and value not in starts]


def _closing(graph: Graph, starts: Sequence[Value], ends: Sequence[Value]) -> list[Value]:
    """The further tensors to cut at: those that flow from the remaining inputs into the cut model."""
    needed = _needed(ends, starts)
    behind, beside, border = set(starts), set(_open_inputs(graph, starts, needed)), dict[Value, None]()
    for node in graph.sorted_nodes():
        if node.scope.owner is None and any(v in needed and v not in starts for v in node.outputs):
            reads = list(_reads(node))
            if behind.intersection(reads):
                behind.update(node.outputs)
                border |= dict.fromkeys(value for value in reads if value in beside and value not in behind)
            elif beside.intersection(reads):
                beside.update(node.outputs)
    return [*border, *_open_inputs(graph, [*starts, *border], _needed(ends, {*starts, *border}))]


def _rewrite(
    graph: Graph, inputs: list[Value], starts: list[Value], ends: list[Value], needed: Collection[Value]
) -> None:
    main, sizes = graph.proto.graph, SizeWriter(Trace(graph).at(0))
    ports = {info.name: info for info in (*main.output, *main.input)}
    new_inputs, new_outputs = ([_port(graph, v, ports, sizes) for v in side] for side in (inputs, ends))
    cut = {value.name for value in starts}
    # A body may use a name that the main graph gives to a later tensor.
    bodies = [body for node in graph.nodes() for body in node.bodies]
    inner = {v for body in bodies for v in (*body.inputs, *(v for node in body.nodes for v in node.outputs))}
    made = {value.name for value in needed if value not in inner} - cut
    computed = {v.name for v in needed if v.producer and v not in inner} - cut
    made |= {
        entry.value
        for annotation in main.quantization_annotation
        if annotation.tensor_name in made or annotation.tensor_name in cut
        for entry in annotation.quant_parameter_tensor_names
    }
    weights = ({tensor.name for tensor in main.initializer} & made) - {value.name for value in inputs}
    # Weights are listed as inputs before IR version 4, and may be since.
    listed_weights = [ports[name] for name in ports if name in weights]
    new_inputs += (info for info in listed_weights if info in main.input)
    _keep(main.node, lambda node: not computed.isdisjoint(node.output))
    _keep(main.initializer, lambda tensor: tensor.name in made)
    _keep(main.sparse_initializer, lambda tensor: tensor.values.name in made)
    _keep(main.value_info, lambda info: info.name in made)
    _keep(main.quantization_annotation, lambda each: each.tensor_name in made or each.tensor_name in cut)
    for node in main.node:  # one that stays for another of its outputs
        node.output[:] = [
            graph.unique_label(f"{name}_unused") if name in cut else name for name in node.output
        ]
    for side, infos in ((main.input, new_inputs), (main.output, new_outputs)):
        count = len(side)
        side.extend(infos)
        del side[:count]
    del graph.proto.training_info[:]


def _keep(entries: Any, is_kept: Callable[[Any], bool]) -> None:
    """Filters in place, since rebuilding the list would copy every weight."""
    for index in reversed(range(len(entries))):
        if not is_kept(entries[index]):
            del entries[index]


def _port(
    graph: Graph, value: Value, ports: dict[str, onnx.ValueInfoProto], sizes: SizeWriter
) -> onnx.ValueInfoProto:
    if value.name in ports and not graph.pinned:
        return ports[value.name]
    if value.dtype and value.shape is not None and value.type is None:
        return onnx.helper.make_value_info(value.name, sizes.type_of(value, value.shape))
    if value in graph.declared:
        return graph.declared[value]
    if value.type is not None:
        return onnx.helper.make_value_info(value.name, value.type)
    unknown_part = "rank" if value.dtype else "type"
    raise InputError(
        f"an input or output needs a {unknown_part}, and that of {value.name!r} is unknown; cut elsewhere"
    )
