"""Translates a call to another opset, or refuses where the operator means something else there.

Most versions of an operator add element types, or attributes and inputs whose defaults keep the old
meaning. `_MOVED` and `_CHANGED` list all the others, up to the opset `REVIEWED`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.engine.guards.structure import has_one_shape
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.calls import (
    AXIS_ATTRIBUTES,
    CONSTANT_ATTRIBUTES,
    Call,
    constant_tensor,
    loose_constant,
    shown,
)
from optimizer.ir.graph import Value
from optimizer.ir.quantizers import has_one_scale
from optimizer.ir.schemas import attribute_types, schema_of
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.ir.traits import REDUCTIONS
from optimizer.ir.types import ALL_FLOATS, FLOATS
from optimizer.ir.windows import Window, WindowAxis

REVIEWED = 29
ATTENTION_BY_BODY = 25  # before it onnxruntime has a kernel, which masks with the lowest float and not -inf
_FOR_NN = "tf_half_pixel_for_nn"
_LIKE_DATA = 0  # the element type of the first input


class _Input(NamedTuple):
    """The input that replaced an attribute."""

    slot: int
    dtype: int = TensorProto.INT64
    scalar: bool = False  # the attribute is one number
    rank: int = 1


def _scalar(slot: int, dtype: int = _LIKE_DATA) -> _Input:
    return _Input(slot, dtype, scalar=True, rank=0)


# The opset from which these attributes are inputs.
_MOVED: dict[str, tuple[int, dict[str, _Input]]] = {
    "Clip": (11, {"min": _scalar(1), "max": _scalar(2)}),
    "DFT": (20, {"axis": _scalar(2, TensorProto.INT64)}),
    "Dropout": (12, {"ratio": _scalar(1, TensorProto.FLOAT)}),
    "Pad": (11, {"pads": _Input(1), "value": _scalar(2)}),
    "ReduceSum": (13, {"axes": _Input(1)}),
    "Slice": (10, {"starts": _Input(1), "ends": _Input(2), "axes": _Input(3)}),
    "Split": (13, {"split": _Input(1)}),
    "Squeeze": (13, {"axes": _Input(1)}),
    "TopK": (10, {"k": _Input(1, scalar=True)}),
    "Unsqueeze": (13, {"axes": _Input(1)}),
    "Upsample": (9, {"scales": _Input(1, TensorProto.FLOAT)}),
    **{op: (18, {"axes": _Input(1)}) for op in sorted(REDUCTIONS - {"ReduceSum"})},
}


# Renamed operators: the first opset of the new name, and that name.
_RENAMED = {"Scatter": (11, "ScatterElements"), "Upsample": (10, "Resize")}


def translate(call: Call, opset: int) -> Call:
    version, heir = _RENAMED.get(call.op, (0, ""))
    if call.opset < version <= opset:
        call = translate(call, version - 1)
        if heir == "Resize" and opset > 10:  # an Upsample never shrinks, whatever its scales are
            call = replace(call, inputs=list(call.inputs), attrs=dict(call.attrs))
            _sample_as_in_10(call, "floor")
            version = 11
        return translate(replace(call, op=heir, opset=version), opset)
    old, new = schema_of(call.op, call.opset), schema_of(call.op, opset)
    if new is None or new.deprecated:
        raise Refusal(f"opset {opset} has no {call.op}")
    if old is None or old.deprecated:
        raise Refusal(f"opset {call.opset} has no {call.op}")
    if old.since_version == new.since_version:
        return replace(call, opset=opset)
    low, high = sorted((old.since_version, new.since_version))
    upwards = opset > call.opset
    call = replace(call, inputs=list(call.inputs), attrs=dict(call.attrs))
    try:
        if high > REVIEWED:
            raise Refusal(f"its version {high} is newer than those that passlens knows")
        for version, adapt in sorted(_CHANGED.get(call.op, {}).items(), reverse=not upwards):
            if low < version <= high:
                adapt(call, upwards)
        version, moved = _MOVED.get(call.op, (0, {}))
        if low < version <= high:
            for name, place in moved.items():
                (_to_input if upwards else _to_attribute)(call, name, place)
        _drop_newer_arguments(call, opset, new.max_input)
        if opset < 11 <= call.opset:
            _count_axes_from_front(call)
        if call.outputs > new.max_output:
            raise Refusal(f"opset {opset} lacks its output {call.outputs}")
    except Refusal as why:
        raise Refusal(f"{call.op} differs between opsets {call.opset} and {opset}: {why}") from None
    return replace(call, opset=opset)


def adopted(rewriter: Rewriter, value: Value) -> Value:
    """Adds an input of a translated call to the graph, if it was an attribute before."""
    return value if value.id else rewriter.constant(value.const)


def only_adds(op: str, attributes: Iterable[str], source: int, goal: int) -> bool:
    """Whether a call with these attributes means the same in both opsets, whatever their values."""
    old, new = schema_of(op, source), schema_of(op, goal)
    if old is None or new is None or new.deprecated:
        return old is None and new is None
    if op == "Constant":
        return set(attributes) <= attribute_types(op, goal).keys()
    low, high = sorted((old.since_version, new.since_version))
    versions = [*_CHANGED.get(op, ()), _MOVED.get(op, (0, {}))[0], REVIEWED + 1]
    is_kept = new.max_input >= old.max_input and set(attributes) <= attribute_types(op, goal).keys()
    return is_kept and not any(low < version <= high for version in versions)


def _to_input(call: Call, name: str, place: _Input) -> None:
    if (data := call.attrs.pop(name, None)) is None:
        return
    first = call.optional(0)
    if not (dtype := place.dtype or (first.dtype if first else 0)):
        raise Refusal(f"its {name} needs the element type of its input, which is unknown")
    with np.errstate(over="ignore"):
        array = np.array(data, numpy_type(dtype), ndmin=place.rank)
    call.set_input(place.slot, loose_constant(Tensor.of(array)))


def _to_attribute(call: Call, name: str, place: _Input) -> None:
    if (value := call.optional(place.slot)) is None:
        return
    if value.const is None or (place.scalar and value.const.size != 1):
        raise Refusal(f"its {name} is no constant that an attribute could hold")
    array = value.const.numpy().ravel()
    if place.dtype != TensorProto.INT64:
        if not np.array_equal(array.astype(np.float32), array):
            raise Refusal(f"its {name} does not fit a float attribute")
        array = array.astype(np.float32)
    if array.size:
        call.attrs[name] = array.item() if place.scalar else tuple(array.tolist())
    elif not call.op.startswith("Reduce"):  # only reductions treat an empty list as omitted
        raise Refusal(f"its {name} is empty")
    call.set_input(place.slot, None)


def _drop_newer_arguments(call: Call, opset: int, most_inputs: int) -> None:
    for name in [name for name in call.attrs if name not in attribute_types(call.op, opset)]:
        if not _is_idle(call, name) and not call.agrees(name, None):
            raise Refusal(f"opset {opset} cannot say {name} = {shown(call.attrs[name])}")
        del call.attrs[name]
    if len(call.inputs) > most_inputs:
        raise Refusal(f"opset {opset} lacks its input {len(call.inputs)}")


def _is_idle(call: Call, name: str) -> bool:
    """Whether the value of an attribute makes no difference to this call."""
    if name == "noop_with_empty_axes":
        return "axes" in call.attrs
    if name == "allowzero":
        sizes = target.ints() if (target := call.optional(1)) else None
        return sizes is not None and 0 not in sizes
    if name in ("saturate", "round_mode"):  # only for the 8-bit floats that came with them
        return True
    return (call.op, name) in (("Dropout", "seed"), ("DequantizeLinear", "axis"), ("QuantizeLinear", "axis"))


def _count_axes_from_front(call: Call) -> None:
    for name in AXIS_ATTRIBUTES:
        if name in call.attrs:
            call.attrs[name] = call.from_front(call.attrs[name])
            if np.any(np.array(call.attrs[name]) < 0):
                raise Refusal("its axis counts from the back, and the rank of its input is unknown")


def _softmax(call: Call, upwards: bool) -> None:
    """Before 13 it runs over the axis and all after it, as one."""
    axis = call.attrs["axis"] = call.attr("axis")
    data = call.optional(0)
    if axis != -1 and (not data or not data.shape or any(size != 1 for size in data.shape[axis:][1:])):
        raise Refusal(f"before opset 13 it spans axis {axis} and all that follow")


def _split(call: Call, upwards: bool) -> None:
    """From 18 equal parts are asked for with num_outputs, which also lets the last one be smaller."""
    if upwards and len(call.inputs) == 1 and "split" not in call.attrs:
        call.attrs["num_outputs"] = call.outputs
    elif not upwards and call.attrs.pop("num_outputs", None):
        data = call.optional(0)
        size = data.shape[call.attr("axis")] if data and data.shape else None
        if not isinstance(size, int) or size % call.outputs:
            raise Refusal("before opset 18 its parts must be of one size")


def _slice(call: Call, upwards: bool) -> None:
    if not upwards and (steps := call.optional(4)) and set(steps.ints() or ()) == {1}:
        call.set_input(4, None)


def _resize(call: Call, upwards: bool) -> None:
    """Before 13 an empty tensor stands for a roi or scales that is left out."""
    name = "coordinate_transformation_mode"
    if upwards and call.attr(name) == _FOR_NN:
        if (call.attr("mode"), call.attr("nearest_mode")) != ("nearest", "floor"):
            raise Refusal(f"only one has {name} = {_FOR_NN}")
        call.attrs |= {name: "half_pixel", "nearest_mode": "round_prefer_ceil"}
    for slot in (1, 2):
        value = call.optional(slot)
        if upwards and value and value.const and not value.const.size:
            call.set_input(slot, None)
        elif not upwards and value is None:
            call.set_input(slot, loose_constant(Tensor.of(np.zeros(0, np.float32))))


def _first_resize(call: Call, upwards: bool) -> None:
    """In opset 10, "nearest" rounds down when upsampling and up when downsampling."""
    if not upwards:
        raise Refusal("it samples at other points from opset 11")
    scales = value.numpy() if (value := call.optional(1)) else None
    if call.attr("mode") != "nearest" or (scales is not None and (scales >= 1).all()):
        _sample_as_in_10(call, "floor")
    elif scales is not None and (scales <= 1).all():
        _sample_as_in_10(call, "ceil")
    else:
        raise Refusal("it samples at other points from opset 11, unless it is known to only grow or shrink")


def _sample_as_in_10(call: Call, rounding: str) -> None:
    call.inputs.insert(1, loose_constant(Tensor.of(np.zeros(0, np.float32))))
    call.attrs["coordinate_transformation_mode"] = "asymmetric"
    if call.attr("mode") == "nearest":
        call.attrs["nearest_mode"] = rounding


def _constant(call: Call, upwards: bool) -> None:
    if not upwards and call.attrs.keys() <= CONSTANT_ATTRIBUTES.keys():
        call.attrs = {"value": constant_tensor(call.attrs)}


def _dropout(call: Call, upwards: bool) -> None:
    """Outside training its ratio does nothing."""
    if call.outputs > 1:
        raise Refusal("before opset 12 its mask is not defined outside training")
    if not upwards and ((training := call.optional(2)) is None or training.ints() == [0]):
        call.set_input(2, None)
        if (ratio := call.optional(1)) and not (ratio.const and ratio.dtype == TensorProto.FLOAT):
            call.set_input(1, None)


def _has_no_empty_window(call: Call) -> bool:
    """With ceil_mode a last window can start in the padding, and from opset 22 that one is left out."""
    return not call.attr("ceil_mode") or not any(
        stride + after > span
        and (size is None or -((span - size - before - after) // stride) * stride >= size + before)
        for size, before, after, span, stride in Window(call).axes()
    )


def _may_overhang(axis: WindowAxis) -> bool:
    """Whether ceil_mode can add a window that reaches past the padding."""
    size, before, after, span, stride = axis
    if size is None:
        return stride > 1 and span - after > 1
    room = size + before + after - span
    return room % stride != 0 and (room // stride + 1) * stride < size + before


def _starts_inside(axis: WindowAxis) -> bool:
    """Whether SAME may call for a padding below 0."""
    return axis.stride > axis.span and (axis.size is None or (axis.size - 1) % axis.stride >= axis.span)


def _may_miscount(call: Call, axes: list[WindowAxis]) -> bool:
    """onnxruntime 1.22 reads the pads at the ends from the places 1, 3 and 5 of the list."""
    if call.attr("auto_pad").startswith("SAME"):
        is_even = all(axis.span % 2 and axis.span == axes[0].span and axis.stride == 1 for axis in axes)
        return len(axes) > 1 and not is_even
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    return any(axis.after > pads[2 * i + 1] for i, axis in enumerate(axes))


def _average_pool(call: Call, upwards: bool) -> None:
    """From 19 onnxruntime has another kernel for it."""
    axes, is_same = Window(call).axes(), call.attr("auto_pad").startswith("SAME")
    if is_same and not upwards and any(map(_starts_inside, axes)):
        raise Refusal("before opset 19 onnxruntime fails on SAME with a stride beyond the window")
    if not call.attr("count_include_pad"):
        return
    if call.attr("ceil_mode") and not is_same and any(map(_may_overhang, axes)):
        if upwards or any(axis.before or axis.after for axis in axes):
            raise Refusal("before opset 19 some releases of onnxruntime count what overhangs the padding")
        del call.attrs["count_include_pad"]  # there is no padding to count
    elif upwards and _may_miscount(call, axes):
        raise Refusal("from opset 19 some releases of onnxruntime miscount uneven padding")


def _grid_sample(call: Call, upwards: bool) -> None:
    mode = call.attr("mode")
    if not upwards and call.rank != 4:
        raise Refusal("before opset 20 its input must have rank 4")
    if mode != "nearest":
        call.attrs["mode"] = mode.removeprefix("bi") if upwards else f"bi{mode}"


def _roi_align(call: Call, upwards: bool) -> None:
    name, before = "coordinate_transformation_mode", "output_half_pixel"
    if upwards:
        call.attrs[name] = before
    elif call.attrs.pop(name, None) != before:
        raise Refusal(f"before opset 16 its {name} is always {before}")


def _dft(call: Call, upwards: bool) -> None:
    """The default axis changes, so it is always stated."""
    if upwards:
        call.attrs["axis"] = call.attr("axis")
    elif call.optional(2) is None:
        call.attrs["axis"] = -2


def _same_if(holds: Callable[[Call], Any], difference: str) -> Callable[[Call, bool], None]:
    def adapt(call: Call, upwards: bool) -> None:
        if not holds(call):
            raise Refusal(difference)

    return adapt


def _one_hot(call: Call, upwards: bool) -> None:
    """Before 11 no index may be negative, and onnxruntime treats one as it does from then on."""
    indices = call.optional(0)
    if not upwards and not (indices and indices.const and (indices.const.numpy() >= 0).all()):
        raise Refusal("negative indices count from the back from opset 11")


def _log_sum_exp(call: Call, upwards: bool) -> None:
    if upwards:
        raise Refusal("from opset 28 onnxruntime runs its definition, which overflows")


def shows_mask(attention: Call) -> bool:
    """Whether its last output exposes the fill value of the mask."""
    mask = attention.optional(3)
    is_masked = (
        attention.attr("is_causal") or any(attention.inputs[6:]) or (mask and mask.dtype not in ALL_FLOATS)
    )
    return bool(is_masked) and attention.outputs > 3 and attention.attr("qk_matmul_output_mode") in (1, 2)


def _masks_alike(attention: Call) -> bool:
    mask = attention.optional(3)
    if mask is None or mask.dtype == TensorProto.BOOL:
        return not shows_mask(attention)
    array = mask.numpy() if mask.dtype in FLOATS else None
    return array is not None and not (array == np.finfo(array.dtype).min).any() and not shows_mask(attention)


def _is_old_mod(call: Call) -> bool:
    first = call.optional(0)
    return bool(call.attr("fmod") or (first and first.dtype and numpy_type(first.dtype).kind in "iu"))


def _without(name: str, *words: str) -> Callable[[Call, bool], None]:
    """For values of an attribute that only one side of a version has."""
    return _same_if(lambda call: call.attr(name) not in words, f"only one has {name} = {' or '.join(words)}")


_ONE_SCALE = {13: _same_if(has_one_scale, "before opset 13 it has one scale for the whole tensor")}
_SCATTER = {18: _without("reduction", "max", "min"), 29: _without("reduction", "mean")}
_NO_BROADCAST = {8: _same_if(has_one_shape, "before opset 8 it does not broadcast")}
_LAST_WINDOW = {22: _same_if(_has_no_empty_window, "ceil_mode changed in opset 22")}
_INFERENCE = _same_if(lambda call: call.outputs == 1, "its training outputs changed in opset 14")
_EXPLICIT_PADS = _same_if(
    lambda call: call.attr("auto_pad") in ("NOTSET", "VALID") and "output_shape" not in call.attrs,
    "its automatic padding changed in opset 11",
)

# For each version that changed what an operator means: how to carry a call across it.
_CHANGED: dict[str, dict[int, Callable[[Call, bool], None]]] = {
    "Attention": {
        ATTENTION_BY_BODY: _same_if(_masks_alike, "before opset 25 onnxruntime masks with the lowest float")
    },
    "AveragePool": {19: _average_pool, **_LAST_WINDOW},
    "BatchNormalization": {14: _INFERENCE},
    "Constant": {12: _constant},
    "ConvTranspose": {11: _EXPLICIT_PADS},
    "DFT": {20: _dft},
    "DequantizeLinear": _ONE_SCALE,
    "Dropout": {10: _same_if(lambda call: call.outputs == 1, "its mask is bool from opset 10"), 12: _dropout},
    "Gemm": {29: _same_if(lambda call: call.rank == 2, "before opset 29 its input must have rank 2")},
    "GridSample": {20: _grid_sample},
    "GroupNormalization": {21: _same_if(lambda call: False, "its scale is per channel from opset 21")},
    "HammingWindow": {29: _same_if(lambda call: False, "its coefficients changed in opset 29")},
    **{op: {13: _softmax} for op in ("Hardmax", "LogSoftmax", "Softmax")},
    **dict.fromkeys(("LpPool", "MaxPool"), _LAST_WINDOW),
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), _NO_BROADCAST),
    "Mod": {28: _same_if(_is_old_mod, "before opset 28 floats need fmod = 1")},
    "OneHot": {11: _one_hot},
    "Pad": {19: _without("mode", "wrap")},
    "QuantizeLinear": _ONE_SCALE,
    "ReduceLogSumExp": {28: _log_sum_exp},
    "Resize": {
        11: _first_resize,
        13: _resize,
        19: _without("coordinate_transformation_mode", "half_pixel_symmetric"),
    },
    "RoiAlign": {16: _roi_align},
    "Scan": {9: _same_if(lambda call: False, "it has no batch axis from opset 9")},
    "ScatterElements": _SCATTER,
    "ScatterND": _SCATTER,
    "Slice": {10: _slice},
    "Split": {18: _split},
}
