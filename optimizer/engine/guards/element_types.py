"""Whether an operator takes an element type: by its schema, and by onnxruntime's kernels for the CPU."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from onnx import TypeProto

from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.schemas import schema_of
from optimizer.ir.traits import REARRANGING, SIZE_READERS
from optimizer.ir.types import type_spelling

# (type parameter, type) for each input and output, both spelled as in the schema: ("T", "tensor(float)").
Binding = frozenset[tuple[str, str]]
Operands = Sequence[Value | None]

_FLOAT, _HALF = "tensor(float)", "tensor(float16)"
_CONDITION = "B"  # the type parameter that can only be bool
_NAMES = {_FLOAT: "float32", "tensor(double)": "float64"}  # as elsewhere in messages
_INDICES = {"tensor(int32)", "tensor(int64)"}
_MOVERS = {*REARRANGING, *SIZE_READERS, "Cast", "Concat", "Expand", "Gather", "Identity", "Slice", "Split"}
_MOVERS |= {"ConstantOfShape", "Tile"}
# What runs besides floats in every release, so that ordinary models need not wait for onnxruntime's import.
_CERTAIN: Mapping[str, set[str]] = {
    **dict.fromkeys(_MOVERS, _INDICES | {"tensor(bool)", "tensor(int8)", "tensor(uint8)"}),
    **dict.fromkeys(("Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "ReduceProd", "Sub"), _INDICES),
    "Equal": _INDICES | {"tensor(bool)"},
    "Where": _INDICES,
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), {"tensor(int8)", "tensor(uint8)"}),
}


def check_types(came: Sequence[Node], went: Sequence[Node], opset: int, needs_kernels: bool) -> None:
    """Refuse a step whose new nodes have types that they cannot have."""
    for node in came:
        binding = _binding(node, opset)
        if forbidden := _forbidden(node.op, binding, opset):
            raise Refusal(f"it would need a {node.op} of {_names(forbidden)}, which opset {opset} lacks")
        if mixed := _mixed(node.op, binding, opset):
            raise Refusal(f"it would need a {node.op} that mixes {_names(mixed)}")
        if not needs_kernels or _is_certain(node.op, binding):
            continue
        before = [(old.op, _binding(old, opset)) for old in went]
        if (node.op, binding) in before or _has_kernel(node.op, binding, opset):
            continue
        # A model for another runtime, in bfloat16 say, did not load before the step either.
        if not any(_cannot_run(op, types, opset) for op, types in before):
            raise Refusal(f"it would need a {node.op} of {_names(binding)}, which onnxruntime cannot run")


def schema_type_fault(op: str, inputs: Operands, outputs: Operands, opset: int) -> str | None:
    binding = _bind(op, tuple(map(_kind_of, inputs)), tuple(map(_kind_of, outputs)), opset)
    if forbidden := _forbidden(op, binding, opset):
        return f"opset {opset} has no {op} of {_names(forbidden)}"
    mixed = _mixed(op, binding, opset)
    return f"opset {opset} has no {op} that mixes {_names(mixed)}" if mixed else None


def lacks_kernel(op: str, inputs: Operands, outputs: Operands, opset: int) -> bool:
    """By onnxruntime's list, which also gives a guess for an opset that it does not load."""
    return _cannot_run(
        op, _bind(op, tuple(map(_kind_of, inputs)), tuple(map(_kind_of, outputs)), opset), opset
    )


def takes(op: str, dtype: int, opset: int) -> bool:
    """Whether a new node may have this type at its first input. For rules that have another way to go."""
    schema = schema_of(op, opset)
    if schema is None or not dtype:
        return False
    binding = frozenset({(schema.inputs[0].type_str, _spelled(dtype))})
    return not _forbidden(op, binding, opset) and (
        _is_certain(op, binding) or _has_kernel(op, binding, opset)
    )


def _spelled(dtype: int) -> str:
    return f"tensor({type_spelling(dtype)})"


