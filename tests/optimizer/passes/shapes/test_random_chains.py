"""Random shape chains, with negative values and inexact division, agree with onnxruntime."""

import random

import numpy as np
import onnx

import passlens
from tests.harness import assert_same_outputs, faults, parse, run, seeded
from tests.optimizer.passes.shapes.sizing import RUNTIME_ERRORS, assert_true_to_runtime, inferred

SIZES = [(1, 1, 1), (2, 3, 5), (3, 8, 2), (1, 13, 7), (4, 6, 6), (0, 4, 9), (2, 0, 3)]


class Chain:
    """Grows a pool of int64 values, each with its length, which is None for a scalar."""

    def __init__(self, rng):
        self.rng, self.lines, self.weights, self.pool = rng, [], {}, []
        self.tensors = ["x", "y", self.emit("Transpose<perm=[2,0,1]>(x)")]
        self.tensors.append(
            self.emit(f"Slice(x, {self.constant([1])}, {self.constant([-1])}, {self.constant([2])})")
        )
        self.pool.append(self.read())

    def emit(self, text):
        self.lines.append(f"v{len(self.lines)} = {text}")
        return f"v{len(self.lines) - 1}"

    def model(self, outputs):
        text = f"g (float[n,h,w] x, float[n,4,k] y) => ({outputs}) {{ {' '.join(self.lines)} }}"
        return parse(text, 18, self.weights)

    def constant(self, data, dtype=np.int64):
        self.weights[f"c{len(self.weights)}"] = np.array(data, dtype)
        return f"c{len(self.weights) - 1}"

    def numbers(self, length, choices=(-7, -3, -2, -1, 1, 2, 3, 4, 7)):
        return self.constant(self.rng.choices(choices, k=length) if length else self.rng.choice(choices))

    def pick(self):
        return self.rng.choice(self.pool[-4:] + self.pool)

    def vector(self):
        name, length = self.pick()
        return (name, length) if length else (self.emit(f"Unsqueeze({name}, {self.constant([0])})"), 1)

    def partner(self, length):
        fitting = [name for name, other in self.pool if other in (None, length)]
        return self.rng.choice([self.rng.choice(fitting), self.numbers(length)])

    def read(self):
        start, end = self.rng.choice([(0, 3), (0, 3), (1, 3), (-1, 9), (0, -1)])
        return self.emit(f"Shape<start={start}, end={end}>({self.rng.choice(self.tensors)})"), len(
            "abc"[start:end]
        )

    def count(self):
        return self.emit(f"Size({self.rng.choice(self.tensors)})"), None

    def gather(self):
        (name, length), count = self.vector(), self.rng.choice([None, None, 1, 2])
        return self.emit(f"Gather({name}, {self.numbers(count, range(-length, length))})"), count

    def slice(self):
        name, length = self.vector()
        start, end, step = self.rng.choice([(0, 1, 1), (-1, 99, 1), (0, 9, 2), (-1, -99, -1)])
        arguments = ", ".join(self.constant([each]) for each in (start, end, 0, step))
        return self.emit(f"Slice({name}, {arguments})"), len(range(length)[start:end:step])

    def concat(self):
        (a, m), (b, n) = self.vector(), self.vector()
        return self.emit(f"Concat<axis=0>({a}, {self.numbers(1)}, {b})"), m + n + 1

    def arithmetic(self):
        name, length = self.pick()
        op = self.rng.choice(["Add", "Sub", "Sub", "Min", "Max"])
        a, b = self.rng.sample([name, self.partner(length)], 2)
        return self.emit(f"{op}({a}, {b})"), length

    def scale(self):
        name, length = self.pick()
        op = self.rng.choice(["Mul", "Div", "Div", "Mod", "Mod<fmod=1>"])
        return self.emit(f"{op}({name}, {self.numbers(length)})"), length

    def divide_by_size(self):
        name, length = self.pick()
        divisor = self.emit(f"Add({self.count()[0]}, {self.constant(1)})")
        return self.emit(f"{self.rng.choice(['Div', 'Mod'])}({name}, {divisor})"), length

    def negate(self):
        name, length = self.pick()
        return self.emit(f"{self.rng.choice(['Neg', 'Abs'])}({name})"), length

    def multiply_out(self):
        return self.emit(f"ReduceProd<keepdims=0>({self.read()[0]})"), None

    def through_float(self):
        name, length = self.pick()
        real = self.emit(f"Cast<to=1>({name})")
        for op in self.rng.choices(["Mul", "Div", "Add"], k=self.rng.randint(1, 2)):
            number = self.constant(self.rng.choice([0.5, 2, 3, -7, 0.1, 1.5]), np.float32)
            real = self.emit(f"{op}({real}, {number})")
        rounded = self.emit(f"{self.rng.choice(['Floor', 'Ceil', 'Identity'])}({real})")
        return self.emit(f"Cast<to=7>({rounded})"), length

    def through_int32(self):
        name, length = self.pick()
        return self.emit(f"Cast<to=7>({self.emit(f'Cast<to=6>({name})')})"), length

    def choose(self):
        name, length = self.pick()
        test = self.emit(
            f"{self.rng.choice(['Equal', 'Less', 'GreaterOrEqual'])}({name}, {self.partner(length)})"
        )
        return self.emit(f"Where({test}, {self.partner(length)}, {name})"), length


