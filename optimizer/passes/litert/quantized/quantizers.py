"""Brings Quantize and Dequantize into the form that TFLite has: 8 bits, constant scales, one set per tensor.

Weights may have a scale for each channel. What cannot have that form is written out as arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import along_axis, cast, formula, known_shape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.quantizers import has_one_scale
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import Array, numpy_type
from optimizer.ir.traits import MOVING
from optimizer.ir.types import type_name
from optimizer.targets.litert.quantization import Quantization

FLOAT, INT8, UINT8, INT32 = TensorProto.FLOAT, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32
QUANTIZERS = (*QUANTIZE, *DEQUANTIZE)
RANGES: dict[int, tuple[int, int]] = {
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
    INT8: (-128, 127),
    UINT8: (0, 255),
    TensorProto.INT16: (-32768, 32767),
    TensorProto.UINT16: (0, 65535),
}
# Between these, an 8-bit integer times the scale is a normal float32, which rounds back to that integer.
_LEAST_SCALE, _GREATEST_SCALE = 1e-30, 1e30
_SELECTING = {*MOVING, "Concat", "MaxPool", "Pad", "Resize", "GlobalMaxPool"} - {"Identity", "Transpose"}


def integers_of(quantizer: Node) -> Value:
    return quantizer.output if quantizer.op in QUANTIZE else quantizer.input(0)


def quantization_of(quantizer: Node | None) -> Quantization | None:
    """None unless the node is a Quantize or Dequantize whose scales TFLite can hold."""
    if quantizer is None or quantizer.op not in QUANTIZERS or quantizer.attr("block_size"):
        return None
    scales, zero, integers = quantizer.input(1).numpy(), quantizer.optional(2), integers_of(quantizer)
    zeros = zero.numpy() if zero else np.zeros(1)
    if scales is None or zeros is None or scales.dtype != np.float32 or zeros.size not in (1, scales.size):
        return None
    if not ((scales > _LEAST_SCALE) & (scales < _GREATEST_SCALE)).all() or integers.dtype not in (
        *RANGES,
        INT32,
    ):
        return None
    if scales.size == 1:
        return Quantization.of(scales, zeros)
    axis = quantizer.attr("axis", 1) % (integers.rank or 1)
    fits = integers.const and integers.shape and integers.shape[axis] == scales.size
    return Quantization.of(scales, zeros, axis) if fits else None


def add_quantizer(rewriter: Rewriter, op: str, x: Value, quantization: Quantization, dtype: int) -> Value:
    shape = () if quantization.is_per_tensor else (-1,)
    scale = rewriter.constant(np.reshape(quantization.scales, shape), FLOAT)
    zero = rewriter.constant(np.reshape(quantization.zero_points, shape), dtype)
    return rewriter.add(op, x, scale, zero, axis=None if quantization.is_per_tensor else quantization.axis)


def rounded(reals: Array, scales: Array | float, zeros: Array | int, dtype: int) -> Array:
    with np.errstate(all="ignore"):
        levels = np.rint(reals.astype(np.float32) / np.asarray(scales, np.float32)) + zeros
    return np.clip(np.nan_to_num(levels), *RANGES[dtype]).astype(np.int32).astype(numpy_type(dtype))


def _spread(node: Node, slot: int) -> Array:
    """The constant scales or zero points, as float32 that broadcasts to the data."""
    value, shape = node.optional(slot), node.input(0).static_shape
    array = value.numpy() if value else np.zeros(())
    if array is None or shape is None:
        raise Refusal("its scales are no constants")
    array = array.astype(np.float32)
    if array.size == 1:
        return array.reshape(())
    axis = node.attr("axis", 1) % len(shape)
    if block := node.attr("block_size"):
        return np.repeat(array, block, axis).take(range(shape[axis]), axis)
    return array.reshape([-1] + [1] * (len(shape) - 1 - axis))


def _has_constants_only(node: Node) -> bool:
    return all(value.const for value in present(node.inputs))


@rule(*QUANTIZE)
def quantize_weight(node: Node, rewriter: Rewriter) -> Outcome:
    """A weight that the model quantizes at each run is stored as integers."""
    weight, dtype = node.input(0).const, node.output.dtype
    if not weight or not _has_constants_only(node) or dtype not in RANGES or weight.dtype != FLOAT:
        return None
    stored = weight.mapped(partial(rounded, dtype=dtype), _spread(node, 1), _spread(node, 2), dtype=dtype)
    rewriter.replace(node, rewriter.constant(stored))
    return f"The weight of {node.label} is stored as {type_name(dtype)}."


@rule(*QUANTIZERS)
def widen_scales(node: Node, rewriter: Rewriter) -> Outcome:
    """TFLite quantizes from float32 and dequantizes to it, so other floats are cast."""
    reals = node.input(0) if node.op in QUANTIZE else node.output
    if not reals.dtype or reals.dtype == node.input(1).dtype == FLOAT:
        return None
    data, scale = node.input(0), cast(rewriter, node.input(1), FLOAT)
    if node.op in QUANTIZE:
        made = rewriter.clone(node, [cast(rewriter, data, FLOAT), scale, *node.inputs[2:]], precision=None)
    else:
        made = rewriter.clone(node, [data, scale, *node.inputs[2:]], output_dtype=None)
    rewriter.replace(node, cast(rewriter, made.output, node.output.dtype))
    return f"{node.label} works in float32, and a Cast makes up for it."


@rule(*DEQUANTIZE)
def widen_weight(node: Node, rewriter: Rewriter) -> Outcome:
    """A weight of 4 bits is stored in 8. One whose type or scales TFLite lacks is stored as floats."""
    weight, quantization = node.input(0).const, quantization_of(node)
    if not weight or not _has_constants_only(node) or (quantization and weight.dtype in (INT8, UINT8, INT32)):
        return None
    if quantization and weight.dtype in (TensorProto.INT4, TensorProto.UINT4):
        wide = rewriter.constant(weight.mapped(lambda levels: levels.astype(np.int8), dtype=INT8))
        rewriter.replace(node, add_quantizer(rewriter, "DequantizeLinear", wide, quantization, INT8))
        return f"The weight of {node.label} is stored as int8, with the same scales."
    rewriter.replace(node, dequantized_weight(rewriter, node))
    if weight.dtype != INT32:
        reason = (
            "TFLite has no such quantization as some of these weights have, so they are stored as floats."
        )
        rewriter.remark(widen_weight.name, reason, notice=True)
    return f"The weight of {node.label} is stored as floats."


def dequantized_weight(rewriter: Rewriter, dequantize: Node) -> Value:
    weight = dequantize.input(0).const
    assert weight is not None
    parts = _spread(dequantize, 1), _spread(dequantize, 2)
    reals = weight.mapped(lambda q, scale, zero: (q.astype(np.float32) - zero) * scale, *parts, dtype=FLOAT)
    return rewriter.constant(reals)


def _is_selecting(node: Node) -> bool:
    if node.op == "Resize":
        return (
            node.attr("mode") == "nearest"
            and node.attr("coordinate_transformation_mode") != "tf_crop_and_resize"
        )
    return node.op in _SELECTING and not (node.op == "MaxPool" and any(v.name for v in node.outputs[1:]))


def _quantizer_near(node: Node) -> Quantization | None:
    """Of the Quantize above an operator that only selects integers, or else of a Dequantize below it."""

    def is_passed(other: Node) -> bool:
        return other.op == "Transpose" or _is_selecting(other)

    above: Node | None = node
    while above and is_passed(above):
        above = above.input(0).producer
    candidates, below = [above] if above and above.op in QUANTIZE else [], [node]
    for each in below:
        for reader in (reader for value in each.outputs for reader in value.consumers):
            if reader.op in DEQUANTIZE:
                candidates.append(reader)
            elif is_passed(reader) and reader not in below:
                below.append(reader)
    found = (quantization_of(each) for each in candidates if integers_of(each).dtype == node.input(0).dtype)
    return next((each for each in found if each and each.is_per_tensor), None)


@rule(*sorted(_SELECTING))
def select_between_quantizers(node: Node, rewriter: Rewriter) -> Outcome:
    """Each quantized tensor needs a scale, so an operator that only selects gets its neighbour's."""
    dtype = node.input(0).dtype
    if dtype not in (INT8, UINT8) or not _is_selecting(node) or not (quantization := _quantizer_near(node)):
        return None
    inputs = list(node.inputs)
    for slot in range(len(inputs)) if node.op == "Concat" else [0]:
        inputs[slot] = add_quantizer(rewriter, "DequantizeLinear", node.input(slot), quantization, dtype)
    if node.op == "Pad" and node.attr("mode") == "constant":
        level = filling.numpy() if (filling := node.optional(2)) else np.zeros(1)
        if level is None:
            return Refusal("the value that it pads with is no constant")
        real = (level.item() - quantization.zero_points[0]) * quantization.scales[0]
        inputs[2:3] = [rewriter.constant(real, FLOAT)]
    made = rewriter.clone(node, inputs).outputs
    rewriter.replace(
        node,
        *(
            add_quantizer(rewriter, "QuantizeLinear", v, quantization, dtype) if v.name else None
            for v in made
        ),
    )
    return f"{node.label} runs between a Dequantize and a Quantize of one scale, which changes no integer."


