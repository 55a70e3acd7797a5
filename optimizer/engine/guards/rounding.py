"""Refuses a step that changes the last digit of a value where that matters, whichever pass made it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np
from onnx import TensorProto

from optimizer.engine.guards.protocol import Draft
from optimizer.engine.guards.sensitivity import Sensitivity
from optimizer.ir import traits
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.types import ALL_FLOATS, FLOATS

_EXACT = traits.SELECTING | traits.STEPPING | {"Abs", "Constant", "ConstantOfShape", "Neg"}
# Each of these rounds like the listed operators.
_PARTS = {
    "Sub": ("Add",), "Sum": ("Add",), "Reciprocal": ("Div",), "LeakyRelu": ("Mul",), "PRelu": ("Mul",),
    "HardSwish": ("HardSigmoid", "Mul"), "DequantizeLinear": ("Add", "Mul"),
}  # fmt: skip
_LARGEST_READ = 1 << 20  # elements of a factor


def check_rounding(sensitivity: Sensitivity, draft: Draft) -> None:
    """Refuse new nodes that round where the old ones did not, if a reader would show the difference."""
    if not draft.is_exact or not (new := _roundings(draft.came)) or not new - _roundings(draft.went):
        return
    if any(node.function is not None and not node.pass_name for node in draft.went):
        return  # a function of the model's own is only ever written out as it stands
    made = set(draft.came)
    floats = [value for _, value in draft.replaced if value.producer in made and value.dtype in ALL_FLOATS]
    sensitivity.refuse_other_rounding(floats, made)


def _roundings(nodes: Iterable[Node]) -> Counter[str]:
    # By `op_type`, so that a channels-last Conv is a Conv.
    kinds = (node.op_type for node in nodes if _rounds(node))
    return Counter(part for kind in kinds for part in _PARTS.get(kind, (kind,)))


def _rounds(node: Node) -> bool:
    if node.op in _EXACT or not node.outputs or node.output.dtype not in ALL_FLOATS:
        return False
    if node.output.content is not None:  # arithmetic on sizes, which is followed only while it is exact
        return False
    if node.op in ("Mul", "Div"):
        return not any(map(_changes_no_digit, present(node.inputs[node.op == "Div" :])))
    return True


def _changes_no_digit(factor: Value) -> bool:
    """A mask, or powers of 2."""
    if cast := factor.made_by("Cast"):
        return cast.input(0).dtype == TensorProto.BOOL
    if not factor.const or factor.dtype not in FLOATS or factor.const.size > _LARGEST_READ:
        return False
    mantissas = np.abs(np.frexp(factor.const.numpy())[0])
    return bool(((mantissas == 0.5) | (mantissas == 0)).all())
