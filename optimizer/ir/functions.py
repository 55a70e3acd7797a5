"""Local functions and bodies as protobuf messages."""

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, NodeProto

FunctionKey = tuple[str, str, str]  # domain, name, overload


def key_of(function: FunctionProto) -> FunctionKey:
    return function.domain, function.name, function.overload


def callee_key(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def by_key(functions: Iterable[FunctionProto]) -> dict[FunctionKey, FunctionProto]:
    return {key_of(function): function for function in functions}


def nodes_in(*lists: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those in their bodies at any depth."""
    pending = list(lists)
    while pending:
        for node in pending.pop():
            yield node
            pending += (attribute.g.node for attribute in node.attribute if attribute.HasField("g"))
