"""Seeded random convolutional models, under random layout options."""

import random

import numpy as np

import passlens
from optimizer.passes.layout.operators import OPERATORS
from tests.harness import optimized, parse, seeded


class Network:
    """All features are [2, 3, 3, …], so that a wrong axis fails in the values and not in the shapes."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.rank = self.rng.choice([3, 4, 4, 5])
        self.shape = [2] + [3] * (self.rank - 1)
        self.features, self.lines, self.weights = ["x", "z"], [], {}

    def weight(self, *shape, dtype=np.float32):
        """Often one that another node reads already."""
        name = f"w{self.rng.randrange(2)}_{np.dtype(dtype).name}_{'_'.join(map(str, shape))}"
        drawn = np.random.default_rng(len(self.weights)).uniform(0.1, 1, shape)
        self.weights.setdefault(name, np.asarray(drawn * (9 if dtype is np.int8 else 0.5), dtype))
        return name

    def ints(self, values):
        self.weights[name := f"k{len(self.weights)}"] = np.int64(values)
        return name

    def emit(self, call):
        self.lines.append(f"[n{len(self.lines)}] v{len(self.lines)} = {call}")
        return f"v{len(self.lines) - 1}"

    def filter(self, channels):
        shape = (3, channels, *[3] * (self.rank - 2))
        if self.rng.random() < 0.3:
            stored = self.weight(*shape, dtype=np.int8)
            return self.emit(f"DequantizeLinear<axis=0>({stored}, {self.weight(3)})")
        return self.weight(*shape)

    def flat(self, value):
        return self.emit(f"Flatten({value})")

    def joined(self, a, b, axis):
        return self.emit(f"Concat<axis={axis}>({a}, {b})")

    def grow(self):
        rng, rank = self.rng, self.rank
        a, b = rng.choice(self.features[-3:]), rng.choice(self.features)
        window = f"kernel_shape={[3] * (rank - 2)}, pads={[1] * (2 * rank - 4)}"
        small = [rng.choice([1, 3]) for _ in range(rng.randrange(rank))]
        axis = rng.randrange(1, rank)
        calls = [
            lambda: f"Conv<{window}>({a}, {self.filter(3)}, {self.weight(3)})",
            lambda: f"Conv<{window}, group=3>({a}, {self.filter(1)})",
            lambda: f"ConvTranspose<{window}>({a}, {self.filter(3)})",
            lambda: f"{rng.choice(['MaxPool', 'AveragePool'])}<{window}>({a})",
            lambda: f"BatchNormalization({a}, {', '.join(self.weight(3) for _ in range(4))})",
            lambda: f"Mul({a}, {self.emit(f'GlobalAveragePool({b})')})",
            lambda: f"{rng.choice(['Add', 'Mul', 'PRelu'])}({a}, {self.weight(*small)})",
            lambda: f"Sub({a}, {rng.choice([b, 'row'])})",
            lambda: f"Where({self.emit(f'Less(x, {self.weight(*small)})')}, {a}, {b})",
            lambda: f"Softmax<axis={axis}>({a})",
            lambda: f"Transpose<perm={[0, *rng.sample(range(1, rank), rank - 1)]}>({a})",
            lambda: f"Reshape({self.emit(f'Softmax({self.flat(a)})')}, {self.ints(self.shape)})",
            lambda: f"MatMul({a}, {self.weight(3, 3)})",
            lambda: f"Gather<axis={axis}>({self.joined(a, b, axis)}, {self.ints([4, 0, 2])})",
        ]
        self.features.append(self.emit(f"Tanh({self.emit(rng.choice(calls)())})"))

    def model(self):
        for _ in range(self.rng.randint(3, 9)):
            self.grow()
        kind = f"float{self.shape}"
        names = dict.fromkeys([self.features[-1], self.rng.choice(self.features[2:])])
        outputs = ", ".join(f"{kind} {name}" for name in names)
        text = f"g ({kind} x, {kind} z, float[3,1] row) => ({outputs}) {{ {' '.join(self.lines)} }}"
        return parse(text, self.rng.choice([13, 18, 21]), self.weights)

    def options(self):
        return {
            "layout": self.rng.choice(["nhwc", "nhwc", "nhwc", None]),
            "io_layout": self.rng.choice(["keep", "nchw", "nhwc", "free"]),
            "keep_layout": self.rng.choice([(), (), ("Conv",), ("n1", "n2", "Softmax")]),
            "max_rank": self.rng.choice([None, None, 4]),
        }


@seeded(60, fires="lower_to_channels_last store_filter set_io_layout choose_io_layout permute_region")
def test_every_step_keeps_the_outputs_and_nothing_is_left_to_lower(seed):
    network = Network(seed)
    model, options = network.model(), network.options()
    result = optimized(model, every_step=True, sizes=[{}], atol=1e-4, **options)
    if options["layout"]:
        standard = [node for node in result.trace.graph.nodes() if node.op in OPERATORS]
        assert all(result.options.keeps_layout(node) for node in standard)
    if options["io_layout"] != "free":
        again = passlens.optimize(result.model, **options)
        assert [step.summary for step in again.steps if step.pass_name in ("layout", "rank")] == []
    return result


@seeded(20, fires="expose_target_transposes leave_transpose_to_target permute_region")
def test_every_step_for_a_channels_last_target_keeps_the_outputs(seed):
    network = Network(seed)
    model, options = network.model(), network.options() | {"layout": None, "target": "qnn"}
    result = optimized(model, every_step=True, sizes=[{}], atol=1e-4, **options)
    assert not result.model.functions
    return result
