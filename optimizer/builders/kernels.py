"""Computes one node on constants: in numpy where that is exact and simple, else in onnxruntime."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.tensor import Array, Tensor, dtype_of, numpy_type, proto_of
from optimizer.ir.to_proto import node_proto
from optimizer.ir.traits import REARRANGING
from optimizer.ir.types import FLOATS, NUMPY_TYPES, type_name


def is_deferred(node: Node) -> bool:
    """Whether the node can be computed at export, so that a weight of any size need not be read now."""
    if node.op == "Cast":
        return node.input(0).dtype in NUMPY_TYPES and node.attr("to") in FLOATS
    return node.op in REARRANGING


def evaluate(node: Node, inputs: Sequence[Tensor | None], opset: int) -> list[Tensor | None]:
    """The node's outputs, with None for an omitted one. Raises `Refusal` if they cannot be had."""
    shape = node.output.static_shape
    if is_deferred(node) and shape is not None and inputs[0]:
        return [_defer(node, inputs[0], shape)]
    arrays = [tensor.numpy() if tensor else None for tensor in inputs]
    kernel = _KERNELS.get(node.op)
    if kernel is None or any(tensor and tensor.dtype not in NUMPY_TYPES for tensor in inputs):
        return _run(node, arrays, opset)
    try:
        with np.errstate(all="ignore"):
            result = kernel(node, *arrays)
    except (ValueError, IndexError) as error:
        raise Refusal(f"{node.label} fails on its constant inputs: {error}") from error
    if result is None:
        return _run(node, arrays, opset)
    return [Tensor.of(np.array(result, numpy_type(node.output.dtype), order="C"))]


def evaluate_constant(node: Node, opset: int) -> list[Tensor | None]:
    """As `evaluate`, for a node whose inputs are all constants."""
    return evaluate(node, [value.const if value else None for value in node.inputs], opset)


def _defer(node: Node, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if node.op == "Transpose":
        return tensor.transposed(node.attr("perm") or range(len(shape))[::-1])
    if node.op == "Cast":
        target = numpy_type(node.attr("to"))
        return tensor.mapped(np.errstate(all="ignore")(lambda a: a.astype(target)), dtype=node.attr("to"))
    if np.prod(shape) != tensor.size:
        raise Refusal(f"{node.label} asks for another number of elements than its input has")
    return tensor.reshaped(shape)


def _run(node: Node, arrays: Sequence[Array | None], opset: int) -> list[Tensor | None]:
    proto = node_proto(node, opset)
    given = {name: array for name, array in zip(proto.input, arrays, strict=True) if array is not None}
    types = {name: dtype_of(array) for name, array in given.items()}
    # An input is read in place, while an initializer is copied several times but may have any type.
    feeds = {name: array for name, array in given.items() if types[name] in NUMPY_TYPES}
    inputs = [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in feeds.items()]
    weights = [proto_of(array, name) for name, array in given.items() if name not in feeds]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    graph = helper.make_graph([proto], "fold", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    try:
        results = iter(RUNNERS[-1](model, feeds))
    except Exception as error:  # onnxruntime's errors share no narrower base
        kinds = ", ".join(dict.fromkeys(map(type_name, types.values())))
        raise Refusal(f"onnxruntime cannot compute {node.label} on its constant inputs ({kinds})") from error
    return [Tensor.of(next(results)) if name else None for name in proto.output]


def open_session(model: bytes) -> Any:
    import onnxruntime  # slow to import, and most models never get here

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _run_here(model: onnx.ModelProto, feeds: dict[str, Array]) -> list[Array]:
    return list(open_session(model.SerializeToString()).run(None, feeds))


# The last one runs the nodes. A server adds one that works in a child process.
RUNNERS: list[Callable[[onnx.ModelProto, dict[str, Array]], list[Array]]] = [_run_here]


def _divide(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ValueError("it divides an integer by zero")
    return (a - np.fmod(a, b)) // b  # ONNX truncates where numpy floors


def _modulo(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind != "f" and not b.all():
        raise ValueError("it divides an integer by zero")
    return np.fmod(a, b) if node.attr("fmod") else np.mod(a, b)


def _cast(node: Node, a: Array) -> Array:
    target = numpy_type(node.attr("to"))
    if a.dtype.kind == "f" and target.kind in "iu" and not (a.astype(target) == np.trunc(a)).all():
        raise ValueError(f"a value does not fit {target.name}, so the result depends on the machine")
    return a.astype(target)


def _slice(node: Node, a: Array, *bounds: Array | None) -> Array | None:
    given = [None if b is None else b.tolist() for b in bounds] or map(node.attr, ("starts", "ends", "axes"))
    starts, ends, axes, steps = [*given, None, None][:4]
    assert starts is not None and ends is not None
    index = [slice(None)] * a.ndim
    for i, axis in enumerate(axes or range(len(starts))):
        step = steps[i] if steps else 1
        if step < 0 and (starts[i] < -a.shape[axis] or ends[i] >= a.shape[axis]):
            return None  # backwards, Python clamps in its own way
        index[axis] = slice(starts[i], ends[i], step)
    return a[tuple(index)]


def _fill(node: Node, shape: Array) -> Array:
    value = node.attr("value")
    return np.broadcast_to(value.numpy().reshape(()) if value else np.float32(0), shape.tolist())


def _range(node: Node, start: Array, limit: Array, delta: Array) -> Array | None:
    if not delta.all():
        raise ValueError("its step is zero")
    return None if start.dtype.kind == "f" else np.arange(start.item(), limit.item(), delta.item())


def _variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, *arrays: functools.reduce(function, arrays)


# Operators without attributes, which are one numpy function of their inputs.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs,
    "Reciprocal": np.reciprocal, "Sqrt": np.sqrt, "Exp": np.exp, "Sin": np.sin, "Cos": np.cos,
    "Ceil": np.ceil, "Floor": np.floor,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal, "Equal": np.equal,
    "Less": np.less, "LessOrEqual": np.less_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Not": np.logical_not,
    "Size": np.size, "Tile": np.tile, "Where": np.where,
}  # fmt: skip

# A kernel returns None to leave a case to onnxruntime.
_KERNELS: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "Concat": lambda node, *arrays: np.concatenate(arrays, node.attr("axis")),
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Expand": lambda node, a, shape: np.broadcast_to(a, np.broadcast_shapes(a.shape, shape.tolist())),
    "Gather": lambda node, a, indices: np.take(a, indices, node.attr("axis")),
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "Mod": _modulo,
    "Pow": lambda node, a, b: np.power(a, b) if a.dtype.kind == "f" else None,
    "Range": _range,
    "Shape": lambda node, a: np.array(a.shape[node.attr("start", 0) : node.attr("end")], np.int64),
    "Slice": _slice,
    "Sum": _variadic(np.add),
}
_KERNELS.update(dict.fromkeys(_FUNCTIONS, lambda node, *arrays: _FUNCTIONS[node.op](*arrays)))
