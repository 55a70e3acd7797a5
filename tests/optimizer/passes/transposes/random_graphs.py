"""Seeded random graphs, dense with Transposes and the operators that they can cross."""

import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.harness import OLDEST_RUNTIME

BATCH = "n"


class Builder:
    """Tracks each value's shape. With a dynamic batch, one size is the name BATCH."""

    def __init__(self, seed, opset, dynamic):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = opset
        self.nodes, self.weights, self.inputs, self.shapes = [], [], [], {}
        # Equal sizes hide a wrong axis from the checker, so that only the numbers can tell.
        sizes = self.random.choice([[3], [1, 2, 3, 4], [2, 4, 6], [1, 2]])
        shape = [self.random.choice(sizes) for _ in range(self.random.randint(2, 4))]
        self.input([BATCH, *shape[1:]] if dynamic else shape)

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        self.shapes[name] = list(shape)
        return name

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, shape):
        return self.constant(self.numbers.uniform(0.5, 1.5, shape).astype(np.float32))

    def add(self, op, inputs, shape, **attrs):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name=f"{op}{len(self.nodes)}", **attrs))
        self.shapes[name] = list(shape)
        return name

    def with_axes(self, op, x, axes, shape, since, **attrs):
        if self.opset >= since:
            return self.add(op, [x, self.constant(axes)], shape, **attrs)
        return self.add(op, [x], shape, axes=axes, **attrs)

    def static_axis(self, shape):
        axis = self.random.choice([a for a, size in enumerate(shape) if size != BATCH] or [None])
        return None if axis is None else axis - self.random.choice([0, len(shape)])

    def transpose(self, x, shape):
        perm = self.random.sample(range(len(shape)), len(shape))
        made = [n for n in self.nodes if n.op_type == "Transpose" and len(n.attribute[0].ints) == len(shape)]
        if made and self.random.random() < 0.7:
            perm = list(self.random.choice(made).attribute[0].ints)
            perm = np.argsort(perm).tolist() if self.random.random() < 0.8 else perm
        self.add("Transpose", [x], [shape[a] for a in perm], perm=perm)

    def unary(self, x, shape):
        self.add(self.random.choice(["Tanh", "Neg", "Sin"]), [x], shape)

    def binary(self, x, shape):
        def fits(other):
            return len(other) <= len(shape) and all(
                a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False)
            )

        lower = [self.random.choice([1, size, size]) for size in shape[self.random.randint(0, len(shape)) :]]
        roll = self.random.random()
        if roll < 0.6:
            other = self.random.choice([name for name, each in self.shapes.items() if fits(each)])
        elif roll < 0.9 and BATCH not in lower:
            other = self.weight(lower)
        else:
            other = self.input(lower)
        self.add(self.random.choice(["Add", "Sub", "Mul"]), self.random.sample([x, other], 2), shape)

    def reduce(self, x, shape):
        axis, keep = self.random.randrange(len(shape)), self.random.randint(0, 1)
        self.with_axes(
            "ReduceMean", x, [axis], shape[:axis] + [1] * keep + shape[axis + 1 :], 18, keepdims=keep
        )

    def along_axis(self, x, shape):
        if (axis := self.static_axis(shape)) is None:
            return
        op = self.random.choice(["Softmax", "Concat", "Slice", "Pad", "Gather", "CumSum", "Tile"])
        after, only = list(shape), np.eye(len(shape), dtype=np.int64)[axis]
        if op == "Softmax":
            self.add(op, [x], shape, axis=axis)
        elif op == "CumSum":
            self.add(op, [x, self.constant(axis)], shape)
        elif op == "Concat":
            after[axis] *= 2
            self.add(
                op,
                [x, self.random.choice([n for n, s in self.shapes.items() if s == shape])],
                after,
                axis=axis,
            )
        elif op == "Tile":
            after[axis] *= 2
            self.add(op, [x, self.constant(only + 1)], after)
        elif op == "Slice":
            after[axis] = (shape[axis] + 1) // 2
            self.add(op, [x, *(self.constant([n]) for n in (0, 99, axis, 2))], after)
        elif op == "Pad":
            after[axis] += 1
            self.add(op, [x, self.constant([*only, *0 * only])], after, mode="edge")
        else:
            index = self.numbers.integers(0, shape[axis], self.random.choice([(), (2,), (2, 1)]))
            axis %= len(shape)
            self.add(
                op, [x, self.constant(index)], [*shape[:axis], *index.shape, *shape[axis + 1 :]], axis=axis
            )

    def reshape(self, x, shape):
        at = self.random.randrange(len(shape))
        run = shape[at : at + self.random.randint(1, 3)]
        if BATCH in run:
            self.with_axes("Unsqueeze", x, [at], [*shape[:at], 1, *shape[at:]], 13)
            return
        total = math.prod(run)
        factor = self.random.choice([n for n in range(1, total + 1) if total % n == 0])
        after = shape[:at] + self.random.choice([[total], [factor, total // factor]]) + shape[at + len(run) :]
        self.add("Reshape", [x, self.constant([-1 if size == BATCH else size for size in after])], after)

    def layer(self, x, shape):
        if shape[-1] == BATCH:
            return
        roll = self.random.random()
        alike = [
            n for n, s in self.shapes.items() if len(s) > 1 and s[:-2] == shape[:-2] and s[-2] == shape[-1]
        ]
        if roll < 0.35 and alike and len(shape) > 1:
            other = self.random.choice(alike)
            if [*shape[:-1], self.shapes[other][-1]].count(BATCH) < 2:
                self.add("MatMul", [x, other], [*shape[:-1], self.shapes[other][-1]])
        elif roll < 0.6:
            self.add("MatMul", [x, self.weight([shape[-1], 3])], [*shape[:-1], 3])
        elif roll < 0.8 and self.opset >= 17 and not (OLDEST_RUNTIME and shape[-1] == 1):  # fails there
            self.add(
                "LayerNormalization",
                [x, self.weight(shape[-1:]), self.weight(shape[-1:])],
                shape,
                epsilon=0.1,
            )
        elif len(shape) == 4 and BATCH not in shape[1:]:
            self.add(
                "Conv", [x, self.weight([2, shape[1], 1, 2])], [shape[0], 2, *shape[2:]], pads=[0, 1, 0, 0]
            )

    def measure(self, x, shape):
        ones = helper.make_tensor("one", TensorProto.FLOAT, [1], [1.0])
        sizes = self.add("Shape", [x], [])
        del self.shapes[sizes]
        self.add("ConstantOfShape", [sizes], shape, value=ones)


def random_model(seed, nodes=14, opset=18, dynamic=False):
    builder = Builder(seed, opset, dynamic)
    moves = [builder.transpose] * 6 + [builder.unary, builder.binary, builder.along_axis, builder.reshape] * 2
    moves += [builder.reduce, builder.layer, builder.layer, builder.binary, builder.measure]
    while len(builder.nodes) < nodes:
        usable = [
            name
            for name, shape in builder.shapes.items()
            if 0 < len(shape) < 6 and math.prod(size for size in shape if size != BATCH) < 2000
        ]
        name = builder.random.choice(usable[-2:] if builder.random.random() < 0.75 else usable)
        builder.random.choice(moves)(name, builder.shapes[name])
    read = {name for node in builder.nodes for name in node.input}
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in builder.shapes.items()
        if name[0] == "v" and (name not in read or builder.random.random() < 0.05)
    ]
    graph = helper.make_graph(builder.nodes, "random", builder.inputs, outputs, builder.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