def transposed_copies(value: Value) -> list[Value]:
    """The tensor that a chain of Transposes starts from, and then all that Transposes make of it."""
    while transpose := value.made_by("Transpose"):
        value = transpose.input(0)
    found = [value]
    for each in found:
        found += [reader.output for reader in each.consumers if reader.op == "Transpose"]
    return found


def _neighbours(value: Value) -> Iterator[Node]:
    for each in transposed_copies(value):
        yield from filter(None, (each.producer, *each.consumers))


def _has_tflite_form(node: Node) -> bool:
    """A kernel heeds the scale of its tensors, so one that computes on plain integers must see none."""
    integers, quantization = integers_of(node), quantization_of(node)
    if quantization is None or (not integers.const and integers.dtype not in (INT8, UINT8)):
        return False
    others = () if integers.const else _neighbours(integers)
    return all(each.op in ("Transpose", "Cast") or quantization_of(each) == quantization for each in others)


@rule(*QUANTIZERS)
def write_out_quantizer(node: Node, rewriter: Rewriter) -> Outcome:
    """A Quantize or Dequantize that TFLite cannot express as the scale of a tensor becomes arithmetic."""
    if _has_tflite_form(node):
        return None
    dtype, add = integers_of(node).dtype, formula(rewriter)
    narrow = (TensorProto.INT4, TensorProto.UINT4)
    if dtype in narrow or dtype not in (RANGES if node.op in QUANTIZE else (*RANGES, INT32)):
        return Refusal(f"TFLite has no activations of {type_name(dtype)}")
    x = cast(rewriter, node.input(0), FLOAT)
    if node.op in DEQUANTIZE:
        rewriter.replace(node, _scaled(rewriter, node, x))
    else:
        levels = add("Round", add("Div", x, _broadcasting(rewriter, node, node.input(1))))
        if zero := node.optional(2):
            levels = add("Add", levels, _broadcasting(rewriter, node, zero))
        _pass_on_as_floats(rewriter, node.output, add("Clip", levels, *RANGES[dtype]))
    return f"{node.label} becomes arithmetic, since TFLite gives a tensor one constant scale, and 8 bits."


