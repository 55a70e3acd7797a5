"""Graphs of any size, each built to strain the optimizer in one way and to give every pass work."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
_CHANNELS = 4


class Builder:
    def __init__(self) -> None:
        self.model = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 18)])
        self.graph = self.model.graph
        self.graph.name = "synthetic"
        self.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 8, 6, _CHANNELS]))
        self._rng = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(self, *shape: int) -> str:
        name = f"weight_{len(self.graph.initializer)}"
        array = self._rng.uniform(0.1, 0.4, shape).astype(np.float32)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def finish(self, output: str) -> onnx.ModelProto:
        self.graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, [None] * 4))
        return self.model


def _layer(b: Builder, value: str) -> str:
    """Eight nodes, as a converter from a channels-last framework writes them."""
    value = b.add("Transpose", value, perm=_TO_NCHW)
    value = b.add("Conv", value, b.weight(_CHANNELS, _CHANNELS, 1, 1))
    value = b.add("Transpose", value, perm=_TO_NHWC)
    value = b.add("Relu", b.add("Add", value, b.weight(_CHANNELS)))
    return b.add("Identity", b.add("Reshape", value, b.add("Shape", value)))


def deep_chain(nodes: int) -> onnx.ModelProto:
    b, value = Builder(), "x"
    for _ in range(nodes // 8):
        value = _layer(b, value)
    return b.finish(value)


def wide_fan_out(nodes: int) -> onnx.ModelProto:
    """All layers read the input, and one node reads them all."""
    b = Builder()
    return b.finish(b.add("Concat", *(_layer(b, "x") for _ in range(nodes // 8)), axis=3))


def one_region(nodes: int) -> onnx.ModelProto:
    """Residual blocks that a permutation can cross from end to end, between two Transposes."""
    b = Builder()
    value = b.add("Transpose", "x", perm=_TO_NCHW)
    for _ in range(nodes // 4):
        branch = b.add("Softmax", b.add("Mul", value, b.weight(_CHANNELS, 1, 1)), axis=1)
        value = b.add("Tanh", b.add("Add", value, branch))
    return b.finish(b.add("Transpose", value, perm=_TO_NHWC))


def chain_of_ifs(nodes: int) -> onnx.ModelProto:
    """One branch of each If cannot run, which shows only once the If before it is gone."""
    b = Builder()
    # ONNX loses the sizes here, or no runtime would load the model.
    value = b.add("Reshape", "x", b.add("Abs", b.add("Shape", "x")))
    b.graph.initializer.append(numpy_helper.from_array(np.array([1]), "axis"))
    condition = b.add("Greater", b.add("ReduceSumSquare", value, keepdims=0), b.weight())

    def branch(op: str, *inputs: str) -> onnx.GraphProto:
        name = f"inner_{op}_{len(b.graph.node)}"
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, inputs, [name])], name, [], [output])

    for _ in range(nodes // 4 - 1):
        branches = {"then_branch": branch("Tanh", value), "else_branch": branch("Squeeze", value, "axis")}
        value = b.add("Softmax", b.add("If", condition, **branches))
    return b.finish(value)


def dependent_ifs(nodes: int) -> onnx.ModelProto:
    """The condition of each If is computed from a result of the If before, so each takes a round."""
    b = Builder()
    value, level, limit = "x", b.weight(), b.weight()

    def branch(*ops: str) -> onnx.GraphProto:
        names = [f"inner_{op}_{len(b.graph.node)}" for op in ops]
        steps = [helper.make_node(op, [x], [y]) for op, x, y in zip(ops, (value, level), names, strict=True)]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        return helper.make_graph(steps, names[0], [], outputs)

    for _ in range(nodes // 8):
        condition = b.add("Less", b.add("Cos", level), limit)
        value = b.add("If", condition, then_branch=branch("Tanh", "Neg"), else_branch=branch("Erf", "Sin"))
        b.graph.node[-1].output.append(level := f"{value}_level")
        value = b.add("Softmax", value)
    return b.finish(value)


def many_readers(nodes: int) -> onnx.ModelProto:
    """Reshapes of one tensor. Half of them merge, and the target judges the rest by that tensor's readers."""
    b, sizes = Builder(), np.array([1, 8, 6, _CHANNELS])
    b.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    b.graph.initializer.append(numpy_helper.from_array(sizes[[1, 0, 2, 3]], "column"))

    def reshaped(value: str) -> str:
        """To sizes that a caller may override, so that no two are equal."""
        name = f"sizes_{len(b.graph.node)}"
        b.graph.initializer.append(numpy_helper.from_array(sizes, name))
        b.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, [4]))
        return b.add("Reshape", value, name)

    shared, parts = b.add("Transpose", "x", perm=_TO_NCHW), []
    for _ in range(nodes // 4):
        parts.append(b.add("Mul", reshaped(shared), b.add("Reshape", reshaped(shared), "column")))
    return b.finish(b.add("Concat", *parts, axis=3))


SHAPES: dict[str, Callable[[int], onnx.ModelProto]] = {
    "deep chain": deep_chain,
    "wide fan-out": wide_fan_out,
    "one region": one_region,
    "chain of Ifs": chain_of_ifs,
    "dependent Ifs": dependent_ifs,
    "many readers, qnn": many_readers,
}
TARGETS = {"many readers, qnn": "qnn"}


def write(shape: str, nodes: int, path: Path) -> None:
    onnx.save(SHAPES[shape](nodes), path)
