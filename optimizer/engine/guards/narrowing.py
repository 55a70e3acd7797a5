"""Refuses new constants that the model's own type holds, and the target's narrower arithmetic does not.

An NPU rounds every float32 constant to float16, and its quantizer gives all of a weight one scale.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.engine.guards.protocol import Draft
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Array, Tensor
from optimizer.ir.types import FLOATS
from optimizer.targets.target import Target

_LARGEST, _SMALLEST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
# What it is added to needs room too. A shift cannot be too small: the sum rounds at least as much.
_LARGEST_SHIFT = _LARGEST / 16
# Two bits, of any one channel. Judged by the mean over channels, DINOv2 still lost 0.7 dB.
_MOST_NOISE = 4.0
_MOST_SHRINKING = 32  # attention scales by 1 / √(size of a head)

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NORMS = tuple(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS"))
# What the operand in each slot is.
_KINDS: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(_WEIGHTED, ("weight", "weight", "shift")),
    **dict.fromkeys(_NORMS, (None, "factor", "shift")),
    **dict.fromkeys(("Mul", "Div", "PRelu"), ("factor", "factor")),
    **dict.fromkeys(("Add", "Sub"), ("shift", "shift")),
    "HardSigmoid": (),  # its factor is an attribute
}


class _Operand(NamedTuple):
    node: Node
    kind: str
    value: Value | None  # None for an attribute
    tensor: Tensor


def check_narrowing(target: Target, draft: Draft) -> None:
    """Judge the constants that a step has made against those of the nodes that it replaces."""
    if not draft.is_exact or not target.narrows:
        return
    if _arithmetic(draft.came) == _arithmetic(draft.went):
        return  # constants that only move are not worth reading
    olds = list(_operands(draft.went))
    # Compilers and quantizers fold a BatchNorm themselves, with the same channels lost.
    folds_norm = any(node.op == "BatchNormalization" for node in draft.went)
    for new in _operands(draft.came):
        if new.value is not None and new.value.id <= draft.first_id:
            continue
        alike = [old for old in olds if old.kind == new.kind]
        former = next((old for old in alike if _is_rescaled(old, new, draft)), None)
        sizes, before = _sizes(new), [_sizes(old) for old in ([former] if former else alike)]
        if target.arithmetic(new.tensor.dtype) == TensorProto.FLOAT16:
            _check_range(target, new.kind, sizes, before)
            if new.kind != "shift" and not folds_norm:
                _check_channels(target, new.kind, sizes, before[0] if former else _least(before))
        if former and target.quantizes_per_tensor and not folds_norm:
            _check_spread(former, sizes, before[0])


def check_crossing(node: Node, factor: float) -> None:
    """Before the node's factor moves onto an operand of a product. What shrinks cannot overflow there."""
    if not 1 / _MOST_SHRINKING <= abs(factor) <= 1:
        raise Refusal(f"the factor of {node.label} could take an operand of the product out of range")


def _arithmetic(nodes: Iterable[Node]) -> Counter[str]:
    # By `op_type`, so that a channels-last Conv is a Conv.
    return Counter(node.op_type for node in nodes if node.op_type in _KINDS)


def _operands(nodes: Iterable[Node]) -> Iterator[_Operand]:
    for node in nodes:
        for kind, value in zip(_KINDS.get(node.op_type, ()), node.inputs, strict=False):
            if kind and value is not None and value.const and value.dtype in FLOATS and value.const.size:
                yield _Operand(node, kind, value, value.const)
        if node.op == "HardSigmoid":
            yield _Operand(node, "factor", None, Tensor.of(np.array(node.attr("alpha"), np.float32)))


def _is_rescaled(old: _Operand, new: _Operand, draft: Draft) -> bool:
    is_edited = draft.successors.get(new.node) is old.node
    return new.kind == "weight" and is_edited and old.tensor.shape == new.tensor.shape


def _sizes(operand: _Operand) -> list[Array]:
    """The magnitudes that must each keep their digits: of a weight, the peak of each channel, by axis."""
    tensor = operand.tensor
    rank = len(tensor.shape)
    if operand.kind != "weight" or rank < 2:
        return [np.abs(tensor.numpy()).ravel()]
    axes = (rank - 2, rank - 1) if operand.node.op_type == "MatMul" else (0, 1)
    parts: dict[int, list[Array]] = {axis: [] for axis in axes}
    for (block,) in tensor.blocks():
        magnitudes = np.abs(block)
        for axis in axes:
            parts[axis].append(magnitudes.max(tuple(each for each in range(rank) if each != axis)))
    return [np.concatenate(parts[axis]) if axis == 0 else np.max(parts[axis], axis=0) for axis in axes]


def _peak(sizes: list[Array]) -> float:
    return float(sizes[0].max())


def _least(before: list[list[Array]]) -> list[Array]:
    """The smallest magnitude among them, in place of each channel's own."""
    least = min((float(each[each > 0].min(initial=1)) for sizes in before for each in sizes), default=1)
    return [np.array(least)] * 2


def _check_range(target: Target, kind: str, sizes: list[Array], before: list[list[Array]]) -> None:
    peak, peaks = _peak(sizes), [_peak(each) for each in before]
    if peak > max([_LARGEST_SHIFT if kind == "shift" else _LARGEST, *peaks]):
        raise Refusal(f"{target} computes in float16, for which a {kind} of {peak:.3g} is too large")
    if kind != "shift" and 0 < peak < min([_SMALLEST, *filter(None, peaks)]):
        raise Refusal(f"{target} computes in float16, in which a {kind} of {peak:.3g} loses its digits")


def _check_channels(target: Target, kind: str, sizes: list[Array], before: list[Array]) -> None:
    """A later layer may amplify any one channel, and an earlier one may have."""
    for new, old in zip(sizes, before, strict=False):
        if (lost := new[(new > 0) & (new < _SMALLEST) & (old >= _SMALLEST)]).size:
            raise Refusal(
                f"{target} computes in float16, in which a {kind} of {lost.min():.3g} in one channel "
                "loses its digits"
            )


def _check_spread(former: _Operand, sizes: list[Array], before: list[Array]) -> None:
    """With one scale for the tensor, a channel's rounding error grows as its share of the peak falls."""
    for new, old in zip(sizes, before, strict=True):
        if not (alive := (new > 0) & (old > 0) & np.isfinite(new)).any():
            continue
        shares = [each[alive].astype(np.float64) / each[alive].max() for each in (old, new)]
        if (noise := float((shares[0] / shares[1]).max())) > _MOST_NOISE:
            raise Refusal(
                f"it would spread the channels of the weight of {former.node.label} apart: quantized with "
                f"a single scale, one would have {noise:.3g} times its rounding error"
            )
