"""The element types for which onnxruntime has kernels on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from optimizer.algorithms import grouped
from optimizer.ir.schemas import has_body, schema_of
from optimizer.ir.traits import REARRANGING, SIZE_READERS

# (type parameter, type) for each input and output, both spelled as in the schema: ("T", "tensor(float)").
Binding = frozenset[tuple[str, str]]

FLOAT, _HALF = "tensor(float)", "tensor(float16)"
CONDITION = "B"  # the type parameter that can only be bool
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


def can_run(op: str, binding: Binding, opset: int) -> bool:
    return is_certain(op, binding) or _has_kernel(op, binding, opset)


def is_certain(op: str, binding: Binding) -> bool:
    if op in ("Constant", "CastLike"):  # they become a weight and a Cast on loading
        return True
    # A parameter that is a type itself, as that of `axes` is, leaves no choice.
    certain = _CERTAIN.get(op, ())
    return all(kind in (FLOAT, _HALF, name) or kind in certain or name == CONDITION for name, kind in binding)


def cannot_run(op: str, binding: Binding, opset: int) -> bool:
    """False where that is not known: for a foreign operator, or one that it can expand into others."""
    return schema_of(op, opset) is not None and not has_body(op, opset) and not can_run(op, binding, opset)


@lru_cache(maxsize=4096)
def _has_kernel(op: str, binding: Binding, opset: int) -> bool:
    schema = schema_of(op, opset)
    assert schema is not None
    kernels = [each for each in _kernels().get(op, ()) if each.version_range[0] <= schema.since_version]
    # In an opset that is newer than the installed onnxruntime, its latest kernels are the best guess.
    version = min(schema.since_version, max((each.version_range[1] for each in kernels), default=0))
    return any(
        # It computes float16 in float32 where it must.
        all(name not in types or kind in types[name] or (kind == _HALF and FLOAT in types[name])
            for name, kind in binding)
        for types in (each.type_constraints for each in kernels if each.version_range[1] >= version)
    )  # fmt: skip


@cache
def _kernels() -> Mapping[str, list[Any]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def  # slow to import

    on_cpu = (k for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider" and not k.domain)
    return grouped(on_cpu, lambda kernel: kernel.op_name)
