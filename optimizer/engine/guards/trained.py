"""Values that come from trained weights, and so are round numbers only by chance."""

from __future__ import annotations

import numpy as np

from optimizer.ir import traits
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import numpy_type
from optimizer.ir.types import ALL_FLOATS, FLOATS
from optimizer.targets.onnxruntime.hazards import inlined_op

_SAMPLED = 256
_SUMS = ("Add", "Mean", "Sub", "Sum")
# These give one round number for a whole range of inputs.
_SATURATING = traits.BOUNDED | {"Clip", "HardSwish", "Max", "Min", "Pad", "Relu", "Trilu", "Where", *QUANTIZE}


def _is_irregular(weight: Value) -> bool:
    while maker := weight.made_by("Cast", "Transpose", *DEQUANTIZE):
        weight = maker.input(0)
    if not weight.const or weight.const.size < 4:
        return False
    if weight.dtype not in FLOATS:
        return len(set(weight.const.sample())) > 32
    sample = np.frombuffer(weight.const.sample(), numpy_type(weight.dtype))
    sample = np.abs(sample[np.isfinite(sample) & (sample != 0)][:_SAMPLED])
    irregular = len(set(sample[sample % 2**-6 != 0].tolist()))  # np.unique would import numpy.ma
    return irregular >= max(4, sample.size / 4)


def is_trained(layer: Node) -> bool:
    """Whether its weights are so irregular that a result is a round number only by chance."""
    return _is_irregular(layer.input(1))


class BehindTrained:
    """Whether all of a value comes from a trained layer or table, with no Floor or the like between.

    A Relu or a Sigmoid on the way makes round numbers again, so it is allowed only with `may_saturate`.
    """

    def __init__(self, may_saturate: bool) -> None:
        self._may_saturate = may_saturate
        self._known: dict[Value, bool] = {}

    def __call__(self, value: Value) -> bool:
        known, stack = self._known, [value]
        while stack:
            if (top := stack[-1]) in known:
                stack.pop()
            elif isinstance(sources := self._sources(top), bool):
                known[top] = sources
            elif missing := [each for each in sources if each not in known]:
                stack += missing
            else:
                is_sum = top.made_by(*_SUMS) is not None
                known[top] = bool(sources) and (any if is_sum else all)(known[each] for each in sources)
        return known[value]

    def _sources(self, value: Value) -> bool | list[Value]:
        """The answer, or the values on which it depends."""
        if (node := value.producer) is None or value.const or node.bodies:
            return False
        op = inlined_op(node)
        if op in traits.FILTER_SLOT or op in traits.RECURRENT:
            if _is_irregular(node.input(traits.FILTER_SLOT.get(op, 1))):
                return True
        elif op == "Gather" and _is_irregular(node.input(0)):
            return True
        if op in _SATURATING and not self._may_saturate:
            return False
        if op in (*QUANTIZE, *DEQUANTIZE, "Cast") or op in traits.MOVING:
            is_cut_off = op == "Cast" and value.dtype not in ALL_FLOATS
            return not is_cut_off and [node.input(0)]
        if op in traits.STEPPING:
            return False
        return [each for each in present(node.inputs) if each.dtype in ALL_FLOATS and not _is_stored(each)]


def _is_stored(value: Value) -> bool:
    maker = value.made_by(*DEQUANTIZE)
    return (maker.input(0) if maker else value).const is not None
