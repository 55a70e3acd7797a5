"""Writes the inferred shapes into an export, for viewers and for the fusions of runtimes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import AttributeProto

from optimizer.engine.trace import Snapshot
from optimizer.ir.dims import Dim, Symbol, as_factor, symbols_of
from optimizer.ir.graph import Value
from optimizer.shapes.inputs import shared_names
from optimizer.targets.onnxruntime.residuals import operands_to_disguise

_LONGEST_FORMULA = 48  # characters


def formula_of(dim: Dim) -> str:
    """As the name of a dimension."""
    return str(dim).replace("·", "*").replace("/", "//")


class SizeWriter:
    """Two sizes share a name only if they are the same expression in the inputs' named dimensions."""

    def __init__(self, snapshot: Snapshot, unstated_rank: int | None = None) -> None:
        self._graph = graph = snapshot.graph
        self._snapshot = snapshot
        self.written: list[tuple[onnx.GraphProto, int]] = []  # each graph, and where our entries start
        interface = snapshot.interface
        self._taken = {dim.dim_param for dim in _declared_dims(interface.proto)}
        self._names: dict[Dim, str] = {}
        # Name these ourselves. Otherwise onnxruntime gives them the shared name, and reuses one buffer.
        shared = {place for places in shared_names(graph, interface.proto).values() for place in places}
        for value in interface.inputs:
            for axis, dim in enumerate(value.shape or ()):
                is_shared = (value.name, axis) in shared
                if isinstance(symbol := as_factor(dim), Symbol) and (is_shared or symbol.name in self._taken):
                    self._names[dim] = symbol.name
        self._named = {symbol for dim in self._names for symbol in symbols_of(dim)}
        self._unstated_rank = None if graph.proto.graph.value_info else unstated_rank
        self._disguised = set(operands_to_disguise(graph, snapshot.nodes))
        self._aliases: dict[Dim, str] = {}
        self._types: dict[tuple[int, tuple[Dim, ...]], onnx.TypeProto] = {}
        # onnxruntime loads a Resize only if the length of `sizes` is stated or can be inferred.
        self._lengths: dict[Value | None, tuple[Dim, ...]] = {
            inputs[3]: (length,)
            for node, inputs in snapshot.nodes.items()
            if node.op == "Resize" and len(inputs) == 4
            if (length := len(node.attr("axes", ())) or node.output.rank)
        }

    def write(self, target: onnx.GraphProto, values: Mapping[str, Value]) -> None:
        self.written.append((target, len(target.value_info)))
        for name, value in values.items():
            if (shape := self.shape_of(value)) is not None:
                write = self._disguised_type if value in self._disguised else self.type_of
                target.value_info.add(name=name, type=write(value, shape))

    def shape_of(self, value: Value) -> tuple[Dim, ...] | None:
        """The shape to state, if any."""
        is_sealed = value.producer is not None and value.producer.scope.is_sealed
        if is_sealed or not value.dtype or value in self._graph.unstated:
            return None
        is_unstated = value.rank is not None and value.rank == self._unstated_rank
        if is_unstated and value not in self._disguised and not self._snapshot.edges.is_output(value):
            return None
        return self._lengths.get(value, value.shape)

    def type_of(self, value: Value, shape: tuple[Dim, ...]) -> onnx.TypeProto:
        # ONNX would give a sliced axis the name of the whole axis, unless it has a name already.
        if self._snapshot.opset == 10 and value.made_by("Slice"):
            sizes = [d if isinstance(d, int) else self._name(d) or self._fresh(d) for d in shape]
            return onnx.helper.make_tensor_type_proto(value.dtype, sizes)
        if (key := (value.dtype, shape)) not in self._types:
            known = [dim if isinstance(dim, int) else self._name(dim) or None for dim in shape]
            self._types[key] = onnx.helper.make_tensor_type_proto(value.dtype, known)
        return self._types[key]

    def _disguised_type(self, value: Value, shape: tuple[Dim, ...]) -> onnx.TypeProto:
        """With aliases for its dynamic sizes. Without any name a runtime would infer the real one."""
        for dim in shape:
            if not isinstance(dim, int) and dim not in self._aliases:
                self._aliases[dim] = self._unused(self._name(dim) or "size")
        return onnx.helper.make_tensor_type_proto(
            value.dtype, [dim if isinstance(dim, int) else self._aliases[dim] for dim in shape]
        )

    def _name(self, dim: Dim) -> str:
        if dim not in self._names:
            formula = formula_of(dim)
            is_plain = self._named.issuperset(symbols_of(dim)) and len(formula) <= _LONGEST_FORMULA
            self._names[dim] = formula if is_plain and formula not in self._taken else ""
            self._taken.add(formula)
        return self._names[dim]

    def _fresh(self, dim: Dim) -> str:
        self._names[dim] = self._unused(f"size_{len(self._taken)}")
        return self._names[dim]

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def graphs_in(main: onnx.GraphProto) -> list[onnx.GraphProto]:
    graphs = [main]
    for graph in graphs:  # grows while bodies turn up
        graphs += [a.g for node in graph.node for a in node.attribute if a.type == AttributeProto.GRAPH]
    return graphs


def _declared_dims(*graphs: onnx.GraphProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    for graph in graphs:
        for info in (*graph.input, *graph.output):
            yield from info.type.tensor_type.shape.dim


def passes_inference(model: onnx.ModelProto) -> bool:
    """Whether the sizes and types agree, as the full checker asks. Weights need only their headers."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError):
        return False
    return True


def keep_if_valid(model: onnx.ModelProto, written: Sequence[tuple[onnx.GraphProto, int]]) -> None:
    """Remove our shapes if ONNX rejects them: they can reveal an error in a branch that is never taken."""
    if passes_inference(model):
        return
    # onnxruntime reads a negative size as a dynamic one, and ONNX computes with it.
    graphs = [graph for graph, _ in written]
    inner = (dim for graph in graphs for info in graph.value_info for dim in info.type.tensor_type.shape.dim)
    negative = [dim for dim in (*_declared_dims(*graphs), *inner) if dim.dim_value < 0]
    for dim in negative:
        dim.ClearField("dim_value")
    if not negative or not passes_inference(model):
        for graph, start in written:
            del graph.value_info[start:]
