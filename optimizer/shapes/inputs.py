"""The sizes of the model's inputs: as declared, as pinned, and equal where names or nodes say so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import onnx

from optimizer.errors import InputError
from optimizer.ir.dims import Dim, Shape, nominal, symbol
from optimizer.ir.graph import Graph, Node, Value, present
from optimizer.ir.types import type_spelling
from optimizer.shapes.bounds import at_least
from optimizer.shapes.spellings import DYNAMIC, ONLY_INPUT

_PLACEHOLDERS = frozenset({"", "?", "*", "-1", "none", "null", "unknown", "unk", "dynamic", "dyn"})

Declared = list[int | str] | None  # a fixed size or a name per axis; None is an unknown rank

Pins = Mapping[str, tuple[int, ...]]  # sizes that the user fixed, by input


def _declared(info: onnx.ValueInfoProto) -> Declared:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in tensor.shape.dim]


def _interface(graph: Graph) -> Iterator[onnx.ValueInfoProto]:
    """The inputs as the file declares them, without the weights."""
    weights = {tensor.name for tensor in graph.proto.graph.initializer}
    return (info for info in graph.proto.graph.input if info.name not in weights)


def _format(dims: Declared) -> str:
    return "[any rank]" if dims is None else f"[{', '.join(str(dim or '?') for dim in dims)}]"


def describe_inputs(graph: Graph, as_edited: bool = False) -> list[dict[str, Any]]:
    """For a form that pins sizes. A size is a number if fixed, and else its name, or "?"."""
    described = []
    fed = {value.name for value in graph.fed_inputs()}
    for info in (
        [each for each in graph.main.proto.input if each.name in fed] if as_edited else _interface(graph)
    ):
        if info.type.HasField("tensor_type"):
            dims, pinned = _declared(info), graph.pinned.get(info.name)
            described.append({
                "name": info.name,
                "dtype": type_spelling(info.type.tensor_type.elem_type),
                "dims": None if dims is None else [dim or "?" for dim in dims],
                "dynamic": dims is None or any(isinstance(dim, str) for dim in dims),
                "pinned": None if pinned is None else list(pinned),
            })  # fmt: skip
    return described


def open_inputs(graph: Graph) -> dict[str, list[int] | None]:
    """The inputs with a size that is neither fixed nor pinned, each with typical sizes if it has a rank."""
    names = {info.name for info in graph.main.proto.input if info.type.HasField("tensor_type")}
    return {
        value.name: None if value.shape is None else [nominal(dim) for dim in value.shape]
        for value in graph.fed_inputs()
        if value.name in names and value.static_shape is None
    }


def _tensors(graph: Graph) -> dict[str, Declared]:
    return {info.name: _declared(info) for info in _interface(graph) if info.type.HasField("tensor_type")}


def pin_error(graph: Graph, fault: str) -> InputError:
    listed = ", ".join(f"{name} {_format(dims)}" for name, dims in _tensors(graph).items()) or "none"
    return InputError(f"--input-shape: {fault}; the model's inputs are {listed}")


def checked_pins(graph: Graph, given: Pins) -> dict[str, tuple[int, ...]]:
    """The pins by the inputs' names, also those given by a dimension's name.

    Raises `InputError` unless they fit the inputs as declared.
    """
    inputs = _tensors(graph)
    pins = {
        name: sizes
        for name, sizes in given.items()
        if name not in graph.cut_inputs or _is_dimension(name, sizes, inputs)
    }
    if ONLY_INPUT in pins:
        if len(inputs) != 1:
            raise pin_error(graph, "put the input's name before its sizes, as in x=1,3")
        pins = dict.fromkeys(inputs, pins.pop(ONLY_INPUT)) | pins
    named = {name: sizes[0] for name, sizes in pins.items() if _is_dimension(name, sizes, inputs)}
    pins = {name: sizes for name, sizes in pins.items() if name not in named}
    for name, sizes in pins.items():
        if (fault := _fault(name, sizes, inputs)) is not None:
            raise pin_error(graph, fault)
    for name, dims in inputs.items():
        if dims and not named.keys().isdisjoint(dims):
            by_name = [dim if isinstance(dim, int) else named.get(dim, DYNAMIC) for dim in dims]
            pairs = zip(pins.get(name, by_name), by_name, strict=True)
            pins[name] = tuple(size if own == DYNAMIC else own for own, size in pairs)
    return {name: tuple(map(int, sizes)) for name, sizes in pins.items()}


def _is_dimension(name: str, sizes: tuple[int, ...], inputs: Mapping[str, Declared]) -> bool:
    """Whether a pin such as `batch=1` is that of a dimension. An input of rank 1 comes first."""
    if len(sizes) != 1 or not DYNAMIC <= sizes[0] < 2**63 or len(inputs.get(name, ()) or ()) == 1:
        return False
    return any(name in (dims or ()) for dims in inputs.values())


def pins_among(graph: Graph, given: Pins, names: Collection[str]) -> dict[str, tuple[int, ...]]:
    """The pins of these inputs, and those of dimensions."""
    inputs = _tensors(graph)
    return {
        name: sizes for name, sizes in given.items() if name in names or _is_dimension(name, sizes, inputs)
    }


def is_pinned(graph: Graph, name: str, axis: int) -> bool:
    return name in graph.pinned and graph.pinned[name][axis] != DYNAMIC


def fixed_anyway(graph: Graph, batch_axes: Mapping[str, int]) -> Iterator[str]:
    """A sentence for each size that was to stay dynamic, and that the model fixes."""
    for name, dims in _tensors(graph).items():
        for axis, dim in enumerate(dims or () if name in graph.pinned else ()):
            if isinstance(dim, int) and not is_pinned(graph, name, axis) and axis != batch_axes.get(name):
                yield (
                    f"axis {axis} of '{name}' stays {dim}: {DYNAMIC} cannot make a fixed size dynamic; "
                    "for the batch, --batch NAME does"
                )


def _fault(name: str, sizes: tuple[int, ...], inputs: Mapping[str, Declared]) -> str | None:
    if name not in inputs:
        if any(name in (dims or ()) for dims in inputs.values()):
            return f"'{name}' is a dimension, and takes one size"
        return f"there is no input{' or dimension' * (len(sizes) == 1)} '{name}'"
    if any(not DYNAMIC <= size < 2**63 for size in sizes):
        return f"{list(sizes)} is no valid shape for '{name}'"
    if (dims := inputs[name]) is None:
        return None
    if len(dims) != len(sizes):
        return f"'{name}' has rank {len(dims)}, not {len(sizes)}"
    for axis, (dim, size) in enumerate(zip(dims, sizes, strict=True)):
        if isinstance(dim, int) and size not in (dim, DYNAMIC):
            advice = f" (--batch {size} changes a fixed batch)" * (axis == 0)
            return f"axis {axis} of '{name}' is fixed at {dim}, not {size}{advice}"
    return None


def shared_names(graph: Graph, edited: onnx.GraphProto | None = None) -> dict[str, list[tuple[str, int]]]:
    """The names that stand for one size in several inputs, each with its (input, axis) pairs."""
    places: dict[str, list[tuple[str, int]]] = {}
    for info in (edited or graph.proto.graph).input:
        for axis, dim in enumerate(_declared(info) or ()):
            if isinstance(dim, str) and dim.strip().lower() not in _PLACEHOLDERS:
                places.setdefault(dim, []).append((info.name, axis))
    # A name that one input repeats is a placeholder too.
    return {name: found for name, found in places.items() if 1 < len(found) == len(dict(found))}


def input_shapes(graph: Graph, trust_dim_names: bool) -> dict[str, Shape | None]:
    """A shape for each input of the file, with a new symbol for each size that may vary on its own."""
    declared = {info.name: _declared(info) for info in graph.proto.graph.input}
    pins = graph.pinned
    shared = shared_names(graph)
    trusted = shared if trust_dim_names else {}
    known: dict[str, Dim] = {}
    for name, places in trusted.items():
        pinned = {pins[input_name][axis] for input_name, axis in places if is_pinned(graph, input_name, axis)}
        if len(pinned) == 1:
            known[name] = int(pinned.pop())
    uses = Counter(dim for dims in declared.values() for dim in dims or ())
    # A dimension's name goes to the symbol of the first input that uses it.
    free = {*shared, *(dim for dim, count in uses.items() if count == 1)}

    def size(input_name: str, axis: int, dims: list[int | str]) -> Dim:
        if is_pinned(graph, input_name, axis):
            return pins[input_name][axis]
        dim = dims[axis]
        if isinstance(dim, int) or dim in known:
            return dim if isinstance(dim, int) else known[dim]
        telling = dim in free and dim.strip().lower() not in _PLACEHOLDERS
        free.discard(dim)
        made = symbol(graph.next_id(), dim if telling else f"{input_name}.{axis}", _typical(axis, dims))
        if dim in trusted:
            known[dim] = made
        return made

    shapes: dict[str, Shape | None] = {}
    for name, dims in declared.items():
        if dims is None and name in pins:
            dims = [""] * len(pins[name])
        shapes[name] = None if dims is None else tuple(size(name, i, dims) for i in range(len(dims)))
    return shapes


def _typical(axis: int, dims: list[int | str]) -> int:
    if axis == 0 and len(dims) > 1:
        return 1
    is_image = len(dims) == 4 and any(dims[channels] in (1, 3, 4) for channels in (1, 3))
    return 224 if is_image and sum(isinstance(dim, str) for dim in dims[1:]) > 1 else 64


def forced_equal(graph: Graph) -> dict[Dim, Dim]:
    """From each such size to the first of those that it equals. Needs an inferred graph."""
    shapes = {value.name: value.shape for value in graph.main.inputs}
    names: dict[Dim, str] = {
        shape[axis]: name
        for name, places in shared_names(graph).items()
        for each, axis in places
        if (shape := shapes.get(each)) and not isinstance(shape[axis], int)
    }
    order = {dim: place for place, dim in enumerate(names)}
    first = {dim: dim for dim in names}
    for node in graph.main.nodes if names else ():
        for a, b in _equal_sizes(node):
            if a in names and names[a] == names.get(b) and first[a] != first[b]:
                kept, merged = sorted((first[a], first[b]), key=order.__getitem__)
                first = {dim: kept if other == merged else other for dim, other in first.items()}
    return {dim: other for dim, other in first.items() if dim != other}


def _equal_sizes(node: Node) -> Iterator[tuple[Dim, Dim]]:
    """Pairs of sizes that the node needs to be equal. Broadcasting gives none: either may be 1."""
    if node.op == "MatMul" and (left := node.input(0).shape) and (right := node.input(1).shape):
        yield left[-1], right[-2:][0]
    elif node.op == "Concat" and (rank := node.output.rank):
        operands = [value for value in present(node.inputs) if value.rank == rank]
        for axis in set(range(rank)) - {node.attr("axis") % rank}:
            sizes = [value.shape[axis] for value in operands if value.shape and _is_filled(value, axis)]
            yield from zip(sizes, sizes[1:], strict=False)


def _is_filled(value: Value, but_for: int) -> bool:
    """onnxruntime overlooks the sizes of an empty operand, such as a cache before the first token."""
    return all(at_least(dim, 1) for axis, dim in enumerate(value.shape or ()) if axis != but_for)
