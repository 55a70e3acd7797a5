"""Random operators on dynamic inputs: every inferred size is the one that onnxruntime finds."""

import random

import numpy as np
import pytest

from tests.harness import OLDEST_RUNTIME, parse
from tests.optimizer.passes.shapes.sizing import RUNTIME_ERRORS, assert_true_to_runtime, inferred

END = 2**63 - 1


class Layers:
    """Each method gives the text of one operator on `x`, which has rank 4 and two channels."""

    def __init__(self, rng):
        self.rng, self.weights = rng, {}

    def constant(self, data, dtype=np.int64):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.array(data, dtype)
        return name

    def some(self, choices, count=2):
        return [self.rng.choice(choices) for _ in range(count)]

    def window(self, kernel, dilated=True):
        same = [f'auto_pad="{mode}"' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
        pads = f"pads={[self.rng.randrange(k) for k in kernel * 2]}"
        if dilated:
            pads += f", dilations={self.some([1, 1, 2])}"
        return (
            f"kernel_shape={kernel}, strides={self.some([1, 2, 3])}, {self.rng.choice([*same, *[pads] * 5])}"
        )

    def conv(self, x):
        kernel = self.some([1, 2, 3])
        op = self.rng.choice(["Conv", "ConvTranspose"])
        return f"{op}<{self.window(kernel)}>({x}, {self.constant(np.ones([2, 2, *kernel]), np.float32)})"

    def pool(self, x):
        op, kernel = self.rng.choice(["MaxPool", "AveragePool"]), self.some([1, 2, 3])
        # A window that overhangs its input is outside the standard, so make room for it.
        roomy = f"Pad({x}, {self.constant([0, 0, 5, 5, 0, 0, 0, 0])})"
        return roomy, f"{op}<{self.window(kernel, op == 'MaxPool')}, ceil_mode={self.rng.randrange(2)}>({{}})"

    def slice(self, x):
        ends = [-END, -9, -3, -2, -1, 0, 1, 2, 5, 40, END]
        arguments = self.some(ends[:-1]), self.some(ends), [2, -1], self.some([1, 1, 2, 3, -1, -2])
        return f"Slice({x}, {', '.join(map(self.constant, arguments))})"

    def pad(self, x):
        return f"Pad({x}, {self.constant(self.some([0, 1, 2, 3], 4))}, , {self.constant([-1, 2])})"

    def resize(self, x):
        scales = [1, 1, *self.some([0.5, 0.75, 1, 1.5, 2, 0.7, 1 / 3, 3])]
        return f"Resize({x}, , {self.constant(scales, np.float32)})"

    def reshape(self, x):
        return (
            f"Reshape({x}, {self.constant(self.rng.choice([[0, 2, -1, 1], [-1, 0, 0, 2], [1, 2, 0, -1]]))})"
        )

    def join(self, x):
        return f"Concat<axis={self.rng.choice([0, 2, -1])}>({x}, {x})"

    def split(self, x):
        return f"Split<axis={self.rng.choice([2, -1])}, num_outputs=2>({x})"

    def tile(self, x):
        return f"Tile({x}, {self.constant([1, 1, *self.some([1, 2])])})"

    def outer_sum(self, x):
        return f"Transpose<perm=[0,1,3,2]>({x})", f"{self.rng.choice(['Add', 'MatMul'])}({x}, {{}})"

    def reduce(self, x):
        last = 3 if OLDEST_RUNTIME else -1  # it ignores a negative axis of an empty tensor
        return f"ReduceSum({x}, {self.constant([self.rng.choice([0, 2, last])])})"


KINDS = ["conv", "conv", "pool", "pool", "slice", "slice", "pad", "resize"]
KINDS += ["reshape", "join", "split", "tile", "outer_sum", "reduce"]


def random_model(rng):
    layers, lines, x = Layers(rng), [], "x"
    for kind in rng.choices(KINDS, k=3):
        texts = getattr(layers, kind)(x)
        for text in [texts] if isinstance(texts, str) else texts:
            y = f"t{len(lines)}"
            names = rng.sample([y, f"{y}_rest"], 2) if kind == "split" else [y]
            lines.append(f"{', '.join(names)} = {text.format(x)}")
            x = y
    return parse(f"g (float[n,2,h,w] x) => (float[?,?,?,?] {x}) {{ {' '.join(lines)} }}", 18, layers.weights)


@pytest.mark.parametrize("seed", range(12))
def test_sizes_agree_with_onnxruntime(seed):
    rng, checked = random.Random(seed), 0
    for _ in range(10):
        model = random_model(rng)
        graph = inferred(model)
        for n, h, w in [(1, 1, 1), (2, 6, 6), (1, 2, 9), (3, 13, 4), (0, 8, 8), (1, 0, 4)]:
            try:
                checked += assert_true_to_runtime(model, graph, {"x": np.ones((n, 2, h, w), np.float32)})
            except RUNTIME_ERRORS:
                continue  # the model itself does not run at this size
    assert checked > 200
