"""Carries over the file's quantization and device annotations, where they are still valid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import onnx

from optimizer.engine.trace import Snapshot
from optimizer.ir.graph import Node, Value, present


class Annotations:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @cached_property
    def _loaded_names(self) -> dict[Value, set[str]]:
        """For each value, the names of the file's tensors that have the same elements."""
        trace = self._snapshot.trace
        loaded = [*trace.first_inputs, *trace.graph.held]
        for node, inputs in trace.first_nodes.items():
            loaded += *present(inputs), *node.outputs
        for scope, outputs in trace.first_outputs.items():
            loaded += *outputs, *(scope.inputs if scope.owner else ())
        names = {value: {value.name} for value in loaded}
        for step in trace.steps[: self._snapshot.position]:
            for old, new in step.replaced:
                names.setdefault(new, set()).update(names.get(old, ()))
                if step.interface:  # a renaming
                    names[new].add(new.name)
        return names

    def quantization(
        self, graph: onnx.GraphProto, names: Mapping[Value, str]
    ) -> Iterator[onnx.TensorAnnotation]:
        """The entries whose tensor is unchanged, and whose parameters still exist."""
        if graph.quantization_annotation:
            intact = {name for value, name in names.items() if name in self._loaded_names.get(value, ())}
            for entry in graph.quantization_annotation:
                needed = (parameter.value for parameter in entry.quant_parameter_tensor_names)
                if entry.tensor_name in intact and intact.issuperset(needed):
                    yield entry

    def devices(self, node: Node, target: onnx.NodeProto) -> None:
        """Copy how a node is spread over devices, unless it was rewritten or reads other elements."""
        source = node.proto
        if source is None or not source.device_configurations or node.pass_name:
            return
        for name, value in zip(source.input, self._snapshot.nodes[node], strict=True):
            if value is not None and name not in self._loaded_names.get(value, ()):
                return
        renamed = dict(zip((*source.input, *source.output), (*target.input, *target.output), strict=True))
        target.device_configurations.extend(source.device_configurations)
        for configuration in target.device_configurations:
            for spec in configuration.sharding_spec:
                spec.tensor_name = renamed.get(spec.tensor_name, spec.tensor_name)
