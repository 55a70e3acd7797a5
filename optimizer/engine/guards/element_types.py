"""Whether an operator takes an element type: by its schema, and by onnxruntime's kernels for the CPU."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

from onnx import TypeProto

from optimizer.engine.guards.protocol import Draft
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import schema_of
from optimizer.ir.types import type_parameter, type_spelling
from optimizer.targets.onnxruntime.kernels import CONDITION, FLOAT, Binding, can_run, cannot_run, is_certain

Operands = Sequence[Value | None]

_NAMES = {FLOAT: "float32", "tensor(double)": "float64"}  # as elsewhere in messages


def check_types(draft: Draft) -> None:
    """Refuse a step whose new nodes have types that they cannot have."""
    opset = draft.opset
    for node in draft.came:
        binding = _binding(node, opset)
        if fault := _type_fault(node.op, binding, opset):
            raise Refusal(f"it would need a {node.op} {fault}, which opset {opset} lacks")
        if not draft.is_vouched_for or is_certain(node.op, binding):
            continue
        before = [(old.op, _binding(old, opset)) for old in draft.went]
        if (node.op, binding) in before or can_run(node.op, binding, opset):
            continue
        # A model for another runtime, in bfloat16 say, did not load before the step either.
        if not any(cannot_run(op, types, opset) for op, types in before):
            raise Refusal(f"it would need a {node.op} of {_names(binding)}, which onnxruntime cannot run")


def schema_type_fault(op: str, inputs: Operands, outputs: Operands, opset: int) -> str | None:
    fault = _type_fault(op, _bind(op, _kinds(inputs), _kinds(outputs), opset), opset)
    return fault and f"opset {opset} has no {op} {fault}"


def lacks_kernel(op: str, inputs: Operands, outputs: Operands, opset: int) -> bool:
    """By onnxruntime's list, which also gives a guess for an opset that it does not load."""
    return cannot_run(op, _bind(op, _kinds(inputs), _kinds(outputs), opset), opset)


def takes(op: str, dtype: int, opset: int) -> bool:
    """Whether a new node may have this type at its first input. For rules that have an alternative."""
    schema = schema_of(op, opset)
    if schema is None or not dtype:
        return False
    binding = frozenset({(schema.inputs[0].type_str, _spelled(dtype))})
    return not _type_fault(op, binding, opset) and can_run(op, binding, opset)


@cache
def _spelled(dtype: int) -> str:
    return f"tensor({type_spelling(dtype)})"


def _kinds(values: Operands) -> tuple[str, ...]:
    return tuple([_tensor_kind(v) if v is None or v.type is None else _container(v.type) for v in values])


def _tensor_kind(value: Value | None) -> str:
    return _spelled(value.dtype) if value is not None and value.dtype and value.type is None else ""


def _container(kind: TypeProto) -> str:
    """A sequence or an optional as the schemas spell it. Empty where that is not known."""
    for field, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if kind.HasField(field) and (inner := _container(getattr(kind, field).elem_type)):
            return f"{word}({inner})"
    return _spelled(kind.tensor_type.elem_type) if kind.tensor_type.elem_type else ""


def _names(binding: Binding) -> str:
    chosen = {kind for name, kind in binding if name not in (kind, CONDITION)}
    kinds = chosen or {kind for _, kind in binding}
    return " and ".join(sorted(_NAMES.get(kind) or re.sub(r"tensor\((\w+)\)", r"\1", kind) for kind in kinds))


def _binding(node: Node, opset: int) -> Binding:
    return _bind(
        node.op, tuple(map(_tensor_kind, node.inputs)), tuple(map(_tensor_kind, node.outputs)), opset
    )


@lru_cache(maxsize=4096)
def _bind(op: str, inputs: tuple[str, ...], outputs: tuple[str, ...], opset: int) -> Binding:
    schema = schema_of(op, opset)
    sides = ((schema.inputs, inputs), (schema.outputs, outputs)) if schema else ()
    return frozenset(
        (type_parameter(formals, slot), kind)
        for formals, kinds in sides
        for slot, kind in enumerate(kinds)
        if kind and formals
    )


@lru_cache(maxsize=4096)
def _type_fault(op: str, binding: Binding, opset: int) -> str | None:
    """Names a forbidden type, or a type parameter bound to two types, as a phrase after the operator."""
    if (schema := schema_of(op, opset)) is None:
        return None
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    if forbidden := frozenset((n, kind) for n, kind in binding if kind not in allowed.get(n, [n])):
        return f"of {_names(forbidden)}"
    free = {formal.type_str for formal in (*schema.inputs, *schema.outputs) if not formal.is_homogeneous}
    counts = Counter(name for name, _ in binding if name not in free)
    mixed = frozenset((name, kind) for name, kind in binding if counts[name] > 1)
    return f"that mixes {_names(mixed)}" if mixed else None
