"""Small builders that decompositions are written with: arithmetic, Casts, Slices and Gathers."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.builders.kernels import evaluate_constant
from optimizer.builders.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import Array
from optimizer.ir.traits import RANDOM_OPS

END = 2**63 - 1  # of a Slice that runs to the end of its axis
_MOST_FOLDED = 1 << 16  # elements

Add = Callable[..., Value]


def folded(rewriter: Rewriter, node: Node) -> Sequence[Value | None]:
    """The outputs of a new node: as constants, if they are small and known."""
    shapes = [value.static_shape for value in node.outputs]
    if node.op in RANDOM_OPS or any(shape is None or math.prod(shape) > _MOST_FOLDED for shape in shapes):
        return node.outputs
    if all(value.const for value in present(node.inputs)):
        tensors = evaluate_constant(node, rewriter.opset)
        return [rewriter.constant(tensor) if tensor else None for tensor in tensors]
    content = node.output.content
    if len(shapes) == 1 and content is not None and all(type(each) is int for each in content.flat):
        return [rewriter.constant(content.tolist(), node.output.dtype)]
    return node.outputs


def formula(rewriter: Rewriter) -> Add:
    """Like `Rewriter.add`, but a number takes the type of the last tensor, and constants are folded."""

    def add(op: str, *operands: Value | float, **attrs: object) -> Value:
        dtype = [each.dtype for each in operands if isinstance(each, Value)][-1]
        if not dtype:
            raise Refusal("the type of its input is unknown")
        inputs = [each if isinstance(each, Value) else rewriter.constant(each, dtype) for each in operands]
        (result,) = folded(rewriter, rewriter.add_node(op, inputs, attrs))
        assert result is not None
        return result

    return add


def cast(rewriter: Rewriter, value: Value, dtype: int) -> Value:
    return value if value.dtype == dtype else formula(rewriter)("Cast", value, to=dtype)


def widened(rewriter: Rewriter, x: Value, narrow: Container[int] = (TensorProto.FLOAT16,)) -> Value:
    """In float32, since a float16 sum or square can overflow where the mean or the root does not."""
    return cast(rewriter, x, TensorProto.FLOAT) if x.dtype in narrow else x


def run_in_type(rewriter: Rewriter, node: Node, dtype: int, slots: Container[int]) -> None:
    """Replace a node by a copy whose inputs at `slots` are cast to `dtype`, and cast its results back."""
    inputs = [cast(rewriter, v, dtype) if v and slot in slots else v for slot, v in enumerate(node.inputs)]
    pairs = zip(node.outputs, rewriter.clone(node, inputs).outputs, strict=True)
    rewriter.replace(node, *(cast(rewriter, new, old.dtype or new.dtype) for old, new in pairs))


def known_shape(value: Value) -> Shape:
    if value.shape is None:
        raise Refusal(f"the shape of {value.name} is unknown")
    return value.shape


def fixed_shape(value: Value) -> tuple[int, ...]:
    if (shape := value.static_shape) is None or 0 in shape:
        raise Refusal(f"the sizes of {value.name} are open or 0")
    return shape


def sizes_of(rewriter: Rewriter, value: Value, axes: Any) -> Value:
    """The size of an axis as a scalar, or those of a list of axes."""
    if value.shape is not None:
        sizes = [value.shape[axis] for axis in np.ravel(axes)]
        if all(isinstance(size, int) for size in sizes):
            return rewriter.constant(np.reshape(np.array(sizes, np.int64), np.shape(axes)))
    return rewriter.add("Gather", rewriter.add("Shape", value), rewriter.constant(axes))


def along_axis(rewriter: Rewriter, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along an axis of a tensor of that rank."""
    return formula(rewriter)("Reshape", vector, rewriter.constant([-1] + [1] * (rank - 1 - axis % rank)))


def sliced(
    rewriter: Rewriter, x: Value, axis: int, start: Value | int, end: Value | int, step: int = 1
) -> Value:
    if step != 1 and rewriter.opset < 10:
        raise Refusal(f"a Slice has no steps in opset {rewriter.opset}")
    starts, ends = (each if isinstance(each, Value) else [each] for each in (start, end))
    operands = {"starts": starts, "ends": ends, "axes": [axis], "steps": None if step == 1 else [step]}
    return add_with(rewriter, "Slice", x, operands).output


def gathered(rewriter: Rewriter, x: Value, axis: int, positions: Array) -> Value:
    return rewriter.add("Gather", x, rewriter.constant(positions, TensorProto.INT64), axis=axis)
