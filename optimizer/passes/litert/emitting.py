"""Makes the nodes of built-in operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.targets.litert.builtins import DOMAIN, OLDEST_OPSET, function_of

Operand = Value | float | Sequence[int] | Sequence[Sequence[int]] | None

# What the function of each node was made with besides its options, by the identity of that function.
_details: RunState[dict[int, Mapping[str, Any]]] = RunState(lambda _: {})


def emit(rewriter: Rewriter, name: str, *operands: Operand, **options: Any) -> Value:
    """As `emit_node`, for the only output."""
    return emit_node(rewriter, name, *operands, **options).output


def emit_node(
    rewriter: Rewriter,
    name: str,
    *operands: Operand,
    succeeds: Node | None = None,
    details: Mapping[str, Any] | None = None,
    **options: Any,
) -> Node:
    """A list becomes an int32 constant, and a number one of the type of the last tensor.

    `details` are what the function needs to know, and TFLite reads from the tensors.
    """
    dtype = [each.dtype for each in operands if isinstance(each, Value)][-1]
    inputs = [
        each
        if isinstance(each, Value | None)
        else rewriter.constant(each, TensorProto.INT32 if np.ndim(each) else dtype)
        for each in operands
    ]
    function = function_of(name, options, details or {}, rewriter.opset)
    _details(rewriter)[id(function)] = details or {}
    node = rewriter.add_node(
        name,
        inputs,
        options,
        outputs=len(function.output),
        domain=DOMAIN,
        function=function,
        succeeds=succeeds,
    )
    if any(value.static_shape is None or not value.dtype for value in node.outputs):
        raise Refusal(f"the result of its {name} has no known shape")
    return node


def details_of(rewriter: Rewriter, node: Node) -> Mapping[str, Any]:
    return _details(rewriter)[id(node.function)]


def amended(rewriter: Rewriter, node: Node, *operands: Operand, details: Any = None, **options: Any) -> Value:
    """The same built-in with other operands, details or options."""
    known = {**details_of(rewriter, node), **(details or {})}
    return emit(
        rewriter,
        node.op_type,
        *(operands or node.inputs),
        succeeds=node,
        details=known,
        **node.attrs | options,
    )


def fixed(value: Value) -> tuple[int, ...]:
    if (shape := value.static_shape) is None:
        raise Refusal(f"the sizes of {value.name} are not fixed")
    return shape


def objection(rewriter: Rewriter, node: Node) -> str | None:
    """Why a standard node cannot be lowered."""
    if reason := rewriter.target.refuses(node, rewriter.view):
        return reason
    if not node.is_standard:
        return f"{node.op_type} is no standard operator"
    for value in (*present(node.inputs), *node.outputs):
        if value.name and (value.static_shape is None or not value.dtype):
            return f"the sizes of `{value.name}` depend on the data, or are not known"
        if value.name and not value.const and 0 in fixed(value):
            return f"`{value.name}` is empty, which LiteRT's kernels do not allow for"
    if rewriter.opset < OLDEST_OPSET:
        return f"the model is in opset {rewriter.opset}, and the lowering needs {OLDEST_OPSET} or later"
    return None


def replace(rewriter: Rewriter, node: Node, *results: Value) -> None:
    """Refuses results of another shape or type, which would show that ONNX and TFLite differ here."""
    for old, new in zip(node.outputs, results, strict=False):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise Refusal("TFLite would give its result another shape or type")
    rewriter.replace(node, *results)


class Emitter:
    """Emits the built-ins that stand for one node. The first that is no mere adapter takes its name."""

    def __init__(self, rewriter: Rewriter, node: Node) -> None:
        self.rewriter, self.node = rewriter, node
        self.names: dict[str, None] = {}

    def __call__(self, name: str, *operands: Operand, **options: Any) -> Value:
        return self.many(name, *operands, **options)[0]

    def many(self, name: str, *operands: Operand, is_adapter: bool = False, **options: Any) -> list[Value]:
        self.names[name] = None
        heir = None if is_adapter else self.node
        return emit_node(self.rewriter, name, *operands, succeeds=heir, **options).outputs

    def arithmetic(self, name: str, a: Operand, b: Operand, is_adapter: bool = False) -> Value:
        return self(name, a, b, fused_activation_function="NONE", is_adapter=is_adapter)

    def joined(self, parts: Sequence[Value], axis: int) -> Value:
        names = ", ".join(f"x{i}" for i in range(len(parts)))
        return self("CONCATENATION", *parts, axis=axis, details={"parts": names}) if parts[1:] else parts[0]

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape == tuple(shape):
            return value
        if value.const:
            return self.rewriter.constant(value.const.reshaped(shape), name=value.name)
        return self("RESHAPE", value, list(shape), is_adapter=True)

    def cast(self, value: Value, dtype: int) -> Value:
        return value if value.dtype == dtype else self("CAST", value, details={"to": dtype}, is_adapter=True)

    def int32(self, number: int) -> Value:
        return self.rewriter.constant(number, TensorProto.INT32)