def _kind_of(value: Value | None) -> str:
    if value is not None and value.type is not None:
        return _container(value.type)
    return _spelled(value.dtype) if value and value.dtype else ""


def _container(kind: TypeProto) -> str:
    """A sequence or an optional as the schemas spell it. Empty where that is not known."""
    for field, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if kind.HasField(field) and (inner := _container(getattr(kind, field).elem_type)):
            return f"{word}({inner})"
    return _spelled(kind.tensor_type.elem_type) if kind.tensor_type.elem_type else ""


def _names(binding: Binding) -> str:
    chosen = {kind for name, kind in binding if name not in (kind, _CONDITION)} or {
        kind for _, kind in binding
    }
    return " and ".join(
        sorted(_NAMES.get(kind) or re.sub(r"tensor\((\w+)\)", r"\1", kind) for kind in chosen)
    )


def _binding(node: Node, opset: int) -> Binding:
    inputs, outputs = (
        tuple(_kind_of(value) if value and value.type is None else "" for value in values)
        for values in (node.inputs, node.outputs)
    )
    return _bind(node.op, inputs, outputs, opset)


@lru_cache(maxsize=4096)
def _bind(op: str, inputs: tuple[str, ...], outputs: tuple[str, ...], opset: int) -> Binding:
    schema = schema_of(op, opset)
    sides = ((schema.inputs, inputs), (schema.outputs, outputs)) if schema else ()
    return frozenset(
        (formals[min(slot, len(formals) - 1)].type_str, kind)
        for formals, kinds in sides
        for slot, kind in enumerate(kinds)
        if kind and formals
    )


@lru_cache(maxsize=4096)
def _forbidden(op: str, binding: Binding, opset: int) -> Binding:
    schema = schema_of(op, opset)
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints} if schema else {}
    return frozenset((name, kind) for name, kind in binding if kind not in allowed.get(name, [name]))


@lru_cache(maxsize=4096)
def _mixed(op: str, binding: Binding, opset: int) -> Binding:
    """The type parameters that stand for two types at once."""
    schema = schema_of(op, opset)
    formals = [*schema.inputs, *schema.outputs] if schema else []
    free = {formal.type_str for formal in formals if not formal.is_homogeneous}
    counts = Counter(name for name, _ in binding if name not in free)
    return frozenset((name, kind) for name, kind in binding if counts[name] > 1)


def _is_certain(op: str, binding: Binding) -> bool:
    if op in ("Constant", "CastLike"):  # they become a weight and a Cast on loading
        return True
    # A parameter that is a type itself, as that of `axes` is, leaves no choice.
    certain = _CERTAIN.get(op, ())
    return all(
        kind in (_FLOAT, _HALF, name) or kind in certain or name == _CONDITION for name, kind in binding
    )


def _has_function(op: str, opset: int) -> bool:
    schema: Any = schema_of(op, opset)  # the stubs of onnx lack what is asked here
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def _cannot_run(op: str, binding: Binding, opset: int) -> bool:
    if schema_of(op, opset) is None or _has_function(op, opset):
        return False
    return not _is_certain(op, binding) and not _has_kernel(op, binding, opset)


@lru_cache(maxsize=4096)
def _has_kernel(op: str, binding: Binding, opset: int) -> bool:
    schema = schema_of(op, opset)
    assert schema is not None
    kernels = [each for each in _kernels().get(op, ()) if each.version_range[0] <= schema.since_version]
    # In an opset that is newer than the installed onnxruntime, its latest kernels are the best guess.
    version = min(schema.since_version, max((each.version_range[1] for each in kernels), default=0))
    return any(
        # It computes float16 in float32 where it must.
        all(name not in types or kind in types[name] or (kind == _HALF and _FLOAT in types[name])
            for name, kind in binding)
        for types in (each.type_constraints for each in kernels if each.version_range[1] >= version)
    )  # fmt: skip


@cache
def _kernels() -> Mapping[str, list[Any]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def  # slow to import

    found: dict[str, list[Any]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            found.setdefault(kernel.op_name, []).append(kernel)
    return found