KINDS = "read count gather gather slice concat arithmetic arithmetic scale scale scale divide_by_size negate"
KINDS += " multiply_out through_float through_int32 choose"


def random_model(rng):
    chain = Chain(rng)
    for kind in rng.choices(KINDS.split(), k=10):
        chain.pool.append(getattr(chain, kind)())
    results = dict([chain.pool[-1], *rng.sample(chain.pool, 3)])
    outputs = ", ".join(f"int64{f'[{length}]' if length else ''} {name}" for name, length in results.items())
    return chain.model(outputs)


def feeds_at(n, h, w):
    x = np.arange(n * h * w, dtype=np.float32).reshape(n, h, w)
    return {"x": x, "y": np.zeros((n, 4, h + 1), np.float32)}


@seeded(60, fires="fuse_shape_chain read_size_before_transpose write_shape_op")
def test_chains_agree_with_onnxruntime(seed):
    model = random_model(random.Random(seed))
    result = passlens.optimize(model, passes=["shapes"], shape_op=seed % 3 == 0)
    assert not faults(result)
    onnx.checker.check_model(result.model, full_check=True)
    graph = inferred(model)
    for sizes in SIZES:
        assert_true_to_runtime(model, graph, feeds_at(*sizes))
        assert_same_outputs(model, result.model, feeds_at(*sizes))
    return result


def random_consumers(rng):
    """Operators that take their arguments from a chain, and the sizes of their results."""
    chain = Chain(rng)
    for kind in rng.choices(["read", "gather", "arithmetic", "scale", "negate"], k=4):
        chain.pool.append(getattr(chain, kind)())

    def number(index=(-1,)):
        return chain.emit(f"Gather({chain.vector()[0]}, {chain.constant(index)})")

    def count():
        return chain.emit(f"Abs({number()})")

    step = chain.constant([rng.choice([1, 1, 2, -1])])
    start, end = (rng.choice([number(), chain.numbers(1)]) for _ in range(2))
    rows = chain.emit(f"Concat<axis=0>({count()}, {chain.emit('Shape(x)')})")
    pads = chain.emit(f"Concat<axis=0>({count()}, {count()})")
    results = {
        chain.emit(f"Slice(x, {start}, {end}, {chain.constant([2])}, {step})"): "float[?,?,?]",
        chain.emit(f"Expand(x, {rows})"): "float[?,?,?,?]",
        chain.emit(f"Pad(x, {pads}, , {chain.constant([1])})"): "float[?,?,?]",
        chain.emit(f"Range({number(0)}, {number(0)}, {chain.numbers(None)})"): "int64[?]",
    }
    results |= {chain.emit(f"Shape({name})"): "int64[?]" for name in results}
    return chain.model(", ".join(f"{kind} {name}" for name, kind in results.items()))


@seeded(25, fires="fuse_shape_chain")
def test_consumers_of_chains_agree_with_onnxruntime(seed):
    model = random_consumers(random.Random(seed))
    result = passlens.optimize(model)
    for sizes in SIZES:
        assert_same_outputs(model, result.model, feeds_at(*sizes))
    return result


def random_reshape(rng):
    """A target of sizes, products of them, 0 and -1, which may or may not fit."""
    chain = Chain(rng)
    shape = chain.emit("Shape(x)")
    n, h, w = (chain.emit(f"Gather({shape}, {chain.constant([axis])})") for axis in range(3))
    halved = chain.emit(f"Div({w}, {chain.constant([2])})")
    hw, nh = chain.emit(f"Mul({h}, {w})"), chain.emit(f"Mul({n}, {h})")
    one, two = chain.constant([1]), chain.constant([2])
    parts = rng.choice([[n, h, w], [n, hw], [nh, w], [n, h, halved, two], [n, one, w, h], [w, n, h]])
    if rng.random() < 0.5:
        parts[rng.randrange(len(parts))] = chain.constant([-1])
    if rng.random() < 0.2:
        parts[0] = chain.constant([0])
    target = chain.emit(f"Concat<axis=0>({', '.join(parts)})")
    computed = chain.constant(
        [part not in chain.weights or chain.weights[part].item() != 0 for part in parts], bool
    )
    chain.lines.append(f"asked = Where({computed}, {target}, {one})")
    chain.lines.append(
        f"z = Reshape<allowzero={int(rng.random() < 0.3)}>({rng.choice(chain.tensors[::2])}, {target})"
    )
    outputs = f"float[{','.join('?' * len(parts))}] z, int64[{len(parts)}] asked"
    return chain.model(outputs)


@seeded(40, fires="fuse_shape_chain")
def test_reshapes_run_wherever_they_ran(seed):
    model = random_reshape(random.Random(seed))
    result = passlens.optimize(model, passes=["shapes"])
    for sizes in [*SIZES, (2, 2, 2), (0, 0, 0), (3, 2, 0)]:
        try:
            wanted, asked = run(model, feeds_at(*sizes))
        except RUNTIME_ERRORS:
            continue
        if not wanted.size and np.any((asked == 0) & (np.array(wanted.shape) != 0)):
            continue  # an empty tensor took another shape than the model asked for
        got = run(result.model, feeds_at(*sizes))[0]
        is_defined = wanted.size or -1 not in asked  # the standard leaves a -1 open for an empty tensor
        assert got.shape == wanted.shape if is_defined else not got.size, sizes
    return result