def _scaled(rewriter: Rewriter, dequantize: Node, levels: Value) -> Value:
    add = formula(rewriter)
    if zero := dequantize.optional(2):
        levels = add("Sub", levels, _broadcasting(rewriter, dequantize, zero))
    return add("Mul", levels, _broadcasting(rewriter, dequantize, dequantize.input(1)))


def _pass_on_as_floats(rewriter: Rewriter, integers: Value, levels: Value) -> None:
    """A Dequantize takes the levels as they are, which spares two Casts that XNNPACK would refuse."""
    for reader in integers.consumers:
        if reader.op in DEQUANTIZE and reader.input(0) is integers and reader.output.dtype == FLOAT:
            rewriter.replace(reader, _scaled(rewriter, reader, levels))
        elif reader.op == "Transpose":
            _pass_on_as_floats(rewriter, reader.output, rewriter.clone(reader, [levels]).output)
    if integers.is_used:
        rewriter.replace(integers, cast(rewriter, levels, integers.dtype))


def _broadcasting(rewriter: Rewriter, node: Node, parameter: Value) -> Value:
    add, shape = formula(rewriter), known_shape(node.input(0))
    parameter = cast(rewriter, parameter, FLOAT)
    if has_one_scale(node) or math.prod(parameter.static_shape or (0,)) == 1:
        return add("Reshape", parameter, rewriter.constant([]))
    axis = node.attr("axis", 1) % len(shape)
    if not (block := node.attr("block_size")):
        return along_axis(rewriter, parameter, axis, len(shape))
    if not isinstance(size := shape[axis], int):
        raise Refusal("the size of the axis of its blocks is open")
    return add("Gather", parameter, rewriter.constant(np.arange(size) // block), axis=axis)
