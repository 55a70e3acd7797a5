"""Sizes on which onnxruntime and ONNX's inference disagree. Such a size is unknown."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from optimizer.ir.graph import Node
from optimizer.ir.traits import POOLS
from optimizer.shapes.arguments import Sizes, Unknown, given_axes, shape_of
from optimizer.shapes.bounds import differ
from optimizer.shapes.fallback import ask_onnx, may_drop_axis
from optimizer.shapes.operators import SIZE_RULES
from optimizer.shapes.operators.indexing import cuts, runs_back_without_end
from optimizer.shapes.operators.windows import may_drop_window, scales_of

# The rules for these give onnxruntime's sizes, and ONNX at times finds others.
CROSS_CHECKED = POOLS | {"ConvTranspose", "Einsum", "PRelu"}
DISPUTABLE = CROSS_CHECKED | {"Range", "Resize", "Slice", "SplitToSequence", "Squeeze", "Upsample"}

_CLARIFIED_POOLS = 22  # the opset from which ONNX too drops a window that starts in the padding


def agreed(node: Node, shape: Sizes, opset: int) -> Sizes:
    """The inferred shape, with None for each size on which ONNX disagrees."""
    theirs = _claim(node, opset) or [None] * len(shape)
    if len(theirs) != len(shape):
        raise Unknown
    result = [None if isinstance(b, int) and a != b else a for a, b in zip(shape, theirs, strict=True)]
    if node.op in POOLS and opset < _CLARIFIED_POOLS:
        for axis, may_drop in enumerate(may_drop_window(node), 2):
            if may_drop and not isinstance(result[axis], int):
                result[axis] = None
    return result


def _claim(node: Node, opset: int) -> Sizes | None:
    if node.op in POOLS and not node.attr("ceil_mode") and "SAME" not in node.attr("auto_pad"):
        return None  # ONNX uses the same formula, so do not ask it
    found = ask_onnx(node, opset)
    return found[0].shape if found else None


def is_disputed(node: Node, opset: int) -> bool:
    """Whether ONNX, once it knows what we know of the operands, finds a size that onnxruntime may not."""
    with suppress(Unknown, ArithmeticError, LookupError, TypeError, ValueError):
        if node.op == "SplitToSequence":
            return may_drop_axis(node) and node.input(0).shape is not None
        if node.op == "Squeeze":
            return given_axes(node) == [] and not all(differ(dim, 1) for dim in shape_of(node))
        if node.op == "Slice":
            fixed = (cut for cut in cuts(node) if isinstance(shape_of(node)[cut.axis], int))
            return any(isinstance(cut.start, int) and runs_back_without_end(cut) for cut in fixed)
        if node.op in ("Resize", "Upsample"):
            return any(_rounds_apart(size, scale) for size, scale in scales_of(node))
        if node.op == "Range":
            return _range_rounds_apart(node)
        if node.op in CROSS_CHECKED and (theirs := _claim(node, opset)) is not None:
            ours = SIZE_RULES[node.op](node)[0]
            pairs = zip(ours, theirs, strict=False)
            return len(ours) != len(theirs) or any(isinstance(b, int) and a != b for a, b in pairs)
    return False


def _rounds_apart(size: object, scale: float) -> bool:
    """onnxruntime multiplies in single precision, and ONNX in double."""
    return isinstance(size, int) and math.floor(np.float32(size) * np.float32(scale)) != math.floor(
        size * scale
    )


def _range_rounds_apart(node: Node) -> bool:
    """onnxruntime subtracts in double precision, and ONNX in the type of the operands."""
    start, limit, delta = (node.input(slot).numpy() for slot in range(3))
    if start is None or limit is None or delta is None or start.dtype.kind != "f":
        return False
    return math.ceil((limit - start).item() / delta.item()) != math.ceil(
        (limit.item() - start.item()) / delta.item()
    )
