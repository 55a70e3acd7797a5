"""Refuses a malformed model with one line, so that no pass has to allow for one.

ONNX's checker would not do: it rejects unsorted nodes and vendors' operators, which runtimes accept.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import onnx
from onnx import AttributeProto, TensorProto, helper

from optimizer import limits
from optimizer.errors import InputError
from optimizer.ir.functions import FunctionKey, callee_key, key_of, nodes_in
from optimizer.ir.schemas import attribute_types, is_outdated, schema_of
from optimizer.ir.tensor import is_known_type, stored_bits


def malformed(what: str) -> InputError:
    return InputError(f"{what}; export the model again")


def too_many_nodes() -> InputError:
    return InputError(f"the model has more than {limits.NODES:,} nodes, which is the limit; split it")


def nested_too_deep() -> InputError:
    return InputError(f"bodies nest more than {limits.BODY_NESTING} deep, which is the limit; flatten some")


def check_model(model: onnx.ModelProto) -> None:
    """All that can be said before the nodes are read."""
    if not model.graph.node and not model.graph.output:
        raise InputError("there is no graph, so this is cut short or not an ONNX model; copy it again")
    if not model.opset_import:
        raise InputError("the model names no opset: it is cut short, or very old; copy or export it again")
    check_names(*(opset.domain for opset in model.opset_import))
    versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    for version in versions[-1:]:  # of several, onnxruntime takes the last
        if version < 1:
            raise malformed(f"the model has opset {version}")
        if version > onnx.defs.onnx_opset_version():
            raise _too_new(f"opset {version}")
        if version < limits.OLDEST_OPSET:
            _check_old_opset(model, version)
    if model.ir_version > onnx.IR_VERSION:
        raise _too_new(f"IR version {model.ir_version}")
    if len(model.graph.node) > limits.NODES:
        raise too_many_nodes()
    if model.functions:
        _check_functions(model)


def _check_old_opset(model: onnx.ModelProto, version: int) -> None:
    """It is harmless where each operator has stayed as it was."""
    for domain, op, _ in _calls(model.graph.node):
        check_names(op)
        if domain in ("", "ai.onnx") and is_outdated(op, version):
            raise InputError(
                f"the model has a {op} of opset {version}, and passlens reads {limits.OLDEST_OPSET} and up; "
                "convert it with onnx.version_converter"
            )


def _too_new(what: str) -> InputError:
    return InputError(f"the model has {what}, which onnx {onnx.__version__} does not know; upgrade onnx")


def check_names(*names: str) -> None:
    # Protobuf hands over bytes where a string is not valid UTF-8.
    if bytes in map(type, names):
        raise malformed(f"the name {next(name for name in names if type(name) is not str)!r} is not UTF-8")


def check_interface(info: onnx.ValueInfoProto) -> None:
    tensor = info.type.tensor_type
    check_names(info.name, *(dim.dim_param for dim in tensor.shape.dim))
    if not info.name:
        raise malformed("an input or output has no name")
    if tensor.elem_type and not is_known_type(tensor.elem_type):
        raise malformed(f"'{info.name}' has the unknown element type {tensor.elem_type}")


# Functions


def _calls(nodes: Sequence[onnx.NodeProto]) -> Iterator[FunctionKey]:
    return map(callee_key, nodes_in(nodes))


def _check_functions(model: onnx.ModelProto) -> None:
    calls: dict[FunctionKey, list[FunctionKey]] = {}
    for function in model.functions:
        key = key_of(function)
        check_names(*key)
        if key in calls:
            raise malformed(f"the function '{function.name}' is defined twice")
        calls[key] = list(_calls(function.node))
    try:
        callees_first = [key for key in TopologicalSorter(calls).static_order() if key in calls]
    except CycleError as error:
        raise malformed(f"the function '{error.args[1][0][1]}' calls itself, which ONNX forbids") from None
    depths: dict[FunctionKey, int] = {}
    sizes: dict[FunctionKey, int] = {}
    for key in callees_first:
        depths[key] = 1 + max((depths.get(callee, 0) for callee in calls[key]), default=0)
        sizes[key] = sum(sizes.get(callee, 1) for callee in calls[key])
        if depths[key] > limits.FUNCTION_NESTING:
            raise InputError(
                f"functions nest more than {limits.FUNCTION_NESTING} deep, which is the limit; "
                "inline some with onnx.inliner"
            )
    if sum(sizes.get(key, 1) for key in _calls(model.graph.node)) > limits.NODES:
        raise too_many_nodes()


# Tensors


def check_header(tensor: TensorProto, name: str) -> None:
    if not is_known_type(tensor.data_type):
        raise malformed(f"tensor '{name}' has the unknown element type {tensor.data_type}")
    check_sizes(tensor.dims[:], name)


def check_sizes(dims: Sequence[int], name: str) -> None:
    if len(dims) > limits.RANK:
        raise malformed(f"tensor '{name}' has more than {limits.RANK} axes, which is the limit")
    if min(dims, default=0) < 0 or math.prod(filter(None, dims)) >= 1 << 58:
        raise malformed(f"tensor '{name}' has the impossible sizes {list(dims)}")


def check_tensor(tensor: TensorProto, name: str, raw: memoryview | None = None) -> None:
    """Its data is as long as its sizes say, so a small file cannot make us allocate much."""
    check_header(tensor, name)
    dtype, count = tensor.data_type, math.prod(tensor.dims[:])
    bits = stored_bits(dtype)
    raw_bytes = -(-count * bits // 8)
    if tensor.HasField("raw_data") and dtype != TensorProto.STRING:
        fits = len(raw or tensor.raw_data) == raw_bytes
    else:
        if dtype in (TensorProto.COMPLEX64, TensorProto.COMPLEX128):
            count *= 2
        entries = getattr(tensor, helper.tensor_dtype_to_field(dtype))
        fits = len(entries) == (raw_bytes if bits <= 4 else count)
    if not fits or tensor.HasField("segment"):
        raise malformed(f"the data of tensor '{name}' does not fit its sizes {list(tensor.dims)}")


# Nodes


class _Slots(NamedTuple):
    least: int
    most: int
    optional: frozenset[int]

    def fault(self, given: Sequence[bool], kind: str) -> str:
        if not self.least <= len(given) <= self.most:
            bound = f"at least {self.least}" if len(given) < self.least else f"at most {self.most}"
            return f"has {len(given)} {kind}s, and takes {bound}"
        for slot, is_given in enumerate(given):
            if not is_given and slot not in self.optional:
                return f"omits {kind} {slot}, which is required"
        return ""


@lru_cache(maxsize=4096)
def _signature(op: str, opset: int) -> tuple[_Slots, _Slots, frozenset[str]]:
    schema = schema_of(op, opset)
    assert schema is not None

    def optional(parameters: Sequence[onnx.defs.OpSchema.FormalParameter]) -> frozenset[int]:
        wanted = onnx.defs.OpSchema.FormalParameterOption.Optional
        return frozenset(slot for slot, parameter in enumerate(parameters) if parameter.option == wanted)

    # The results of a body may go unnamed.
    unnamed = frozenset(range(1024)) if op in ("If", "Loop", "Scan") else optional(schema.outputs)
    return (
        _Slots(schema.min_input, schema.max_input, optional(schema.inputs)),
        _Slots(schema.min_output, schema.max_output, unnamed),
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )


@lru_cache(maxsize=4096)
def signature_fault(
    op: str, opset: int, inputs: tuple[bool, ...], outputs: tuple[bool, ...], attributes: tuple[str, ...]
) -> str:
    """As `node_fault`, from which slots are filled and which attributes are named."""
    input_slots, output_slots, required = _signature(op, opset)
    if fault := input_slots.fault(inputs, "input") or output_slots.fault(outputs, "output"):
        return fault
    for name in attributes:
        if name not in attribute_types(op, opset) and not name.startswith("__"):
            return f"has the attribute '{name}', which {op} lacks in opset {opset}"
    missing = required.difference(attributes)
    return f"lacks the attribute '{min(missing)}'" if missing else ""


def node_fault(node: onnx.NodeProto, opset: int) -> str:
    """What is wrong with a node of a standard operator, to follow its name in a sentence; else ""."""
    op, outputs = node.op_type, tuple(map(bool, node.output[:]))
    attributes = {attribute.name: attribute for attribute in node.attribute[:]}
    if fault := signature_fault(op, opset, tuple(map(bool, node.input[:])), outputs, tuple(attributes)):
        return fault
    kinds = attribute_types(op, opset)
    for name, attribute in attributes.items():
        if name in kinds and (attribute.type != kinds[name] or attribute.ref_attr_name):
            return f"needs the type {AttributeProto.AttributeType.Name(kinds[name])} for its '{name}'"
    if op == "Constant" and len(attributes) != 1:
        return "needs exactly one value"
    if op == "Transpose" and "perm" in attributes:
        perm = attributes["perm"].ints[:]
        if sorted(perm) != list(range(len(perm))):
            return f"has the perm {perm}, which is no permutation"
    if op == "If" and any(
        len(attributes[f"{side}_branch"].g.output) != len(outputs) for side in ("then", "else")
    ):
        return "has another number of outputs than its branches"
    if op == "Loop" and len(attributes["body"].g.output) != 1 + len(outputs):
        return "has another number of outputs than its body gives"
    return ""
