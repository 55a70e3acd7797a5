"""Inlines the function body that ONNX gives an operator, and folds what does not depend on the data."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from optimizer.builders.formulas import folded
from optimizer.builders.opsets import ATTENTION_BY_BODY, adopted, translate
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.calls import Call
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import has_body, plain_attribute, schema_of
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.ir.to_proto import node_proto, type_proto
from optimizer.ir.types import FLOATS


def inline_body(node: Node, rewriter: Rewriter) -> list[Value | None]:
    body, version = _body(node, rewriter)
    rewriter.honour(node, *node.attrs)  # the body comes with the schema
    values: dict[str, Value | None] = dict(zip(body.input, node.inputs, strict=False))
    for proto in body.node:
        if proto.domain:
            raise Refusal(f"the definition of {node.op} needs the operator {proto.domain}::{proto.op_type}")
        given = ((each.name, _attribute(each, node)) for each in proto.attribute)
        attrs = {name: value for name, value in given if value is not None}
        inputs = [values.get(name) for name in proto.input]
        if node.op == "Attention" and rewriter.opset < ATTENTION_BY_BODY and proto.op_type == "Equal":
            inputs = _lowest_as_masked(node, rewriter, inputs)
        made = _add(rewriter, proto.op_type, inputs, attrs, len(proto.output), version)
        values.update((name, value) for name, value in zip(proto.output, made, strict=True) if name)
    outputs = [values.get(name) for name in body.output]
    if any(old.is_used and new is None for old, new in zip(node.outputs, outputs, strict=False)):
        raise Refusal(f"the definition of {node.op} does not give all of its outputs")
    return outputs


def _lowest_as_masked(node: Node, rewriter: Rewriter, inputs: list[Value | None]) -> list[Value | None]:
    """The body zeroes a row whose mask is all -inf. onnxruntime does so from the lowest float down."""
    mask, (highest, limit) = node.optional(3), present(inputs)
    is_row_test = highest.dtype in FLOATS and limit.const and np.isneginf(limit.const.numpy()).all()
    if not is_row_test or mask is None or mask.dtype not in FLOATS:
        return inputs
    lowest = rewriter.constant(np.finfo(numpy_type(highest.dtype)).min)
    return [*folded(rewriter, rewriter.add_node("Max", [highest, lowest])), lowest]


def _body(node: Node, rewriter: Rewriter) -> tuple[onnx.FunctionProto, int]:
    """The body whose opset is nearest to the rewriter's, and that opset."""
    if node.bodies or not has_body(node.op, rewriter.opset):
        raise Refusal(f"ONNX does not define {node.op_type} by other operators")
    schema: Any = schema_of(node.op, rewriter.opset)  # the stubs of onnx lack what is asked here
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version = max((each for each in versions if each <= rewriter.opset), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    elif not all(value.dtype for value in present(node.inputs)):
        raise Refusal("the type of an input is unknown")
    else:
        types = [type_proto(value).SerializeToString() if value else b"" for value in node.inputs]
        call = node_proto(node, rewriter.opset).SerializeToString()
        data = b""
        with suppress(ValueError, RuntimeError):
            data = schema.get_context_dependent_function_with_opset_version(version, call, types)
    body = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise Refusal(f"ONNX has no definition of {node.op} with these inputs and attributes")
    return body, next((each.version for each in body.opset_import if not each.domain), version)


def _attribute(proto: AttributeProto, caller: Node) -> Any:
    if proto.ref_attr_name:
        return caller.attr(proto.ref_attr_name)
    if proto.type == AttributeProto.GRAPH:
        raise Refusal(f"the definition of {caller.op} needs a branch or a loop")
    if proto.type == AttributeProto.TENSOR:
        return Tensor.of(numpy_helper.to_array(proto.t))
    return plain_attribute(proto)


def _add(
    rewriter: Rewriter, op: str, inputs: list[Value | None], attrs: dict[str, Any], outputs: int, version: int
) -> Sequence[Value | None]:
    if op == "Constant":
        ((name, data),) = attrs.items()
        return [rewriter.constant(np.float32(data) if name.startswith("value_float") else data)]
    first = inputs[0]
    if op == "CastLike" and (like := inputs[1]) is not None and like.dtype:
        op, inputs, attrs = "Cast", [first], {"to": like.dtype}
    if op == "Identity" or (op == "Cast" and first is not None and first.dtype == attrs["to"]):
        return [first]
    if op == "Shape" and first is not None and first.shape is not None:
        sizes = first.shape[attrs.get("start", 0) : attrs.get("end")]
        if all(isinstance(size, int) for size in sizes):
            return [rewriter.constant(list(sizes))]
    if rewriter.has(op):
        if rewriter.opset < 18:  # a body splits only what divides evenly, even where the size is open
            attrs.pop("num_outputs", None)
        call = translate(Call(op, version, inputs, attrs, outputs), rewriter.opset)
        inputs, attrs = [value and adopted(rewriter, value) for value in call.inputs], call.attrs
    return folded(rewriter, rewriter.add_node(op, inputs, attrs, outputs=outputs))
