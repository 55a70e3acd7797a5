"""Inlines the function body that ONNX gives an operator, with all folded that does not depend on the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from optimizer.builders.kernels import evaluate
from optimizer.builders.opsets import ATTENTION_BY_BODY
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import attribute_types, plain_attribute, schema_of
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.ir.to_proto import node_proto
from optimizer.ir.traits import RANDOM_OPS
from optimizer.ir.types import FLOATS

_MOST_FOLDED = 1 << 16  # elements
_FLATTENING = ("Hardmax", "LogSoftmax", "Softmax")  # before opset 13


def has_body(op: str, opset: int) -> bool:
    schema: Any = schema_of(op, opset)  # the stubs of onnx lack what is asked here
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def inline_body(node: Node, rewriter: Rewriter, opset: int) -> list[Value | None]:
    body, version = _body(node, rewriter, opset)
    rewriter.honour(node, *node.attrs)  # the body comes with the schema
    values: dict[str, Value | None] = dict(zip(body.input, node.inputs, strict=False))
    for proto in body.node:
        if proto.domain:
            raise Refusal(f"the definition of {node.op} needs the operator {proto.domain}::{proto.op_type}")
        given = ((each.name, _attribute(each, node)) for each in proto.attribute)
        attrs = {name: value for name, value in given if value is not None}
        inputs = [values.get(name) for name in proto.input]
        if node.op == "Attention" and opset < ATTENTION_BY_BODY and proto.op_type == "Equal":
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


def _body(node: Node, rewriter: Rewriter, opset: int) -> tuple[onnx.FunctionProto, int]:
    """With the opset that it is written in, which is the nearest to the rewriter's."""
    if node.bodies or not has_body(node.op, opset):
        raise Refusal(f"ONNX does not define {node.op_type} by other operators")
    schema: Any = schema_of(node.op, opset)
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version = max((each for each in versions if each <= rewriter.opset), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    elif not all(value.dtype for value in present(node.inputs)):
        raise Refusal("the type of an input is unknown")
    else:
        types = [_type_of(value).SerializeToString() for value in node.inputs]
        call = node_proto(node, opset).SerializeToString()
        data = b""
        with suppress(ValueError, RuntimeError):
            data = schema.get_context_dependent_function_with_opset_version(version, call, types)
    body = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise Refusal(f"ONNX has no definition of {node.op} with these inputs and attributes")
    return body, next((each.version for each in body.opset_import if not each.domain), version)


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    sizes = None if value.shape is None else [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_type_proto(value.dtype, sizes)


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
    is_other = op in _FLATTENING and (version < 13) != (rewriter.opset < 13)
    if is_other and first and attrs.setdefault("axis", -1) not in (-1, (first.rank or 0) - 1):
        raise Refusal(f"{op} means something else in opset {rewriter.opset}")
    if rewriter.has(op):
        inputs, attrs = _respelled(rewriter, op, inputs, attrs, version)
    return folded(rewriter, rewriter.add_node(op, inputs, attrs, outputs=outputs))


def _respelled(
    rewriter: Rewriter, op: str, inputs: list[Value | None], attrs: dict[str, Any], version: int
) -> tuple[list[Value | None], dict[str, Any]]:
    """An operand such as `axes` is an attribute in one opset, and an input in another."""
    there, here = schema_of(op, version), schema_of(op, rewriter.opset)
    if there is None or here is None or there.since_version == here.since_version:
        return inputs, attrs
    inputs, attrs, kinds = list(inputs), dict(attrs), attribute_types(op, rewriter.opset)
    while len(inputs) > here.max_input:
        name, value = there.inputs[len(inputs) - 1].name, inputs.pop()
        if value is not None:
            if name not in kinds or value.const is None:
                raise Refusal(f"{op} takes no computed `{name}` in opset {rewriter.opset}")
            data = value.const.numpy().ravel().tolist()
            attrs[name] = data if kinds[name] == AttributeProto.INTS else data[0]
    slots = [each.name for each in here.inputs]
    for name in [name for name in attrs if name not in kinds]:
        given = attrs.pop(name)
        if name in slots:
            inputs += [None] * (slots.index(name) + 1 - len(inputs))
            inputs[slots.index(name)] = rewriter.constant(given)
        elif name != "num_outputs" and given != plain_attribute(there.attributes[name].default_value):
            raise Refusal(f"{op} has no `{name}` in opset {rewriter.opset}")
    return inputs, attrs


def folded(rewriter: Rewriter, node: Node) -> Sequence[Value | None]:
    """The outputs of a new node: as constants, if they are small and known."""
    shapes = [value.static_shape for value in node.outputs]
    if node.op in RANDOM_OPS or any(shape is None or math.prod(shape) > _MOST_FOLDED for shape in shapes):
        return node.outputs
    if all(value.const for value in present(node.inputs)):
        tensors = evaluate(node, [value.const if value else None for value in node.inputs], rewriter.opset)
        return [rewriter.constant(tensor) if tensor else None for tensor in tensors]
    content = node.output.content
    if len(shapes) == 1 and content is not None and all(type(each) is int for each in content.flat):
        return [rewriter.constant(content.tolist(), node.output.dtype)]
    return node.outputs
