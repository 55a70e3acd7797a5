"""Copies a body with all that is nested in it, since a node never changes its scope."""

from __future__ import annotations

from optimizer.ir.graph import Graph, Node, Scope, Value


def copy_body(graph: Graph, body: Scope, target: Scope) -> tuple[dict[Node, Node], list[Value]]:
    """The copy of each node, not yet linked into the graph, and the copies of the body's outputs."""
    nodes: dict[Node, Node] = {}
    values: dict[Value, Value] = {}

    def copy_value(old: Value, producer: Node | None) -> Value:
        values[old] = new = Value(graph.next_id(), old.name, producer, old.const)
        new.dtype, new.shape, new.type = old.dtype, old.shape, old.type
        new.content = old.content
        if old in graph.declared:
            graph.declared[new] = graph.declared[old]
        return new

    scopes = [(body, target)]
    for source, scope in scopes:  # grows while nested bodies turn up
        for old in source.nodes:
            nodes[old] = new = Node(graph, scope, old.op_type, old.domain, dict(old.attrs), old.function)
            new.name, new.label, new.proto = old.name, old.label, old.proto
            new.position, new.pass_name, new.role = old.position, old.pass_name, old.role
            new.outputs = [copy_value(value, new) for value in old.outputs]
            for name, inner in old.attrs.items():
                if isinstance(inner, Scope):
                    nested = new.add_body(name, inner.proto)
                    nested.inputs = [copy_value(value, None) for value in inner.inputs]
                    scopes.append((inner, nested))
        for value in source.outputs:
            if value.const and value.producer is None:
                copy_value(value, None)
    for old, new in nodes.items():
        new.inputs = [value and values.get(value, value) for value in old.inputs]
    for source, scope in scopes[1:]:
        scope.outputs = [values.get(value, value) for value in source.outputs]
        for slot, value in enumerate(scope.outputs):
            value.exits.append((scope, slot))
    return nodes, [values.get(value, value) for value in body.outputs]
