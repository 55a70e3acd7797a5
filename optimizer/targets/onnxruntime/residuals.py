"""Where stated shapes would make onnxruntime slower.

Once it knows that both operands of an Add before a layer norm have one shape of rank 3, it fuses them into a
SkipLayerNormalization. On a CPU that is slower than its two parts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import onnx

from optimizer.ir.graph import Graph, Node, Value


def operands_to_disguise(graph: Graph, nodes: Mapping[Node, Sequence[Value | None]]) -> Iterator[Value]:
    """One operand of each such Add with a dynamic size, unless the file itself stated both as equal."""
    declared = {value.name: info for value, info in graph.declared.items()}
    for node, inputs in nodes.items():
        if node.op not in ("LayerNormalization", "ReduceMean") or not (total := inputs[0]):
            continue
        if total.rank != 3 or total.static_shape is not None or not (add := total.made_by("Add")):
            continue
        operands = [value for value in nodes[add] if value and value.rank == 3 and not value.const]
        if len(operands) == 2 and not _are_stated_equal(*(declared.get(value.name) for value in operands)):
            # The later one is the branch, which nothing else reads.
            computed = [(value.producer.position, value) for value in operands if value.producer]
            if computed:
                yield max(computed, key=lambda pair: pair[0])[1]


def _are_stated_equal(a: onnx.ValueInfoProto | None, b: onnx.ValueInfoProto | None) -> bool:
    first, second = (
        [dim.dim_value or dim.dim_param for dim in info.type.tensor_type.shape.dim] if info else []
        for info in (a, b)
    )
    return first == second != [] and all(first)
