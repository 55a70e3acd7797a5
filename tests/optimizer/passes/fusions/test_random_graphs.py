"""Seeded random graphs of the operators that `cleanup` and `fusions` rewrite keep their outputs."""

import math
import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.harness import assert_same_outputs, optimized, run, seeded

END = 2**63 - 1


class Builder:
    """Each `grow_` method adds a few nodes after a tensor, and returns the new tensor with its shape."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice([9, 11, 13, 18, 20])
        self.nodes, self.weights = [], []

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, shape, low=-1.0):
        return self.constant(self.numbers.uniform(low, 1.5, shape).astype(np.float32))

    def add(self, op, *inputs, outputs=1, **attrs):
        names = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attrs))
        return names if outputs > 1 else names[0]

    def versioned(self, op, x, since, operands, dtype=np.int64, **attrs):
        """An operator whose attributes became inputs in opset `since`."""
        if self.opset < since:
            return self.add(op, x, **operands, **attrs)
        return self.add(op, x, *(self.constant(np.array(v, dtype)) for v in operands.values()), **attrs)

    def grow_arithmetic(self, x, shape):
        for _ in range(self.random.randint(1, 3)):
            kept = self.random.randrange(len(shape) + 1)
            size = [n if i == kept else 1 for i, n in enumerate(shape)][
                self.random.randrange(len(shape) + 1) :
            ]
            op = self.random.choice(["Add", "Sub", "Mul", "Div"])
            neutral = self.constant(np.full(size, op in ("Mul", "Div"), np.float32))
            operands = [x, self.random.choice([neutral, self.floats(size, 0.5), self.floats(size, 0.5)])]
            if self.random.random() < 0.2:
                operands[1] = self.add("Sqrt", operands[1])
            x = self.add(op, *(operands[::-1] if op != "Div" and self.random.random() < 0.4 else operands))
        return x, shape

    def exact(self, shape):
        return self.numbers.choice([0, 1, 1, -1], shape).astype(np.float32)

    def grow_mask(self, x, shape):
        """An additive mask with a bias, from a tensor that holds exact zeros and ones."""
        keep = self.add("Relu", self.add("Sign", "x"))
        keep = self.add("ReduceMax", keep, keepdims=0)
        low = self.constant(np.float32(self.random.choice([-1e4, -1e9, np.finfo(np.float32).min])))
        mask = self.add("Mul", self.add("Sub", self.constant(np.float32(1)), keep), low)
        return self.add("Tanh", self.add("Add", x, self.add("Add", mask, self.floats(shape[-1:])))), shape

    def grow_epsilon(self, x, shape):
        one, twice = self.constant(np.float32(1)), self.constant(np.float32(2))
        gap = self.add("Sub", one, self.add("Cos", self.add("Sign", self.add("Relu", "x"))))
        epsilon = self.constant(np.float32(self.random.choice([1e-12, 1e-8, 1e-5])))
        least = self.add(
            "ReduceMin", self.add("Log", self.add("Add", self.add("Mul", gap, twice), epsilon)), keepdims=0
        )
        return self.add("Add", self.add("Mul", x, self.constant(self.exact(shape[-1:]))), least), shape

    def inputs(self, shape):
        drawn = self.numbers.uniform(-2, 2, shape).astype(np.float32)
        return np.where(self.numbers.random(shape) < 0.3, self.exact(shape), drawn)

    def grow_batch_norm(self, x, shape):
        if len(shape) < 2:
            return x, shape
        return self.add("BatchNormalization", x, *(self.floats(shape[1], 0.5) for _ in range(4))), shape

    def grow_layer(self, x, shape):
        if len(shape) in (3, 4) and self.random.random() < 0.8:
            groups = self.random.choice([g for g in (1, 2, 3) if shape[1] % g == 0])
            width, window = self.random.randint(1, 3), [1] * (len(shape) - 2)
            op = self.random.choice(["Conv", "ConvTranspose"])
            layout = [groups * width, shape[1] // groups] if op == "Conv" else [shape[1], width]
            bias = [self.floats(groups * width)] * self.random.randint(0, 1)
            x = self.add(op, x, self.floats(layout + window), *bias, group=groups)
            shape = [shape[0], groups * width, *shape[2:]]
        else:
            x, shape = self.add("MatMul", x, self.floats([shape[-1], 3])), [*shape[:-1], 3]
        return self.random.choice([self.grow_arithmetic, self.grow_batch_norm])(x, shape)

    def grow_pad(self, x, shape):
        first = self.random.choice([0, 2, 2])
        pads = [self.random.randint(0, 1) * (i % len(shape) >= first) for i in range(2 * len(shape))]
        x = self.versioned("Pad", x, 11, {"pads": pads}, mode=self.random.choice(["constant"] * 3 + ["edge"]))
        shape = [n + pads[i] + pads[i + len(shape)] for i, n in enumerate(shape)]
        return self.random.choice([self.grow_layer, self.grow_activation])(x, shape)

    def grow_reshape(self, x, shape):
        for _ in range(self.random.randint(1, 3)):
            axis, kind = self.random.randrange(len(shape)), self.random.randrange(4)
            if kind == 0 and len(shape) < 5:
                x, shape = (
                    self.versioned("Unsqueeze", x, 13, {"axes": [axis]}),
                    [*shape[:axis], 1, *shape[axis:]],
                )
            elif kind == 1 and shape[axis] == 1 and len(shape) > 1:
                x, shape = (
                    self.versioned("Squeeze", x, 13, {"axes": [axis]}),
                    shape[:axis] + shape[axis + 1 :],
                )
            elif kind == 2:
                x, shape = (
                    self.add("Flatten", x, axis=axis),
                    [math.prod(shape[:axis]), math.prod(shape[axis:])],
                )
            else:
                shape = shape[:axis] + self.random.sample(shape[axis:], len(shape) - axis)
                target = [0] * axis + shape[axis:]
                target[self.random.randrange(len(shape))] = -1
                x = self.add("Reshape", x, self.constant(np.int64(target)))
        return x, shape

    def cut(self, x, axis, start, end, step=1):
        steps = {"steps": [step]} if self.opset >= 10 else {}
        return self.versioned("Slice", x, 10, {"starts": [start], "ends": [end], "axes": [axis], **steps})

    def grow_slice(self, x, shape):
        for _ in range(2):
            axis = self.random.randrange(len(shape))
            step = self.random.choice([1, 1, 2, -1]) if self.opset >= 10 else 1
            start, end = self.random.choice([0, 0, 1, -2]), self.random.choice([END, 3, -1])
            start, end = (-1, self.random.choice([0, -END])) if step < 0 else (start, end)
            if size := len(range(shape[axis])[start:end:step]):
                x, shape = self.cut(x, axis, start, end, step), [*shape[:axis], size, *shape[axis + 1 :]]
        return x, shape

    def grow_concat(self, x, shape):
        axis = self.random.randrange(len(shape))
        size = shape[axis]
        if size > 1 and self.random.random() < 0.7:
            seam = self.random.randrange(1, size)
            parts = [self.cut(x, axis, 0, seam), self.cut(x, axis, seam, END)]
            return self.add("Concat", *self.random.sample(parts, 2), axis=axis), shape
        x = self.add("Concat", self.add("Concat", x, self.add("Sin", x), axis=axis), x, axis=axis)
        start = self.random.choice([0, 1, size])
        return self.cut(x, axis, start, start + size), shape

    def grow_activation(self, x, shape):
        def number(value):
            return self.constant(np.float32(value))

        kind = self.random.randrange(4)
        if kind == 0:
            return self.add(self.random.choice(["Relu", "Neg", "Identity", "Dropout", "Tanh"]), x), shape
        if kind == 1:
            return self.add("Cast", self.add("Cast", x, to=TensorProto.DOUBLE), to=TensorProto.FLOAT), shape
        if kind == 2:
            gate = self.add("Add", self.add("Erf", self.add("Div", x, number(2**0.5))), number(1))
            return self.add("Mul", self.add("Mul", x, gate), number(self.random.choice([0.5, 0.6]))), shape
        ramp = self.add("Add", x, number(self.random.choice([3, 3, 2])))
        gate = self.versioned("Clip", ramp, 11, {"min": 0.0, "max": 6.0}, np.float32)
        gate = self.add("Mul", x, gate) if self.random.random() < 0.6 else gate
        return self.add("Div", gate, number(self.random.choice([6, 6, 5]))), shape

    def grow_twins(self, x, shape):
        spread = self.add("Expand", self.floats(self.random.choice([[], shape[-1:]])), self.add("Shape", x))
        return self.add("Add", self.add("Cos", x), self.add("Mul", self.add("Cos", x), spread)), shape

    def model(self):
        shape = [self.random.choice([1, 2, 3, 4, 4]) for _ in range(self.random.randint(2, 4))]
        declared = [f"d{i}" if self.random.random() < 0.3 else size for i, size in enumerate(shape)]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        tensors = [(self.add("Tanh", "x"), shape)]
        for _ in range(self.random.randint(3, 8)):
            source = tensors[-1] if self.random.random() < 0.85 else self.random.choice(tensors)
            tensors.append(self.random.choice(moves)(*source))
        ends = dict([tensors[-1], self.random.choice(tensors)])
        outputs = [helper.make_tensor_value_info(name, 1, [None] * len(dims)) for name, dims in ends.items()]
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, declared)]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        larger = [size + (size != dim) for size, dim in zip(shape, declared, strict=True)]
        return model, [{"x": self.inputs(s)} for s in (shape, larger)]


def runs(model, feeds):
    try:
        run(model, feeds)
    except Exception:  # most random graphs fit only the size that they were built for
        return False
    return True


@seeded(60, fires="fuse_into_conv fuse_into_matmul fuse_gemm merge_casts merge_concats merge_slices")
def test_every_step_keeps_the_outputs(seed):
    model, (feeds, other) = Builder(seed).model()
    onnx.checker.check_model(model, full_check=True)
    result = optimized(model, feeds=feeds, atol=1e-4, every_step=True, passes=["cleanup", "fusions"])
    assert len(result.model.graph.node) <= len(model.graph.node)
    if runs(model, other):
        assert_same_outputs(model, result.model, other, tolerance=1e-4)
    return result
