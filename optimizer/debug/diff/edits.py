"""Says in words how a node differs from its counterpart."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from optimizer.debug.diff.computed import ComputedWeights
from optimizer.debug.diff.fingerprints import DEFINITION, OUTPUTS
from optimizer.debug.diff.outline import Item, Outline
from optimizer.ir.graph import Scope, Value, present
from optimizer.ir.settings import size_of_weights
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.ir.types import type_spelling

_SPELLED_OUT = 8  # elements
_MEASURED_BYTES = 1 << 25  # larger weights are told apart by their digests alone


class Edits:
    def __init__(self, a: Outline, b: Outline, partner: dict[Item, Item], hides_weights: bool) -> None:
        self._hides_weights = hides_weights
        self.a, self.b, self.partner = a, b, partner
        self._ours, self._theirs = ComputedWeights(a), ComputedWeights(b)
        self._weights: dict[tuple[Tensor, Tensor], str] = {}

    def between(self, x: Item, y: Item) -> list[str]:
        """Omits a changed operand that a removed or added node explains, unless a weight differs."""
        found = list(self._attributes(x, y)) if x.exact != y.exact else []
        for slot, (old, new) in enumerate(itertools.zip_longest(x.operands, y.operands)):
            ours = x.sources[slot] if old else None
            theirs = y.sources[slot] if new else None
            if any(source and source[0] not in self.partner for source in (ours, theirs)):
                found += self._behind_lone_nodes(_slot(x, slot), old, new)
                continue
            if ours and theirs and (self.partner[ours[0]], ours[1]) == theirs:
                continue
            if old is None or new is None:
                if lone := old or new:
                    found.append(f"it {'gains' if new else 'loses'} {_slot(x, slot)}, {_operand(lone)}")
            elif ours or theirs:
                found.append(f"{_slot(x, slot)} is {_exchange(old, new)}")
            elif self.a.constant(old) != self.b.constant(new):
                found.append(f"the constant `{old.name}`{self._constant(old, new)}")
        return found

    def _behind_lone_nodes(self, slot: str, old: Value | None, new: Value | None) -> Iterator[str]:
        """Where only one model has an operand's producer, compare the weights that it computes."""
        is_weight = old and self._ours.is_weight(old), new and self._theirs.is_weight(new)
        if not any(is_weight):
            return
        if old is None or new is None:
            yield f"it {'gains' if new else 'loses'} {slot}, {_operand(present([old, new])[0])}"
        elif not all(is_weight):
            yield f"{slot} is {_exchange(old, new)}"
        elif not ((ours := self._ours.tensor(old)) and (theirs := self._theirs.tensor(new))):
            yield f"{slot} is {_exchange(old, new)}, and they could not be compared"
        elif ours.fingerprint() != theirs.fingerprint():
            yield f"the computed constant `{old.name}`{tensor_change(ours, theirs, self._hides_weights)}"

    def _attributes(self, x: Item, y: Item) -> Iterator[str]:
        if x.node is None or y.node is None:
            return
        ours, theirs = self.a.settings(x.node), self.b.settings(y.node)
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) == theirs.get(name):
                continue
            old, new = x.node.attr(name), y.node.attr(name)
            if name == DEFINITION:
                yield "its local function has another body"
            elif name == OUTPUTS:
                yield f"it writes the outputs {list(theirs[name])} instead of {list(ours[name])}"
            elif self._hides_weights and any(
                name in node.attrs and size_of_weights(node, name) is not None for node in (x.node, y.node)
            ):
                yield f"{name} has other elements"
            elif isinstance(old, Tensor) and isinstance(new, Tensor):
                yield name + self._tensor(old, new)
            else:
                yield f"{name} {_attribute(old)} → {_attribute(new)}"

    def _constant(self, old: Value, new: Value) -> str:
        defaults = self.a.graph.overridable.get(old), self.b.graph.overridable.get(new)
        ours, theirs = old.const or defaults[0], new.const or defaults[1]
        if ours is None or theirs is None:
            return " has other elements"
        if (defaults[0] is None) != (defaults[1] is None):
            return " is also an input now" if defaults[1] else " is no longer an input"
        return self._tensor(ours, theirs)

    def _tensor(self, old: Tensor, new: Tensor) -> str:
        if (old, new) not in self._weights:
            self._weights[old, new] = tensor_change(old, new, self._hides_weights)
        return self._weights[old, new]


def tensor_change(old: Tensor, new: Tensor, hides_weights: bool) -> str:
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f" {described(old)} → {described(new)}"
    is_spelled_out = _is_brief(old) or (old.size <= _SPELLED_OUT and not hides_weights)
    if is_spelled_out and _elements(old) != _elements(new):
        return f" {_elements(old)} → {_elements(new)}"
    if old.nbytes > _MEASURED_BYTES or numpy_type(old.dtype).kind not in "fiubV":
        return f" {described(old)} has other elements"
    ours, theirs = old.numpy().astype(np.float64), new.numpy().astype(np.float64)
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if not differs.any():
        return f" {described(old)} has other bits"
    largest = np.abs(ours[differs] - theirs[differs]).max()
    return f" {described(old)} differs in {differs.sum():,} of {old.size:,} elements, by up to {largest:.3g}"


def described(tensor: Tensor) -> str:
    kind = f"{type_spelling(tensor.dtype)}{list(tensor.shape)}"
    return f"{kind} {_elements(tensor)}" if _is_brief(tensor) else kind


def _is_brief(tensor: Tensor) -> bool:
    return tensor.size == 1 or (numpy_type(tensor.dtype).kind in "iu" and 0 < tensor.size <= _SPELLED_OUT)


def _elements(tensor: Tensor) -> str:
    text = ", ".join(str(element)[:40] for element in tensor.numpy().flat)
    return f"[{text}]" if tensor.shape else text


def _slot(item: Item, slot: int) -> str:
    if item.node is None:
        return "it"
    return (
        f"input {slot}" if slot < len(item.node.inputs) or not item.node.bodies else "an output of its body"
    )


def _operand(value: Value) -> str:
    return f"the constant {described(value.const)}" if value.const else f"`{value.name}`"


def _exchange(old: Value, new: Value) -> str:
    """Two tensors that differ may have one name, and then their sources tell them apart."""
    for words in (_operand, _source):
        if words(old) != words(new):
            return f"{words(new)} instead of {words(old)}"
    return f"another tensor than before, though it is still {_source(new)}"


def _source(value: Value) -> str:
    if (node := value.producer) is None:
        return _operand(value) if value.const else f"the input `{value.name}`"
    place = f"output {node.outputs.index(value)} of " if len(node.outputs) > 1 else ""
    return f"`{value.name}` from {place}{node.op_type} `{node.label}`"


def _attribute(value: Any) -> str:
    if isinstance(value, Scope):
        return f"(a body with {len(value.inputs)} inputs and {len(value.outputs)} outputs)"
    if isinstance(value, Tensor):
        return described(value)
    if isinstance(value, onnx.AttributeProto):
        return f"({onnx.AttributeProto.AttributeType.Name(value.type).lower()})"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value[:16]))}{', …' * (len(value) > 16)}]"
    if isinstance(value, float):
        return str(np.float32(value))
    return "(none)" if value is None else str(value)[:80]
